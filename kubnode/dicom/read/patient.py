"""The patient that a header names."""

from pydicom import Dataset

from kubnode.dicom.read.identity import exact_text
from kubnode.patient import Patient

PATIENT_KEYS = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")


def read_patient(header: Dataset) -> Patient:
    return Patient(*(exact_text(header, keyword) for keyword in PATIENT_KEYS))


def patient_mismatch(one: Dataset, other: Dataset) -> str | None:
    return read_patient(one).mismatch(read_patient(other))
