"""What becomes of a received instance: a film is a job at once, and a CT image joins its study."""

from __future__ import annotations

import errno
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import structlog
from pydicom import Dataset
from pydicom.uid import UID
from sqlalchemy.exc import SQLAlchemyError

from kubnode.config import Config, NodeSettings
from kubnode.dicom import tags
from kubnode.dicom.net.ingest import AssociationEnd, AssociationInfo, Caller, ReceivedInstance, Rejection
from kubnode.dicom.read.ct.slices import describe as describe_ct
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.identity import REPLACEMENT, character_set, exact_text, owner
from kubnode.dicom.syntaxes import CAPTURE_CLASSES, CT_CLASSES
from kubnode.dicom.write.origin import is_own_result
from kubnode.queue.jobs import InstanceRecord, JobOptions, PatientStudy, queue_radiograph
from kubnode.queue.studies import ReceivedSlice, StudyTimeouts, add_to_study
from kubnode.service.association_log import AssociationLog
from kubnode.service.loop import surviving
from kubnode.store.audit import digest
from kubnode.store.database import Store, describe
from kubnode.store.spool import Spool

CURRENT_DAYS = 2  # the header's date is the modality's, in its own time zone

_LONGEST = 256  # Postgres indexes no long value
_DIGITISED = ("DF", "SD", "SI")  # Conversion Type
_GB2312_ESCAPE = "\x1b$)A"  # which pydicom leaves in the text

log = structlog.get_logger()


@dataclass(frozen=True)
class NodeIngest:
    """The receiver's desk."""

    config: Callable[[], Config]
    store: Store
    ledger: AssociationLog
    process: str
    on_queued: Callable[[], None]
    _carrying_ct: set[str] = field(default_factory=set)

    def opened(self, visit: AssociationInfo) -> None:
        self.ledger.heard(visit.caller)

    def check_room(self) -> None:
        if fault := lack_of_room(self.store.spool, self.config()):
            raise OSError(errno.ENOSPC, fault)

    def new_path(self) -> Path:
        return self.store.spool.new_image()

    def keep(self, arrival: ReceivedInstance) -> None:
        header = _read_header(arrival.file)
        if is_own_result(header):
            arrival.file.unlink()
            self.ledger.dropped(arrival.caller, "our own result")
            log.info("dropped: our own result", calling_ae=arrival.caller.ae_title)
            return
        try:
            self._keep(arrival, header)
        except SQLAlchemyError as error:
            log.error("database fault", task="intake", reason=describe(error))
            raise OSError(errno.EAGAIN, "The database is not available") from error

    def dropped(self, visit: AssociationInfo, sop_class_uid: str) -> None:
        self.ledger.dropped(visit.caller, UID(sop_class_uid).name)

    def closed(self, visit: AssociationInfo, ending: AssociationEnd) -> None:
        carried_ct = visit.id in self._carrying_ct
        self._carrying_ct.discard(visit.id)
        self.ledger.ended(visit, ending, carried_ct=carried_ct)
        if ending is AssociationEnd.REFUSED or (carried_ct and ending is AssociationEnd.ABORTED):
            # Now, or the note could land after the sender's next try and make that wait as well.
            with surviving("intake"):
                self.ledger.write(StudyTimeouts(self.config().node.quiet_s))

    def rejected(self, rejection: Rejection) -> None:
        self.ledger.rejected(rejection)

    def _keep(self, arrival: ReceivedInstance, header: Dataset) -> None:
        config, caller = self.config(), arrival.caller
        _check_still_a_peer(config, caller)
        instance = _instance(arrival, header)
        # Without its UIDs a slice can join no study. As a job of its own it fails, and says why.
        is_ct = arrival.sop_class_uid in CT_CLASSES
        terms = job_options(header, config.node, date.today(), is_ct=is_ct)
        order = patient_study_of(header), config.routes(caller.peer), terms
        if is_ct and instance.study_uid and tags.text(header, "SOPInstanceUID"):
            is_first = arrival.visit.id not in self._carrying_ct
            self._carrying_ct.add(arrival.visit.id)
            image = ReceivedSlice(
                arrival.file, instance, describe_ct(header).to_json(), arrival.visit.id, self.process
            )
            study_id = add_to_study(self.store, image, *order, StudyTimeouts(config.node.quiet_s))
            if is_first:
                log.info("CT arriving", study=study_id, calling_ae=caller.ae_title)
            return
        job_id = queue_radiograph(self.store, arrival.file, instance, *order)
        event = "job skipped" if terms.skip else "job queued"
        log.info(
            event, job=job_id, calling_ae=caller.ae_title, image=instance.sop_instance_uid, reason=terms.skip
        )
        self.on_queued()


def lack_of_room(spool: Spool, config: Config) -> str | None:
    """What is kept free is for the database, and for the results of the work in hand."""
    reserve = config.limits.free_disk_mib
    return f"Less than {reserve} MiB of disk is free" if spool.free_mib() < reserve else None


def _check_still_a_peer(config: Config, caller: Caller) -> None:
    """The settings may have changed while the image was on its way."""
    peer = config.peers.get(caller.peer or "")
    if (peer.ae_title != caller.ae_title) if peer else (caller.peer or config.peers):
        raise OSError(errno.EAGAIN, "The node's peers have changed")


def _read_header(file: Path) -> Dataset:
    """One that cannot be read still makes a job, which says why."""
    try:
        return read_file(file, header_only=True)
    except Unreadable:
        return Dataset()


def _instance(arrival: ReceivedInstance, header: Dataset) -> InstanceRecord:
    return InstanceRecord(
        peer=arrival.caller.peer,
        calling_ae=arrival.caller.ae_title,
        address=arrival.caller.address,
        sop_class_uid=arrival.sop_class_uid,
        sop_instance_uid=printable(tags.text(header, "SOPInstanceUID") or arrival.sop_instance_uid),
        series_uid=printable(tags.text(header, "SeriesInstanceUID")),
        study_uid=printable(tags.text(header, "StudyInstanceUID")),
    )


def patient_study_of(header: Dataset) -> PatientStudy:
    keywords = ("Modality", "PatientID", "PatientName", "AccessionNumber")
    texts = [exact_text(header, keyword) for keyword in keywords]
    if "ISO 2022 IR 58" in character_set(header):
        texts = [text.replace(_GB2312_ESCAPE, "") for text in texts]
    texts[2] = _legible(texts[2])
    modality, patient_id, name, accession_number = map(printable, texts)
    return PatientStudy(modality, patient_id, name, accession_number, filing=digest(*owner(header)))


def job_options(header: Dataset, node: NodeSettings, today: date, *, is_ct: bool) -> JobOptions:
    """Current studies go before priors, and among each a film before a CT. No date counts as today's."""
    day = _day_of(header) or today
    age_days, limit = (today - day).days, node.max_study_age_days
    skip = None
    if limit is not None and age_days > limit:
        skip = f"A prior: the study is older than node.max_study_age_days, which is {limit:g}."
    return JobOptions(2 * (age_days > CURRENT_DAYS) + is_ct, node.silent, skip)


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
