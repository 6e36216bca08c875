"""DICOM in: from files to a film or a volume, with its spacing and its orientation."""
