"""Seals events in a signed chain that one public key verifies."""
