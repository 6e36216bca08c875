"""CT datasets: whole series as DICOM or NIfTI, or single 8-bit slices."""
