"""DICOM over TCP: the SCP, the SCU and TLS. No database and no pixels."""
