"""Arrays in, findings out. No DICOM and no database."""
