"""DICOM out: from findings to the objects that a PACS keeps."""
