"""From findings to the DICOM objects that a PACS keeps."""
