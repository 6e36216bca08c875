"""A synthetic radiograph and a synthetic CT with known stones, for the demo and the tests."""
