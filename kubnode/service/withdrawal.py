"""Withdraws replaced results at peers with `withdraw` or `hl7`, and settles possibly misfiled ones."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from uuid import uuid4

import structlog
from pydicom import Dataset
from sqlalchemy import select

from kubnode.config import Config, ConfigError
from kubnode.dicom.net.archives import archive_for
from kubnode.dicom.net.query import Archive, ArchiveError, ArchiveUnavailable
from kubnode.dicom.net.scu import RESULT_CLASSES
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.write.series_uid import series_uid_of
from kubnode.queue import withdrawal
from kubnode.queue.leases import Backoff
from kubnode.queue.replacement import are_filed_alike, kind_of
from kubnode.queue.withdrawal import SentResult
from kubnode.service.filing_query import FilingQuery, FilingStatus
from kubnode.service.hl7_peer import settle_replaced
from kubnode.service.loop import surviving
from kubnode.store.database import Store
from kubnode.store.spool import make_durable, make_private_folder, remove, result_file
from kubnode.store.tables import UNSENT, deliveries

STEP_S = 2.0
ASK_AGAIN = Backoff(first_s=2, longest_s=3600)
ASK_UNAVAILABLE_AGAIN = Backoff(first_s=2, longest_s=600)
UNQUEUED_S = 60  # far longer than a note's file waits for the row that names it

RECORD = {
    FilingStatus.GONE: withdrawal.record_gone,
    FilingStatus.RIGHTLY_FILED: withdrawal.record_rightly_filed,
    FilingStatus.MISFILED: withdrawal.record_misfiled,
}

Answer = TypeVar("Answer")

log = structlog.get_logger()


class RetrySchedule:
    """A back-off for each key. It is not stored: after a restart, every key is due."""

    def __init__(self, backoff: Backoff) -> None:
        self._backoff = backoff
        self._tries: dict[object, tuple[int, float]] = {}

    def is_due(self, key: object) -> bool:
        return time.monotonic() >= self._tries.get(key, (0, 0.0))[1]

    def put_off(self, key: object) -> None:
        count = self._tries.get(key, (0, 0.0))[0] + 1
        self._tries[key] = count, time.monotonic() + self._backoff.after(count)

    def keep_only(self, keys: set[object]) -> None:
        self._tries = {key: tries for key, tries in self._tries.items() if key in keys}


class Withdrawer:
    """Any number of processes may run one. `on_queued` is called when a note is ready to be sent."""

    def __init__(self, config: Callable[[], Config], store: Store, on_queued: Callable[[], None]) -> None:
        self._config, self._store, self._on_queued = config, store, on_queued
        self._results, self._archives = RetrySchedule(ASK_AGAIN), RetrySchedule(ASK_UNAVAILABLE_AGAIN)

    def step(self) -> float:
        config = self._config()
        peers = [name for name, peer in config.peers.items() if peer.withdraw and peer.can_receive]
        hl7_peers = [name for name, peer in config.peers.items() if peer.hl7]
        self._remove_finished_notes(peers + hl7_peers)
        for name in hl7_peers:
            if not config.node.silent and settle_replaced(self._store, name):
                self._on_queued()
        active = [name for name in peers if not config.peers[name].paused and not config.node.silent]
        if not active:
            return STEP_S
        self._store.spool.check_mounted()
        with self._store.reading() as connection:
            results = [each for name in active for each in withdrawal.unsettled_at(connection, name)]
        self._results.keep_only(set(map(_progress, results)))
        self._archives.keep_only({each.peer for each in results})
        for result in results:
            is_unsent = any({each["state"], each["note_state"]} & set(UNSENT) for each in result.objects)
            if self._config() is config and not is_unsent and self._results.is_due(_progress(result)):
                self._results.put_off(_progress(result))
                with surviving("withdrawal"):
                    self._settle(config, result)
        return STEP_S

    def _settle(self, config: Config, result: SentResult) -> None:
        """The peer is asked first: a note about objects that are gone could bring back their patient."""
        with self._store.reading() as connection:
            query = FilingQuery.about(connection, result)
        if record := RECORD.get(self._ask(config, result.peer, query.ask) or FilingStatus.INCONCLUSIVE):
            with self._store.engine.begin() as connection:
                record(connection, result)
        elif not result.possibly_misfiled and result.without_note:
            filed_as = self._own_identity(query) or self._ask(config, result.peer, query.identity_at)
            if filed_as:
                self._queue_note(query, filed_as)

    def _ask(self, config: Config, peer: str, ask: Callable[[Archive], Answer]) -> Answer | None:
        if not self._archives.is_due(peer):
            return None
        try:
            return ask(archive_for(config, peer))
        except (ArchiveError, ConfigError) as error:
            if isinstance(error, ArchiveUnavailable | ConfigError):
                self._archives.put_off(peer)
            log.info("cannot ask where a result is filed", peer=peer, reason=str(error))
            return None

    def _own_identity(self, query: FilingQuery) -> Dataset | None:
        """From the job's own result files, or from those of a later job for the same patient and study."""
        for job in (query.result.job, *[query.later_job] * query.is_filed_alike):
            with suppress(Unreadable):
                if job["folder"]:
                    capture = result_file(self._store.spool.attempts / job["folder"], "sc")
                    return read_file(capture, header_only=True)
        return None

    def _queue_note(self, query: FilingQuery, filed_as: Dataset) -> None:
        # Imported late, since highdicom is large and most nodes never write a note in this process.
        from kubnode.dicom.write.rejection import (
            PATIENT_SAFETY,
            QUALITY,
            RejectedInstance,
            encode_rejection_note,
        )

        result, classes = query.result, {str(kind): uid for kind, uid in RESULT_CLASSES.items()}
        rejected = [
            RejectedInstance(classes[kind_of(each["kind"])], series, each["sop_instance_uid"])
            for each in result.without_note
            if (series := series_uid_of(each["result_key"], each["kind"], each["sop_instance_uid"]))
        ]
        if len(rejected) < len(result.without_note):
            return
        key = uuid4().hex
        title = QUALITY if are_filed_alike(result.job, query.later_job) else PATIENT_SAFETY
        note = encode_rejection_note(filed_as, rejected, title, key)
        make_private_folder(self._store.spool.notes)
        file = result_file(self._store.spool.notes, note.SOPInstanceUID)
        note.save_as(file, enforce_file_format=True)
        make_durable(file)
        with self._store.engine.begin() as connection:
            is_queued = withdrawal.queue_note(connection, result.without_note, key, note.SOPInstanceUID)
        if is_queued:
            log.info("rejection note queued", job=result.job["id"], peer=result.peer, objects=len(rejected))
            self._on_queued()
        else:
            remove(file)

    def _remove_finished_notes(self, peers: list[str]) -> None:
        """A note names a patient, so its file is kept only while it waits."""
        if not (files := list(self._store.spool.notes.glob("*.dcm"))):
            return
        with self._store.engine.begin() as connection:
            withdrawal.cancel_needless_notes(connection, peers)
            uids = deliveries.c.sop_instance_uid
            stems = [file.stem for file in files]
            states = dict(connection.execute(select(uids, deliveries.c.state).where(uids.in_(stems))).all())
        for file in files:
            with suppress(FileNotFoundError):
                is_new = file.stem not in states and file.stat().st_mtime > time.time() - UNQUEUED_S
                if not is_new and states.get(file.stem) not in UNSENT:
                    remove(file)


def _progress(result: SentResult) -> object:
    """When this changes, the result is due at once."""
    return result.possibly_misfiled, *((each["id"], each["note_id"]) for each in result.objects)
