"""The KUB model: a `Film` in, an `Analysis` out. No DICOM and no database."""
