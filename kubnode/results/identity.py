"""Whose result it is: the patient, study and request attributes of a source, made fit to write.

What an archive files by is copied as it stands, even where it breaks the standard: a shortened ID would be
another patient's. Everything else is mended, or left out.
"""

import re
from collections.abc import Callable

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR

from kubnode.imaging import tags

# A change to one of these makes a resent image a corrected one.
FILED_BY = (
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "AccessionNumber",
)
_VERBATIM = {"PatientID", "IssuerOfPatientID", "StudyInstanceUID", "AccessionNumber", "StudyID"}
_ALWAYS_PRESENT = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)
_OPTIONAL = (
    "StudyInstanceUID",
    "IssuerOfPatientID",
    "PatientAge",
    "StudyDescription",
    "InstitutionName",
    "AdmissionID",
)
_PROCEDURE = ("RequestedProcedureID", "RequestedProcedureDescription")
_REQUEST = (
    *_PROCEDURE,
    "StudyInstanceUID",
    "AccessionNumber",
    "ScheduledProcedureStepID",
    "ScheduledProcedureStepDescription",
    "ReasonForTheRequestedProcedure",
)
_ORDER_NUMBERS = ("PlacerOrderNumberImagingServiceRequest", "FillerOrderNumberImagingServiceRequest")
_UNIVERSAL_ID = ("UniversalEntityID", "UniversalEntityIDType")
_CODE = ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")
_LONGEST = {"SH": 16, "LO": 64}


def clean_identity(source: Dataset) -> Dataset:
    identity = _copy(source, _OPTIONAL, always=_ALWAYS_PRESENT)
    _add_sequences(
        identity,
        IssuerOfPatientIDQualifiersSequence=_whole(source, "IssuerOfPatientIDQualifiersSequence")[:1],
        IssuerOfAccessionNumberSequence=_accession_issuer(source),
        OtherPatientIDsSequence=_other_ids(source),
        ProcedureCodeSequence=_whole(source, "ProcedureCodeSequence", _CODE),
        RequestAttributesSequence=[
            _request(item) for item in tags.items(source, "RequestAttributesSequence")
        ],
    )
    return identity


def referenced_requests(source: Dataset) -> list[Dataset]:
    """The same requests, in the form that a report takes."""
    requests = []
    for item in tags.items(source, "RequestAttributesSequence"):
        request = _copy(source, (), always=("StudyInstanceUID", "AccessionNumber", *_ORDER_NUMBERS))
        request.update(_copy(item, ("AccessionNumber", *_ORDER_NUMBERS), always=_PROCEDURE))
        request.ReferencedStudySequence = []
        request.RequestedProcedureCodeSequence = _whole(item, "RequestedProcedureCodeSequence", _CODE)[:1]
        requests.append(request)
    return requests


def _request(item: Dataset) -> Dataset:
    request = _copy(item, _REQUEST)
    _add_sequences(
        request,
        IssuerOfAccessionNumberSequence=_accession_issuer(item),
        RequestedProcedureCodeSequence=_whole(item, "RequestedProcedureCodeSequence", _CODE)[:1],
    )
    return request


def _accession_issuer(source: Dataset) -> list[Dataset]:
    for item in tags.items(source, "IssuerOfAccessionNumberSequence"):
        universal = _copy(item, _UNIVERSAL_ID)
        issuer = _copy(item, ("LocalNamespaceEntityID",))
        issuer.update(universal if len(universal) == len(_UNIVERSAL_ID) else {})
        return [issuer]
    return []


def _other_ids(source: Dataset) -> list[Dataset]:
    items = tags.items(source, "OtherPatientIDsSequence")
    others = [_copy(item, ("PatientID", "IssuerOfPatientID", "TypeOfPatientID")) for item in items]
    for other in others:
        other.setdefault("TypeOfPatientID", "TEXT")
    return [other for other in others if "PatientID" in other]


def _whole(source: Dataset, sequence: str, keywords: tuple[str, ...] = _UNIVERSAL_ID) -> list[Dataset]:
    """The items that have every one of `keywords`."""
    copies = [_copy(item, keywords) for item in tags.items(source, sequence)]
    return [copy for copy in copies if len(copy) == len(keywords)]


def _add_sequences(target: Dataset, **sequences: list[Dataset]) -> None:
    for keyword, items in sequences.items():
        if filled := [item for item in items if len(item)]:
            setattr(target, keyword, filled)


def _copy(source: Dataset, keywords: tuple[str, ...], always: tuple[str, ...] = ()) -> Dataset:
    copy = Dataset()
    for keyword in (*always, *keywords):
        value = _clean(source, keyword)
        if value or keyword in always:
            copy.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    return copy


def _clean(source: Dataset, keyword: str) -> str:
    value = re.sub(r"[\x00-\x1f\x7f]+", " ", tags.text(source, keyword)).strip(" ")
    vr = dictionary_VR(keyword)
    if keyword in _VERBATIM:
        return value
    if keyword == "PatientSex":
        return {"M": "M", "F": "F", "O": "O", "MALE": "M", "FEMALE": "F", "OTHER": "O"}.get(value.upper(), "")
    if vr == "DA":
        day = tags.day(source, keyword)
        return f"{day:%Y%m%d}" if day else ""
    if vr in _MENDERS:
        return _MENDERS[vr](value)
    return value.replace("\\", "/")[: _LONGEST.get(vr)].rstrip(" ")


def _time(value: str) -> str:
    digits = value.replace(":", "")
    return digits if re.fullmatch(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", digits, re.A) else ""


def _age(value: str) -> str:
    return value.upper().zfill(4) if re.fullmatch(r"[0-9]{1,3}[DWMYdwmy]", value) else ""


def _code_string(value: str) -> str:
    return value.upper() if re.fullmatch(r"[A-Za-z0-9_ ]{1,16}", value) else ""


def _name(value: str) -> str:
    """The first name of several, with at most three groups of five components."""
    groups = value.split("\\")[0].split("=")[:3]
    return "=".join("^".join(group.split("^")[:5])[:64].rstrip(" ") for group in groups).rstrip("= ")


_MENDERS: dict[str, Callable[[str], str]] = {"TM": _time, "AS": _age, "CS": _code_string, "PN": _name}


def character_set(*datasets: Dataset) -> str:
    """Latin-1, which every archive reads, wherever it is enough."""
    elements = [element for dataset in datasets for element in dataset.iterall() if element.VR != "SQ"]
    written = "".join(str(element.value) for element in elements)
    return "ISO_IR 100" if all(ord(character) < 256 for character in written) else "ISO_IR 192"
