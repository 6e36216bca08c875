"""The public training data: its sources, and the project's own labels and splits."""
