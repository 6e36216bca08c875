"""A synthetic radiograph with known stones, for the demo and the tests."""
