"""Runs untrusted code under a signed policy and proves what it could reach and what it did."""
