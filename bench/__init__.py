"""Benchmarks and the soak test. docs/performance.md has the method and the figures."""
