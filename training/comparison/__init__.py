"""Simulated pairs of studies, and how well their comparison names each change."""
