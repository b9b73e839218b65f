"""Inputs for tests/parity/test_templates.py."""
