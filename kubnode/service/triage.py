"""What a header says of whose image it is, and of how soon it is wanted."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date

from pydicom import Dataset

from kubnode.config import NodeSettings
from kubnode.imaging import tags
from kubnode.imaging.identity import REPLACEMENT, character_set, exact_text, owner
from kubnode.imaging.syntaxes import CAPTURE_CLASSES
from kubnode.jobs.arrivals import Subject, Terms
from kubnode.jobs.audit import digest

CURRENT_DAYS = 2  # the header's date is the modality's, in its own time zone

_LONGEST = 256  # Postgres indexes no long value
_DIGITISED = ("DF", "SD", "SI")  # Conversion Type
_GB2312_ESCAPE = "\x1b$)A"  # which pydicom leaves in the text


def subject_of(header: Dataset) -> Subject:
    keywords = ("Modality", "PatientID", "PatientName", "AccessionNumber")
    texts = [exact_text(header, keyword) for keyword in keywords]
    if "ISO 2022 IR 58" in character_set(header):
        texts = [text.replace(_GB2312_ESCAPE, "") for text in texts]
    texts[2] = _legible(texts[2])
    modality, patient_id, name, accession_number = map(printable, texts)
    return Subject(modality, patient_id, name, accession_number, filing=digest(*owner(header)))


def terms_for(header: Dataset, node: NodeSettings, today: date, *, is_ct: bool) -> Terms:
    """Current studies go before priors, and among each a film before a CT. No date counts as today's."""
    day = _day_of(header) or today
    age_days, limit = (today - day).days, node.max_study_age_days
    skip = None
    if limit is not None and age_days > limit:
        skip = f"A prior: the study is older than node.max_study_age_days, which is {limit:g}."
    return Terms(2 * (age_days > CURRENT_DAYS) + is_ct, node.silent, skip)


def printable(text: str) -> str | None:
    """Fit for any database, and never the same for two values: the unprintable is escaped, not dropped."""
    text = text.strip(" ")
    if "\\" in text or not text.isprintable():
        text = "".join(map(_escaped, re.sub(r"\\(?=[xuU#])", r"\\x5c", text)))
    if len(text) > _LONGEST:
        mark = f"\\#{digest(text)}"
        text = text[: _LONGEST - len(mark)] + mark
    return text or None


def _escaped(character: str) -> str:
    code = ord(character)
    if character.isprintable():
        return character
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:  # a byte
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def _legible(name: str) -> str:
    """A name is only there to be read."""
    name = re.sub("[\udc80-\udcff]", REPLACEMENT, name).rstrip("=")
    return "".join(character if character.isprintable() else " " for character in name)


def _day_of(header: Dataset) -> date | None:
    """The study's date, or the day of the exposure if that is later: a study may stay open for weeks."""
    known = [day for day in (tags.day(header, "StudyDate"), _day_acquired(header)) if day]
    return max(known) if known else _earliest(header, "SeriesDate", "AcquisitionDate", "ContentDate")


def _day_acquired(header: Dataset) -> date | None:
    """Saving or exporting an image may renew its series' and its content's dates."""
    if tags.term(header, "ConversionType") in _DIGITISED:
        return None
    if day := tags.day(header, "AcquisitionDate"):
        return day
    if stamp := re.match(r"[12]\d{7}", tags.text(header, "AcquisitionDateTime"), re.ASCII):
        with suppress(ValueError):
            return date.fromisoformat(stamp[0])
    is_copy = (
        "SECONDARY" in tags.term(header, "ImageType") or tags.text(header, "SOPClassUID") in CAPTURE_CLASSES
    )
    if is_copy or not tags.day(header, "SeriesDate"):
        return None
    return _earliest(header, "SeriesDate", "ContentDate")


def _earliest(header: Dataset, *keywords: str) -> date | None:
    return min(filter(None, (tags.day(header, keyword) for keyword in keywords)), default=None)
