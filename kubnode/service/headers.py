"""What the queue records of a received image, from its header and the settings at its arrival."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property

from pydantic import BaseModel
from pydicom import Dataset

from kubnode.config import Config, NodeSettings, Peer, Routes
from kubnode.config.peer import Rules
from kubnode.dicom import tags
from kubnode.dicom.net.ingest import ReceivedInstance
from kubnode.dicom.read.identity import REPLACEMENT, character_set, exact_text, owner
from kubnode.dicom.read.rules import excluding_rule
from kubnode.dicom.syntaxes import CAPTURE_CLASSES
from kubnode.queue.jobs import InstanceRecord, JobOptions, PatientStudy
from kubnode.queue.priors import TOO_OLD
from kubnode.store.audit import digest

CURRENT_DAYS = 2  # the header's date is the modality's, in its own time zone

_MAX_LENGTH = 256  # Postgres cannot index a long value
_DIGITISED = ("DF", "SD", "SI")  # Conversion Type
_GB2312_ESCAPE = "\x1b$)A"  # which pydicom leaves in the text


class Policy(BaseModel):
    """What the settings say at one moment of a peer's images. It is stored: a new field needs a default."""

    peer: str | None
    today: date
    routes: Routes
    silent: bool
    max_study_age_days: float | None
    skip: Rules = Rules()
    only: Rules = Rules()

    @staticmethod
    def now(config: Config, peer: str | None) -> Policy:
        rules = {"skip": config.peers[peer].skip, "only": config.peers[peer].only} if peer else {}
        return Policy(
            peer=peer,
            today=date.today(),
            routes=config.routes(peer),
            silent=config.node.silent,
            max_study_age_days=config.node.max_study_age_days,
            **rules,
        )

    def decide(
        self, header: Dataset, *, is_ct: bool, options: JobOptions | None = None
    ) -> tuple[str | None, JobOptions]:
        """The rule that skips the image, if any, and its job's options. A fetched image brings `options`."""
        node, peer = self._settings
        options = options or job_options(header, node, self.today, is_ct=is_ct)
        rule = excluding_rule(header, self.peer, peer) if self.peer and header else None
        return rule, replace(options, skip=rule) if rule else options

    @cached_property
    def _settings(self) -> tuple[NodeSettings, Peer]:
        node = NodeSettings.model_construct(silent=self.silent, max_study_age_days=self.max_study_age_days)
        return node, Peer.model_construct(skip=self.skip, only=self.only)


def instance_record(received: ReceivedInstance, header: Dataset) -> InstanceRecord:
    return InstanceRecord(
        peer=received.caller.peer,
        calling_ae=received.caller.ae_title,
        address=received.caller.address,
        sop_class_uid=received.sop_class_uid,
        sop_instance_uid=printable(tags.text(header, "SOPInstanceUID") or received.sop_instance_uid),
        series_uid=printable(tags.text(header, "SeriesInstanceUID")),
        study_uid=printable(tags.text(header, "StudyInstanceUID")),
    )


def patient_study_of(header: Dataset) -> PatientStudy:
    keywords = ("Modality", "PatientID", "PatientName", "AccessionNumber", "StudyDescription")
    texts = [exact_text(header, keyword) for keyword in keywords]
    if "ISO 2022 IR 58" in character_set(header):
        texts = [text.replace(_GB2312_ESCAPE, "") for text in texts]
    texts[2], texts[4] = _readable(texts[2]), _readable(texts[4])
    modality, patient_id, name, accession_number, description = map(printable, texts)
    day = tags.day(header, "StudyDate")
    filing, study_date = digest(*owner(header)), day.isoformat() if day else None
    study_time = printable(tags.text(header, "StudyTime").replace(":", ""))
    issuer, born = (printable(exact_text(header, each)) for each in ("IssuerOfPatientID", "PatientBirthDate"))
    return PatientStudy(
        modality,
        patient_id,
        name,
        accession_number,
        filing,
        study_date,
        description,
        study_time,
        issuer,
        born,
        printable(_readable(exact_text(header, "StationName"))),
    )


def job_options(header: Dataset, node: NodeSettings, today: date, *, is_ct: bool) -> JobOptions:
    """Current studies go before priors, and among each a film before a CT. No date counts as today's."""
    day = _study_day(header) or today
    age_days, limit = (today - day).days, node.max_study_age_days
    skip = None
    if limit is not None and age_days > limit:
        skip = f"{TOO_OLD} the study is older than node.max_study_age_days, which is {limit:g}."
    return JobOptions(2 * (age_days > CURRENT_DAYS) + is_ct, node.silent, skip)


def printable(text: str) -> str | None:
    """Safe for any database. Unprintable characters are escaped, so different values stay different."""
    text = text.strip(" ")
    if "\\" in text or not text.isprintable():
        text = "".join(map(_escaped, re.sub(r"\\(?=[xuU#])", r"\\x5c", text)))
    if len(text) > _MAX_LENGTH:
        mark = f"\\#{digest(text)}"
        text = text[: _MAX_LENGTH - len(mark)] + mark
    return text or None


def _escaped(character: str) -> str:
    code = ord(character)
    if character.isprintable():
        return character
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:  # a byte
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def _readable(name: str) -> str:
    """A name or a description identifies nothing, so bad characters can be replaced."""
    name = re.sub("[\udc80-\udcff]", REPLACEMENT, name).rstrip("=")
    return "".join(character if character.isprintable() else " " for character in name)


def _study_day(header: Dataset) -> date | None:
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
    if is_copy or not (tags.day(header, "SeriesDate") or "PRIMARY" in tags.term(header, "ImageType")):
        return None
    return _earliest(header, "SeriesDate", "ContentDate")


def _earliest(header: Dataset, *keywords: str) -> date | None:
    return min(filter(None, (tags.day(header, keyword) for keyword in keywords)), default=None)
