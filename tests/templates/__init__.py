"""Inputs for tests/test_templates.py."""
