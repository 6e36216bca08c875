"""Refits a bundle's scorer and thresholds to a site's labels, for KUB and CT. It needs no TensorFlow."""
