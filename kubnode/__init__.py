"""A DICOM node that finds urinary stones."""

__version__ = "0.2.0"
