"""Checks and benchmarks for a GPU host. docs/gpu.md says how to run them."""
