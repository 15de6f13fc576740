"""Decides each egress from a signed policy, the BIM."""
