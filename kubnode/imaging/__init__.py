"""DICOM in: from a file to a film, with its spacing and its orientation."""
