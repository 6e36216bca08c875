"""Two analyses of one patient in, the changes out. Arrays only: it knows no DICOM."""
