"""Findings as words and pictures, each written once for every result type."""
