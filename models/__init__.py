"""The shipped model bundles, one to a folder."""
