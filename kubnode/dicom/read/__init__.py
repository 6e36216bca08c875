"""From DICOM files to a `Film` or a `Volume`."""
