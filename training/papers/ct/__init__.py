"""The self-supervised CT paper, as a recipe and as an experiment."""
