"""The CT model: a `Volume` in, an `Analysis` out. No DICOM and no database."""
