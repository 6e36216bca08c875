"""Queues each received instance: a radiograph becomes a job at once, and a CT image joins its study."""

from __future__ import annotations

import errno
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
from kubnode.dicom.read.rules import excluding_rule
from kubnode.dicom.syntaxes import CAPTURE_CLASSES, CT_CLASSES
from kubnode.dicom.write.origin import is_own_result
from kubnode.queue.jobs import InstanceRecord, JobOptions, PatientStudy, queue_radiograph
from kubnode.queue.priors import TOO_OLD
from kubnode.queue.retrievals import add_fetched_slice, add_jobless_image, fetched_by
from kubnode.queue.studies import ReceivedSlice, StudyTimeouts, add_to_study
from kubnode.service.association_log import AssociationLog
from kubnode.service.loop import surviving
from kubnode.store.audit import digest
from kubnode.store.database import Store, describe
from kubnode.store.spool import Spool

CURRENT_DAYS = 2  # the header's date is the modality's, in its own time zone

_MAX_LENGTH = 256  # Postgres cannot index a long value
_DIGITISED = ("DF", "SD", "SI")  # Conversion Type
_GB2312_ESCAPE = "\x1b$)A"  # which pydicom leaves in the text

log = structlog.get_logger()


@dataclass(frozen=True)
class NodeIngest:
    """The node's `Ingest`. An instance's file and its database rows are durable when `store` returns."""

    config: Callable[[], Config]
    _store: Store
    association_log: AssociationLog
    process: str
    on_queued: Callable[[], None]
    _associations_with_ct: set[str] = field(default_factory=set)

    def opened(self, association: AssociationInfo) -> None:
        self.association_log.opened(association.caller)

    def check_free_space(self) -> None:
        if reason := low_disk_reason(self._store.spool, self.config()):
            raise OSError(errno.ENOSPC, reason)

    def new_path(self) -> Path:
        return self._store.spool.new_image()

    def store(self, received: ReceivedInstance) -> None:
        header = _read_header(received.file)
        if is_own_result(header):
            self._drop(received, "our own result")
            return
        try:
            self._queue(received, header)
        except SQLAlchemyError as error:
            log.error("database fault", task="ingest", reason=describe(error))
            raise OSError(errno.EAGAIN, "The database is not available") from error

    def _drop(self, received: ReceivedInstance, what: str) -> None:
        received.file.unlink()
        self.association_log.dropped(received.caller, what)
        log.info(f"dropped: {what}", calling_ae=received.caller.ae_title)

    def _queue(self, received: ReceivedInstance, header: Dataset) -> None:
        config, caller = self.config(), received.caller
        _check_still_a_peer(config, caller)
        instance = _instance_record(received, header)
        # Without its UIDs a slice can join no study. As a job of its own it fails, and says why.
        is_ct = received.sop_class_uid in CT_CLASSES
        names_another = received.move_originator not in ("", config.node.ae_title)
        fetched = fetched_by(self._store, instance, received.retrieval, names_another=names_another)
        if fetched is None:
            options = job_options(header, config.node, date.today(), is_ct=is_ct)
        elif fetched.unwanted or fetched.peer not in config.peers:
            self._drop(received, fetched.unwanted or "an image from a peer that was removed")
            return
        else:
            instance = replace(instance, peer=fetched.peer, retrieval_id=fetched.retrieval_id)
            if fetched.backfill_id is None:
                described = describe_ct(header).to_json() if is_ct else None
                add_jobless_image(self._store, received.file, instance, fetched.purpose, described)
                return
            options = fetched.options
        peer = instance.peer
        rule = excluding_rule(header, peer, config.peers[peer]) if peer and header else None
        options = replace(options, skip=rule or options.skip)
        job_details = patient_study_of(header), config.routes(peer), options
        if is_ct and instance.study_uid and tags.text(header, "SOPInstanceUID"):
            description = describe_ct(header).to_json()
            image = ReceivedSlice(
                received.file, instance, description, received.association.id, self.process, rule
            )
            if fetched:
                add_fetched_slice(self._store, image, *job_details)
                return
            is_first = received.association.id not in self._associations_with_ct
            self._associations_with_ct.add(received.association.id)
            study_id = add_to_study(self._store, image, *job_details, StudyTimeouts(config.node.quiet_s))
            if is_first:
                log.info("CT arriving", study=study_id, calling_ae=caller.ae_title)
            return
        job_id = queue_radiograph(self._store, received.file, instance, *job_details)
        event = "job skipped" if options.skip else "job queued"
        log.info(
            event,
            job=job_id,
            calling_ae=caller.ae_title,
            image=instance.sop_instance_uid,
            reason=options.skip,
        )
        self.on_queued()

    def dropped(self, association: AssociationInfo, sop_class_uid: str) -> None:
        self.association_log.dropped(association.caller, UID(sop_class_uid).name)

    def closed(self, association: AssociationInfo, end: AssociationEnd) -> None:
        carried_ct = association.id in self._associations_with_ct
        self._associations_with_ct.discard(association.id)
        self.association_log.ended(association, end, carried_ct=carried_ct)
        if end is AssociationEnd.REFUSED or (carried_ct and end is AssociationEnd.ABORTED):
            # Written now: if it were recorded after the sender's retry, the study would wait again.
            with surviving("ingest"):
                self.association_log.write(StudyTimeouts(self.config().node.quiet_s))

    def rejected(self, rejection: Rejection) -> None:
        self.association_log.rejected(rejection)


def low_disk_reason(spool: Spool, config: Config) -> str | None:
    """Why no image can be taken, if so. The reserve is for the database and unfinished jobs' results."""
    reserve = config.limits.free_disk_mib
    return f"Less than {reserve} MiB of disk is free" if spool.free_mib() < reserve else None


def _check_still_a_peer(config: Config, caller: Caller) -> None:
    """The settings may have changed while the image was on its way."""
    peer = config.peers.get(caller.peer or "")
    if (peer.title != caller.ae_title) if peer else (caller.peer or config.peers):
        raise OSError(errno.EAGAIN, "The node's peers have changed")


def _read_header(file: Path) -> Dataset:
    """An unreadable file still becomes a job, which fails with the reason."""
    try:
        return read_file(file, header_only=True)
    except Unreadable:
        return Dataset()


def _instance_record(received: ReceivedInstance, header: Dataset) -> InstanceRecord:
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
