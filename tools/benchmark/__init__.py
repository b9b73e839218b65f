"""Measures Amoeba through its real processes. run.sh starts it."""
