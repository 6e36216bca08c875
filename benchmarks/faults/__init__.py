"""The fault run. See `python -m benchmarks.faults --help`."""
