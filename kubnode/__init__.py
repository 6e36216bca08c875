"""A DICOM node that finds urinary stones."""

__version__ = "0.3.0"
