"""The walls around a workload: what it sees, runs and uses, and how it is started and ended."""
