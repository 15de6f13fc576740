"""Runs a command in a sandbox that enforces an egress policy and reports what it observed."""
