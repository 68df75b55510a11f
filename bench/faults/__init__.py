"""Faults under load, and an audit of what survived them. See `python -m bench.faults --help`."""
