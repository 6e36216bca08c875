"""A simulated site, on which to measure what reviews gain."""
