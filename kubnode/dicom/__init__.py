"""Everything that knows DICOM: reading images, writing results, and the network."""
