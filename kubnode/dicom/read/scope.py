"""The images that are skipped for their header alone. The model decides about the others."""

import re

from pydicom import Dataset, uid

from kubnode.dicom import tags
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.identity import exact_text
from kubnode.dicom.read.orientation import is_frontal
from kubnode.dicom.syntaxes import CAPTURE_CLASSES, CT_CLASSES, FOR_PROCESSING_CLASS, RADIOGRAPH_CLASSES

YOUNGEST_YEARS = 2

_FILM_MODALITIES = {"", "CR", "DR", "DX", "OT", "RG", "SC", "XR"}
_DAYS = {"D": 1, "W": 7, "M": 365 / 12, "Y": 365}
_IMAGE_DATES = ("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate")
_ABDOMINAL = re.compile(r"ABD|KUB|KIDNEY|RENAL|URETER|URINARY|(?<!GALL)BLADDER|PELV")
_ABDOMINAL_CT = re.compile(r"LIVER|PANCREA|STONE|UROGRA|FLANK|WHOLE ?BODY|\bCAP\b")
_ELSEWHERE = re.compile(r"HEAD|BRAIN|SKULL|SINUS|NECK|CHEST|THORA|LUNG|CARDIAC|SPINE|KNEE|SHOULDER|EXTREMIT")


def is_ct(dataset: Dataset) -> bool:
    return tags.text(dataset, "SOPClassUID") in CT_CLASSES


def check_radiograph(dataset: Dataset) -> None:
    """Raise unless the object is a radiograph, of whatever body part."""
    sop_class = uid.UID(tags.text(dataset, "SOPClassUID"))
    if not sop_class.is_valid:
        raise Unreadable("The file is truncated or damaged: it has no valid SOP Class UID.")
    if sop_class not in RADIOGRAPH_CLASSES:
        raise OutOfScope(f"Not a radiograph or a CT image: its SOP class is {sop_class.name}.")
    modality = tags.term(dataset, "Modality")
    if sop_class in CAPTURE_CLASSES and modality not in _FILM_MODALITIES:
        name = modality if re.fullmatch(r"[A-Z]{2,8}", modality) else "unknown"
        raise OutOfScope(f"Not a radiograph: it is a capture whose modality is {name}.")


def header_skip_reason(dataset: Dataset) -> str | None:
    """Why the model cannot judge this radiograph, if the header gives a reason."""
    if (
        tags.text(dataset, "SOPClassUID") == FOR_PROCESSING_CLASS
        or tags.term(dataset, "PresentationIntentType") == "FOR PROCESSING"
    ):
        return "The image is raw detector data (FOR PROCESSING). Send the one made for presentation."
    if (frames := tags.frame_count(dataset)) > 1:
        return f"The image has {frames} frames; only single radiographs are analysed."
    if not is_frontal(dataset):
        return "The header gives a lateral or oblique view; only frontal views are analysed."
    return age_skip_reason(dataset)


def age_skip_reason(dataset: Dataset) -> str | None:
    if (age := age_years(dataset)) is not None and age < YOUNGEST_YEARS:
        return f"The model cannot judge children under {YOUNGEST_YEARS} years of age."
    return None


def says_abdominal(dataset: Dataset) -> bool | None:
    """None where the header names no body part."""
    part = f"{tags.term(dataset, 'BodyPartExamined')} {tags.meanings(dataset, 'AnatomicRegionSequence')}"
    if _ABDOMINAL.search(f"{part} {tags.term(dataset, 'SeriesDescription')}"):
        return True
    return None if part.strip() in ("", "UNKNOWN", "OTHER") else False


def ct_meant_for_abdomen(dataset: Dataset) -> bool:
    """As its own series is named, or failing that its study: the chest of a longer exam is not."""
    own = f"{tags.term(dataset, 'BodyPartExamined')} {tags.term(dataset, 'SeriesDescription')}"
    return bool(says_abdominal(dataset) or (ct_says_abdominal(dataset) and not _ELSEWHERE.search(own)))


def ct_says_abdominal(dataset: Dataset) -> bool | None:
    """One scan often runs from the neck to the pelvis under one part's name, so every description counts."""
    words = " ".join(
        exact_text(dataset, keyword).upper()
        for keyword in ("BodyPartExamined", "SeriesDescription", "ProtocolName", "StudyDescription")
    )
    if _ABDOMINAL.search(words) or _ABDOMINAL_CT.search(words):
        return True
    return False if _ELSEWHERE.search(words) else says_abdominal(dataset)


def age_years(dataset: Dataset) -> float | None:
    """None where it is not known. An age of exactly zero is what de-identification leaves."""
    match = re.fullmatch(r"(\d{1,3})([DWMY])", tags.term(dataset, "PatientAge"))
    if match and int(match[1]):
        return int(match[1]) * _DAYS[match[2]] / _DAYS["Y"]
    born = tags.day(dataset, "PatientBirthDate")
    seen = next(filter(None, (tags.day(dataset, keyword) for keyword in _IMAGE_DATES)), None)
    return (seen - born).days / _DAYS["Y"] if born and seen and seen > born else None
