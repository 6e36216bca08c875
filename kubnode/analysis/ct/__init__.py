"""A CT volume in, findings out."""
