"""What a header says of whose image it is, and of how soon it is wanted."""

from __future__ import annotations

from datetime import date

from pydicom import Dataset

from kubnode.config import NodeSettings
from kubnode.imaging import tags
from kubnode.imaging.ct.slices import owner
from kubnode.jobs.arrivals import Subject, Terms
from kubnode.jobs.audit import digest

CURRENT_DAYS = 2  # the header's date is the modality's, in its own time zone
DATES = ("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate")


def subject_of(header: Dataset) -> Subject:
    keywords = ("Modality", "PatientID", "PatientName", "AccessionNumber")
    modality, patient_id, name, accession_number = (printable(tags.text(header, each)) for each in keywords)
    return Subject(modality, patient_id, name, accession_number, filing=digest(*owner(header)))


def terms_for(header: Dataset, node: NodeSettings, today: date, *, is_ct: bool) -> Terms:
    """Current studies go before priors, and among each a film before a CT. No date counts as today's."""
    day = next(filter(None, (tags.day(header, keyword) for keyword in DATES)), today)
    age_days, limit = (today - day).days, node.max_study_age_days
    skip = None
    if limit is not None and age_days > limit:
        skip = f"A prior: the study is older than node.max_study_age_days, which is {limit:g}."
    return Terms(2 * (age_days > CURRENT_DAYS) + is_ct, node.silent, skip)


def printable(text: str) -> str | None:
    """Postgres takes no NUL, and indexes no long value."""
    text = text[:256]
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    return text.strip() or None
