"""The recipe of the default CT bundle."""
