"""The recipe of the default KUB bundle."""
