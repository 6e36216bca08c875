"""The ORU^R01: a study's patient and order, its report text, and each stone's values."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.core import Message
from hl7apy.exceptions import MaxLengthReached
from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.dicom.read.identity import REPLACEMENT, exact_text
from kubnode.report import wording
from kubnode.report.dictation import report_text
from kubnode.report.study import study_report_text
from kubnode.report.wording import Entry

CODING_SYSTEM = "99KUBNODE"
SERVICE = f"STONES^Urinary stone detection (research)^{CODING_SYSTEM}"
PRELIMINARY = f"PRELIMINARY: made by software, and not read by a radiologist. {wording.RESEARCH_USE}"
CORRECTED = "CORRECTED: this replaces the earlier result."
WITHDRAWN = "WITHDRAWN: disregard the earlier result. Its images were corrected, or belong to another study."

# By the key in findings.json: the name, and for a number its unit in UCUM.
STONE_VALUES = {
    "certainty": ("Certainty", None),
    "side": ("Side", None),
    "site": ("Site", None),
    "level": ("Level in the ureter", None),
    "subsite": ("Subsite", None),
    "alternative": ("May instead be", None),
    "long_axis_mm": ("Long axis", "mm"),
    "short_axis_mm": ("Short axis", "mm"),
    "axial_mm": ("Axial diameter", "mm"),
    "craniocaudal_mm": ("Craniocaudal diameter", "mm"),
    "volume_mm3": ("Volume", "mm3"),
    "mean_hu": ("Mean attenuation", "[hnsf'U]"),
    "max_hu": ("Maximum attenuation", "[hnsf'U]"),
    "skin_to_stone_mm": ("Skin-to-stone distance", "mm"),
    "score": ("Model score, not a probability", "1"),
}
_SIZES = ("long_axis_mm", "short_axis_mm", "axial_mm", "craniocaudal_mm", "volume_mm3")
_ESCAPES = str.maketrans({"|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\", "\\": "\\E\\"})
_LONGEST_NAMESPACE = 20
_LONGEST_NAME_PART = 64
_LONGEST_LINE = 199  # strict validation takes any OBX-5 for an ST
_GB2312_ESCAPE = "\x1b$)A"  # pydicom leaves it in the text

Fields = dict[int, str]  # of one segment, by their numbers, already escaped


class CannotBeFiled(Exception):
    """A message might reach another patient's record. The text says why, and names no patient."""


@dataclass(frozen=True)
class Order:
    """What a RIS files a result by. The study's UID counts only where there is no accession number."""

    patient_id: str
    issuer: str
    universal_issuer: tuple[str, str]
    accession_number: str
    study_uid: str

    @classmethod
    def of(cls, header: Dataset) -> Order:
        issuer = next(iter(tags.items(header, "IssuerOfPatientIDQualifiersSequence")), Dataset())
        accession_number = _text(header, "AccessionNumber")
        return cls(
            _text(header, "PatientID"),
            _text(header, "IssuerOfPatientID"),
            (_text(issuer, "UniversalEntityID"), tags.term(issuer, "UniversalEntityIDType")),
            accession_number,
            "" if accession_number else _text(header, "StudyInstanceUID"),
        )


def encode_message(
    header: Dataset, entries: Sequence[Entry], *, sender: str, control_id: str, corrects: bool = False
) -> str:
    """`entries` are from findings.json: all the results that stand. With none, the message withdraws."""
    message = Message("ORU_R01", version="2.5", validation_level=VALIDATION_LEVEL.STRICT)
    now, order = f"{datetime.now().astimezone():%Y%m%d%H%M%S%z}", Order.of(header)
    accession_number = _identifier(order.accession_number, "accession number")
    status = "C" if corrects or not entries else "P"
    try:
        sending = {3: escape(sender), 7: now, 9: "ORU^R01^ORU_R01", 10: control_id, 11: "P"}
        _fill(message.msh, sending | {18: "UNICODE UTF-8"})
        result = message.add_group("ORU_R01_PATIENT_RESULT")
        _fill(result.add_group("ORU_R01_PATIENT").add_segment("PID"), _patient(header, order))
        request = result.add_group("ORU_R01_ORDER_OBSERVATION")
        _fill(request.add_segment("ORC"), {1: "RE", 3: accession_number})
        study = {1: "1", 3: accession_number, 4: SERVICE, 7: _study_time(header), 18: accession_number}
        _fill(request.add_segment("OBR"), study | {22: now, 24: "RAD", 25: status})
        for number, fields in enumerate(_observations(header, entries, corrects), 1):
            observation = request.add_group("ORU_R01_OBSERVATION").add_segment("OBX")
            _fill(observation, {1: str(number), **fields, 11: status if entries else "W"})
    except MaxLengthReached:  # its text quotes the value
        raise CannotBeFiled("An identifier in the image's header is longer than HL7 allows.") from None
    message.validate()
    return f"{message.to_er7()}\r"


