"""Two published methods, as recipes and as experiments."""
