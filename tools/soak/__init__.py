"""A long run under mixed load and faults, with a verdict."""