def escape(text: str) -> str:
    """hl7apy's own escaping leaves text such as \\F\\ as it is, which a receiver would read as a |."""
    readable = re.sub("[\udc80-\udcff]", REPLACEMENT, text)
    return "".join(each if each.isprintable() else " " for each in readable).translate(_ESCAPES)


def _fill(segment: Any, fields: Fields) -> None:
    for number, value in fields.items():
        if value:
            setattr(segment, f"{segment.name}_{number}", value)


def _text(dataset: Dataset, keyword: str) -> str:
    return exact_text(dataset, keyword).replace(_GB2312_ESCAPE, "")


def _identifier(text: str, name: str) -> str:
    """It is never repaired or shortened, which could make it another's. Two quotes are HL7's null."""
    if not text.isprintable() or REPLACEMENT in text or text == '""':
        raise CannotBeFiled(f"The {name} is not valid text in the image's character set. Correct the image.")
    return escape(text)


def _patient(header: Dataset, order: Order) -> Fields:
    if not order.patient_id:
        raise CannotBeFiled("The image has no patient ID, which an HL7 message needs. Correct the image.")
    namespace, universal, kind = (
        _identifier(each, "issuer of the patient ID") for each in (order.issuer, *order.universal_issuer)
    )
    if len(namespace) > _LONGEST_NAMESPACE:
        namespace, universal, kind = ("", universal, kind) if universal else ("", namespace, "L")
    authority = f"{namespace}&{universal}&{kind}".rstrip("&")
    name = next((group for group in _text(header, "PatientName").split("=") if group.strip("^ ")), "")
    parts = [escape(part[:_LONGEST_NAME_PART]).replace('""', "") for part in f"{name}^^^^".split("^")]
    family, given, middle, prefix, suffix = parts[:5]
    born = tags.day(header, "PatientBirthDate")
    return {
        1: "1",
        3: f"{_identifier(order.patient_id, 'patient ID')}^^^{authority}".rstrip("^"),
        5: "^".join([family, given, middle, suffix, prefix]).rstrip("^") or "^^^^^^U",
        7: f"{born:%Y%m%d}" if born and born.year >= 1000 else "",
        8: escape(tags.term(header, "PatientSex")),
    }


def _study_time(header: Dataset) -> str:
    day, time = tags.day(header, "StudyDate"), tags.text(header, "StudyTime").partition(".")[0]
    return f"{day:%Y%m%d}{time}" if day and day.year >= 1000 else ""


def _observations(header: Dataset, entries: Sequence[Entry], corrects: bool) -> Iterator[Fields]:
    for line in _escaped_lines(_report(entries, corrects)):
        yield {2: "TX", 3: "18748-4^Diagnostic imaging study^LN", 5: line}
    yield {2: "ST", 3: "113014^DICOM Study^DCM", 5: escape(_text(header, "StudyInstanceUID"))}
    for at, entry in enumerate(entries, 1):
        source = entry["series_uid"] if wording.is_ct(entry) else entry["source_uids"][0]
        yield _value("source_uid", "Image or CT series", str(at), source or "")
        yield _value("outcome", "Outcome", str(at), entry["outcome"])
        if entry["stones"] and entry["size_basis"]:
            yield _value("size_basis", "Size basis", str(at), entry["size_basis"])
        for stone in entry["stones"]:
            for key, (name, unit) in STONE_VALUES.items():
                if stone.get(key) is not None:
                    fields = _value(key, name, f"{at}.{stone['number']}", stone[key], unit)
                    yield fields | ({8: ">"} if key in _SIZES and stone.get("cut_by_edge") else {})


def _escaped_lines(text: str) -> Iterator[str]:
    """A line that is too long breaks between its stones or sentences, so a size stays with its place."""
    for line in map(escape, text.splitlines()):
        if len(line) <= _LONGEST_LINE:
            yield line
        else:
            for clause in re.split("(?<=[;.]) ", line):
                yield from textwrap.wrap(clause, _LONGEST_LINE)


def _report(entries: Sequence[Entry], corrects: bool) -> str:
    if not entries:
        return f"{WITHDRAWN}\n{wording.RESEARCH_USE}"
    films = [entry for entry in entries if not wording.is_ct(entry)]
    texts = [study_report_text(films)] if films else []
    texts += [report_text(entry) for entry in entries if wording.is_ct(entry)]
    if len(texts) > 1:
        texts = [f"RESULT {at} OF {len(texts)}\n{text}" for at, text in enumerate(texts, 1)]
    return "\n\n".join(["\n".join([PRELIMINARY, *[CORRECTED] * corrects]), *texts])


def _value(key: str, name: str, sub_id: str, value: object, unit: str | None = None) -> Fields:
    fields = {2: "NM" if unit else "ST", 3: f"{key}^{name}^{CODING_SYSTEM}", 4: sub_id, 5: escape(str(value))}
    return fields | ({6: f"{unit}^^UCUM"} if unit else {})
