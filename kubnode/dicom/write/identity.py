"""The patient, study and request attributes that a result copies from its source.

The results declare the source's Specific Character Set, and take its text as the bytes that came. What an
archive files by is copied even where it breaks the standard: a shortened ID would be another patient's.
Anything else that breaks it is repaired, or left out.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pydicom import DataElement, Dataset, config
from pydicom.charset import convert_encodings, decode_bytes, encode_string
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, TEXT_VR_DELIMS, PersonName

from kubnode.dicom import tags
from kubnode.dicom.read.identity import REPLACEMENT, character_set, exact_text, is_plain, stored_bytes

# A change to one of these makes a resent image a corrected one.
_FILED_BY = (
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "AccessionNumber",
)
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
_VERBATIM = {
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "StudyInstanceUID",
    "AccessionNumber",
    "StudyID",
    "AdmissionID",
    "RequestedProcedureID",
    "ScheduledProcedureStepID",
    "LocalNamespaceEntityID",
    "UniversalEntityID",
    *_ORDER_NUMBERS,
}


@dataclass(frozen=True)
class _Source:
    """The header or one of its items, and the character set that holds there."""

    dataset: Dataset
    inherited: list[str]

    @property
    def terms(self) -> list[str]:
        return _writable(character_set(self.dataset)) or self.inherited

    def items(self, sequence: str) -> list["_Source"]:
        return [_Source(item, self.terms) for item in tags.items(self.dataset, sequence)]


def clean_identity(header: Dataset) -> Dataset:
    source = _Source(header, [])
    identity = _copy(source, _OPTIONAL, always=_ALWAYS_PRESENT)
    _add_sequences(
        identity,
        IssuerOfPatientIDQualifiersSequence=_whole(source, "IssuerOfPatientIDQualifiersSequence")[:1],
        IssuerOfAccessionNumberSequence=_accession_issuer(source),
        OtherPatientIDsSequence=_other_ids(source),
        ProcedureCodeSequence=_whole(source, "ProcedureCodeSequence", _CODE),
        RequestAttributesSequence=[_request(item) for item in source.items("RequestAttributesSequence")],
    )
    return identity


def filed_by(header: Dataset) -> list[str]:
    """As text, so that it is the same for a resend in another character set."""
    values = {keyword: exact_text(header, keyword) for keyword in _FILED_BY}
    values["PatientName"] = re.sub(" +=", "=", values["PatientName"]).rstrip("= ")
    return [text if keyword in _VERBATIM else _repaired(header, keyword) for keyword, text in values.items()]


def referenced_requests(header: Dataset) -> list[Dataset]:
    """The same requests, in the form that a report takes."""
    source, requests = _Source(header, []), []
    for item in source.items("RequestAttributesSequence"):
        request = Dataset()
        for keyword in ("StudyInstanceUID", "AccessionNumber", *_ORDER_NUMBERS):
            fits = item.terms == source.terms or is_plain(exact_text(header, keyword))
            request.add(_element(source if fits else item, keyword))
        request.update(_copy(item, ("AccessionNumber", *_ORDER_NUMBERS), always=_PROCEDURE))
        request.ReferencedStudySequence = []
        request.RequestedProcedureCodeSequence = _whole(item, "RequestedProcedureCodeSequence", _CODE)[:1]
        requests.append(request)
    return requests


def _request(item: _Source) -> Dataset:
    request = _copy(item, _REQUEST)
    _add_sequences(
        request,
        IssuerOfAccessionNumberSequence=_accession_issuer(item),
        RequestedProcedureCodeSequence=_whole(item, "RequestedProcedureCodeSequence", _CODE)[:1],
    )
    return request


def _accession_issuer(source: _Source) -> list[Dataset]:
    for item in source.items("IssuerOfAccessionNumberSequence"):
        universal = _copy(item, _UNIVERSAL_ID)
        issuer = _copy(item, ("LocalNamespaceEntityID",))
        issuer.update(universal if all(keyword in universal for keyword in _UNIVERSAL_ID) else {})
        return [issuer]
    return []


def _other_ids(source: _Source) -> list[Dataset]:
    items = source.items("OtherPatientIDsSequence")
    others = [_copy(item, ("PatientID", "IssuerOfPatientID", "TypeOfPatientID")) for item in items]
    for other in others:
        other.setdefault("TypeOfPatientID", "TEXT")
    return [other for other in others if "PatientID" in other]


def _whole(source: _Source, sequence: str, keywords: tuple[str, ...] = _UNIVERSAL_ID) -> list[Dataset]:
    """The items that have every one of `keywords`."""
    copies = [_copy(item, keywords) for item in source.items(sequence)]
    return [copy for copy in copies if all(keyword in copy for keyword in keywords)]


def _add_sequences(target: Dataset, **sequences: list[Dataset]) -> None:
    for keyword, items in sequences.items():
        if filled := [item for item in items if item.dir() not in ([], ["SpecificCharacterSet"])]:
            setattr(target, keyword, filled)


def _copy(source: _Source, keywords: tuple[str, ...], always: tuple[str, ...] = ()) -> Dataset:
    copy = Dataset()
    if character_set(source.dataset):
        copy.add(DataElement("SpecificCharacterSet", "CS", source.terms, validation_mode=config.IGNORE))
    for keyword in (*always, *keywords):
        element = _element(source, keyword)
        if not element.is_empty or keyword in always:
            copy.add(element)
    return copy


def _writable(terms: list[str]) -> list[str]:
    """Our own text is ASCII. A first value without that, such as IR 87, belongs second (PS3.3 C.12.1.1.2)."""
    first = convert_encodings(terms)[0]
    with suppress(LookupError, UnicodeError):
        if not first.startswith("iso2022_jp") and "A".encode(first) == b"A":
            return terms
    return ["", *terms]


def _element(source: _Source, keyword: str) -> DataElement:
    vr, encodings = dictionary_VR(keyword), convert_encodings(source.terms)
    content, text = stored_bytes(source.dataset, keyword), exact_text(source.dataset, keyword)
    if keyword not in _VERBATIM and (repaired := _repaired(source.dataset, keyword)) != text:
        content, text = None, repaired
    if content is None:
        content = _encoded(text, vr, encodings)
    value: str | bytes | PersonName
    if vr not in CUSTOMIZABLE_CHARSET_VR or is_plain(content.decode("latin-1")):
        value = content.decode("latin-1")
    elif vr == "PN":
        value = PersonName(content, encodings, validation_mode=config.IGNORE)
    else:  # pydicom writes bytes as they are, and text in its own way
        value = text if text.isprintable() and _is_written_as(text, content, encodings) else content
    return DataElement(keyword, vr, value, validation_mode=config.IGNORE)


def _is_written_as(text: str, content: bytes, encodings: list[str]) -> bool:
    with suppress(UnicodeError, LookupError):
        return "\\" not in text and encode_string(text, encodings) == content
    return False


def _encoded(text: str, vr: str, encodings: list[str]) -> bytes:
    """Text that the character set cannot hold, as in a dataset made in memory, goes as UTF-8."""
    if not is_plain(text):
        with suppress(UnicodeError, LookupError):
            name = PersonName(text, validation_mode=config.IGNORE)
            content = name.encode(encodings) if vr == "PN" else encode_string(text, encodings)
            if decode_bytes(content, encodings, TEXT_VR_DELIMS).count("?") == text.count("?"):
                return content
    return text.encode(errors="surrogateescape")


def _repaired(dataset: Dataset, keyword: str) -> str:
    text, vr = exact_text(dataset, keyword), dictionary_VR(keyword)
    if vr in CUSTOMIZABLE_CHARSET_VR and re.search("[\x1b\udc80-\udcff]", text):
        return text  # only text that could be decoded can be repaired
    if REPLACEMENT in text:
        return ""
    value = re.sub(r"[\x00-\x1f\x7f]+", " ", text).strip(" ")
    if keyword == "PatientSex":
        return {"M": "M", "F": "F", "O": "O", "MALE": "M", "FEMALE": "F", "OTHER": "O"}.get(value.upper(), "")
    if vr == "DA":
        day = tags.day(dataset, keyword)
        return f"{day:%Y%m%d}" if day else ""
    if vr in _REPAIRS:
        return _REPAIRS[vr](value)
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


_REPAIRS: dict[str, Callable[[str], str]] = {"TM": _time, "AS": _age, "CS": _code_string, "PN": _name}
