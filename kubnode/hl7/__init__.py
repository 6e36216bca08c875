"""HL7 v2.5 for a RIS: the ORU^R01 message, and MLLP."""
