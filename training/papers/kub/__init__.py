"""The KUB paper (Bioengineering 2023, 10(8), 970): its recipe and its comparisons."""
