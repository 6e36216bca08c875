"""Queues each received instance: a radiograph becomes a job at once, and a CT image joins its study.

As a rule, an image's file and its rows are durable before Success. But once a live CT slice has its row, the
next slices of its series on that association form a batch: Success then waits only for the file, and the
indexer adds the rows. The batch's record holds the settings under which they arrived.
"""

from __future__ import annotations

import errno
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, partial
from pathlib import Path
from time import monotonic

import structlog
from pydantic import BaseModel
from pydicom import Dataset
from pydicom.uid import UID
from sqlalchemy.exc import SQLAlchemyError

from kubnode.config import Config
from kubnode.dicom import tags
from kubnode.dicom.memory import raise_if_lack_of_memory
from kubnode.dicom.net.ingest import AssociationEnd, AssociationInfo, Caller, ReceivedInstance, Rejection
from kubnode.dicom.read.ct.slices import describe as describe_ct
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.header import HeaderReader, mentions_series, stored_instance_uid
from kubnode.dicom.syntaxes import CT_CLASSES
from kubnode.dicom.write.origin import is_own_result
from kubnode.queue.jobs import InstanceRecord, JobOptions, queue_radiograph
from kubnode.queue.retrievals import add_fetched_slice, add_jobless_image, fetched_by, is_being_moved
from kubnode.queue.studies import ReceivedSlice, StudySlice, StudyTimeouts, add_to_study, index_slices
from kubnode.service.association_log import AssociationLog
from kubnode.service.headers import Policy, instance_record, patient_study_of
from kubnode.service.indexer import Indexer, Unindexed
from kubnode.service.logs import locate
from kubnode.service.loop import Loop, surviving
from kubnode.store.batches import SliceBatch
from kubnode.store.database import Store, describe
from kubnode.store.processes import has_other_receiver
from kubnode.store.spool import Spool

BATCH_S = 2.0  # then a slice waits for its row again, so the backlog is bounded and a database fault shows

_PASSING_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ESTALE)  # they say nothing of the file

log = structlog.get_logger()


class BatchRecord(BaseModel):
    """It holds no patient detail. It is stored, so a new field needs a default."""

    association: AssociationInfo
    process: str
    sop_class_uid: str
    policy: Policy
    study_id: int | None = None  # of the slice that it follows


@dataclass
class ArrivingSeries:
    """An association's latest live slice that got its row before Success, and the batch that follows it."""

    uid: str
    config: Config
    record: BatchRecord
    until: float
    batch: SliceBatch | None = None

    def includes(self, received: ReceivedInstance, config: Config) -> bool:
        """The header is not parsed. The indexer does that, and puts each slice in its own study."""
        is_unchanged = config is self.config and date.today() == self.record.policy.today
        is_alike = received.retrieval is None and received.sop_class_uid == self.record.sop_class_uid
        is_recent = monotonic() < self.until
        return is_unchanged and is_alike and is_recent and mentions_series(received.file, self.uid)


