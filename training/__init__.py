"""Makes the model bundles. Needs the `train` extra."""
