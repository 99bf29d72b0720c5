"""Benchmarks beside peers. Each module here is one benchmark; see README.md."""
