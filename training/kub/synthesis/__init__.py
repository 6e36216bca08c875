"""Simulated stones, things that look like them, and equipment, for embedding in real films."""