class NodeIngest:
    """The node's `Ingest`. Its `indexing` loop must run while it receives."""

    def __init__(
        self,
        config: Callable[[], Config],
        store: Store,
        association_log: AssociationLog,
        process: str,
        on_queued: Callable[[], None],
    ) -> None:
        self._config, self._store, self._association_log = config, store, association_log
        self._process, self._on_queued = process, on_queued
        self._associations_with_ct: set[str] = set()
        self._arriving: dict[str, ArrivingSeries] = {}  # by association
        self.indexer = Indexer(store, self._index, self._recovered)
        self.indexing = Loop("indexing", self.indexer.step)
        self._reader = HeaderReader()  # the indexer's

    def opened(self, association: AssociationInfo) -> None:
        self._association_log.opened(association.caller)

    def check_free_space(self) -> None:
        if reason := low_disk_reason(self._store.spool, self._config()):
            raise OSError(errno.ENOSPC, reason)

    def new_path(self) -> Path:
        return self._store.spool.new_image()

    def store(self, received: ReceivedInstance) -> None:
        try:
            if batch := self._batch_for(received):
                self.indexer.add(batch, received.file)
                return
            if received.sop_class_uid in CT_CLASSES:
                self._index_earlier(received.association)
            self._queue(received, _read_header(received.file))
        except SQLAlchemyError as error:
            log.error("database fault", task="ingest", reason=describe(error))
            raise OSError(errno.EAGAIN, "The database is not available") from error

    def dropped(self, association: AssociationInfo, sop_class_uid: str) -> None:
        self._association_log.dropped(association.caller, UID(sop_class_uid).name)

    def closed(self, association: AssociationInfo, end: AssociationEnd) -> None:
        carried_ct = association.id in self._associations_with_ct
        self._associations_with_ct.discard(association.id)
        ended = partial(self._association_log.ended, association, end, carried_ct=carried_ct)
        had_batch = self._end_batch(association.id)
        if had_batch:
            self.indexer.afterwards(ended)
            self.indexing.wake()
        else:
            ended()
        with surviving("ingest"):
            # The sender's next association may go to another receiver, and bring a later copy of a slice.
            is_trouble = end is AssociationEnd.REFUSED or (carried_ct and end is AssociationEnd.ABORTED)
            if had_batch and (is_trouble or has_other_receiver(self._store, self._process)):
                self.indexer.catch_up()
            if is_trouble:
                # Written now: if it were recorded after the sender's retry, the study would wait again.
                self._association_log.write(self._timeouts())

    def rejected(self, rejection: Rejection) -> None:
        self._association_log.rejected(rejection)

    def _batch_for(self, received: ReceivedInstance) -> SliceBatch | None:
        series = self._arriving.get(received.association.id)
        if series is None or not series.includes(received, self._config()):
            return None
        if series.batch is None and not is_being_moved(self._store, series.uid):
            record = series.record.model_dump_json().encode()
            series.batch = SliceBatch.open(self._store.spool, received.association.id, record)
        return series.batch

    def _end_batch(self, association_id: str) -> bool:
        """Whether it had one."""
        series = self._arriving.pop(association_id, None)
        if series and series.batch:
            self.indexer.afterwards(series.batch.finish)
        return bool(series and series.batch)

    def _index_earlier(self, association: AssociationInfo) -> None:
        """Of two copies of a slice, the later must get the later row."""
        if association.id not in self._associations_with_ct:
            with surviving("indexing"):
                self.indexer.recover()
        self.indexer.catch_up()
        self._end_batch(association.id)  # only now: after an error, the association's end must still wait

    def _timeouts(self) -> StudyTimeouts:
        return StudyTimeouts(self._config().node.quiet_s)

    def _queue(self, received: ReceivedInstance, header: Dataset) -> None:
        if is_own_result(header):
            self._drop(received, "our own result")
            return
        config = self._config()
        _check_still_a_peer(config, received.caller)
        instance, is_ct = instance_record(received, header), received.sop_class_uid in CT_CLASSES
        names_another = received.move_originator not in ("", config.node.ae_title)
        fetched = fetched_by(self._store, instance, received.retrieval, names_another=names_another)
        if fetched:
            if fetched.unwanted or fetched.peer not in config.peers:
                self._drop(received, fetched.unwanted or "an image from a peer that was removed")
                return
            instance = replace(instance, peer=fetched.peer, retrieval_id=fetched.retrieval_id)
            if fetched.backfill_id is None:
                described = describe_ct(header).to_json() if is_ct else None
                add_jobless_image(self._store, received.file, instance, fetched.purpose, described)
                return
        policy, options = Policy.now(config, instance.peer), fetched.options if fetched else None
        if not (is_ct and _has_uids(instance, header)):
            self._add_job(received, instance, header, policy, options)
        elif fetched:
            add_fetched_slice(
                self._store, *_slice(received, instance, header, self._process, policy, options)
            )
        else:
            image = _slice(received, instance, header, self._process, policy)
            study_id = self._add_slice(image, received.association)
            if instance.series_uid and received.retrieval is None:
                record = BatchRecord(
                    association=received.association,
                    process=self._process,
                    sop_class_uid=received.sop_class_uid,
                    policy=policy,
                    study_id=study_id,
                )
                series = ArrivingSeries(instance.series_uid, config, record, monotonic() + BATCH_S)
                self._arriving[received.association.id] = series

    def _add_slice(self, image: StudySlice, association: AssociationInfo) -> int:
        is_first = association.id not in self._associations_with_ct
        self._associations_with_ct.add(association.id)
        study_id = add_to_study(self._store, *image, self._timeouts())
        if is_first:
            log.info("CT arriving", study=study_id, calling_ae=association.caller.ae_title)
            self._on_queued()
        return study_id

    def _add_job(
        self,
        received: ReceivedInstance,
        instance: InstanceRecord,
        header: Dataset,
        policy: Policy,
        options: JobOptions | None = None,
    ) -> None:
        _, options = policy.decide(header, is_ct=received.sop_class_uid in CT_CLASSES, options=options)
        subject = patient_study_of(header)
        log.info(
            "job skipped" if options.skip else "job queued",
            job=queue_radiograph(self._store, received.file, instance, subject, policy.routes, options),
            calling_ae=received.caller.ae_title,
            image=instance.sop_instance_uid,
            reason=options.skip,
        )
        self._on_queued()

    def _drop(self, received: ReceivedInstance, what: str) -> None:
        received.file.unlink()
        self._association_log.dropped(received.caller, what)
        log.info(f"dropped: {what}", calling_ae=received.caller.ae_title)

    def _index(self, unindexed: Sequence[Unindexed]) -> None:
        """As `_queue` does for a live CT image, but an image can no longer be refused."""
        self._store.spool.check_mounted()
        records, slices = cache(BatchRecord.model_validate_json), []
        for file, stored in unindexed:
            if not file.exists():  # an earlier try dropped it
                continue
            record = records(stored)
            received = ReceivedInstance(file, record.association, record.sop_class_uid, "")
            try:
                header = _read_header(file, self._reader)
                instance, is_ours = instance_record(received, header), is_own_result(header)
                if not is_ours and _has_uids(instance, header):
                    process, policy = record.process, record.policy
                    slices.append(_slice(received, instance, header, process, policy, None, record.study_id))
                    continue
            except OSError:
                raise
            except Exception as error:  # noqa: BLE001 - one header must not hold up the slices behind it
                raise_if_lack_of_memory(error)
                log.error("unexpected fault", task="indexing", error=locate(error))
                header, is_ours = Dataset(), False
            if is_ours:
                self._drop(received, "our own result")
            else:
                received = replace(received, sop_instance_uid=stored_instance_uid(file))
                self._add_job(received, instance_record(received, header), header, record.policy)
        index_slices(self._store, slices, self._timeouts())
        self._on_queued()

    def _recovered(self, stored: bytes) -> None:
        association = BatchRecord.model_validate_json(stored).association
        log.info("slices recovered from the spool", calling_ae=association.caller.ae_title)
        self._association_log.ended(association, AssociationEnd.ABORTED, carried_ct=True)
        self._association_log.write(self._timeouts())


