"""DICOMweb, as in PS3.18: STOW-RS in both directions, QIDO-RS and WADO-RS."""
