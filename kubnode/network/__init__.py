"""DICOM over TCP: the receiver and the sender. No database, no pixels."""
