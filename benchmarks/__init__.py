"""Benchmarks. `make bench NAME=...` runs one; docs/performance.md has the figures."""