def low_disk_reason(spool: Spool, config: Config) -> str | None:
    """Why no image can be taken, if so. The reserve is for the database and unfinished jobs' results."""
    reserve = config.limits.free_disk_mib
    return f"Less than {reserve} MiB of disk is free" if spool.free_mib() < reserve else None


def _check_still_a_peer(config: Config, caller: Caller) -> None:
    """The settings may have changed while the image was on its way."""
    peer = config.peers.get(caller.peer or "")
    if (peer.title != caller.ae_title) if peer else (caller.peer or config.peers):
        raise OSError(errno.EAGAIN, "The node's peers have changed")


def _read_header(file: Path, reader: HeaderReader | None = None) -> Dataset:
    """An unreadable file still becomes a job, which fails with the reason."""
    try:
        return reader.read(file) if reader else read_file(file, header_only=True)
    except Unreadable as error:
        if isinstance(cause := error.__cause__, OSError) and cause.errno in _PASSING_ERRORS:
            raise cause from None
        return Dataset()


def _has_uids(instance: InstanceRecord, header: Dataset) -> bool:
    """Without its UIDs a slice can join no study. As a job of its own it fails, and says why."""
    return bool(instance.study_uid and tags.text(header, "SOPInstanceUID"))


def _slice(
    received: ReceivedInstance,
    instance: InstanceRecord,
    header: Dataset,
    process: str,
    policy: Policy,
    options: JobOptions | None = None,
    follows_study: int | None = None,
) -> StudySlice:
    rule, options = policy.decide(header, is_ct=True, options=options)
    description = describe_ct(header).to_json()
    image = ReceivedSlice(
        received.file, instance, description, received.association.id, process, rule, follows_study
    )
    return StudySlice(image, patient_study_of(header), policy.routes, options)
