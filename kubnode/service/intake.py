"""What becomes of an image that has been received: a film is a job at once, and a CT joins its study."""

from __future__ import annotations

import errno
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import structlog
from pydicom import Dataset
from pydicom.uid import UID
from sqlalchemy.exc import SQLAlchemyError

from kubnode.config import Config
from kubnode.imaging import tags
from kubnode.imaging.ct.slices import describe as describe_ct
from kubnode.imaging.errors import Unreadable
from kubnode.imaging.files import read_file
from kubnode.imaging.syntaxes import CT_CLASSES
from kubnode.jobs.arrivals import Instance, queue_radiograph
from kubnode.jobs.spool import Spool
from kubnode.jobs.store import Store, describe
from kubnode.jobs.studies import Patience, Slice, gather
from kubnode.network.desk import Arrival, Caller, Ending, Rejection, Visit
from kubnode.results.origin import is_own_result
from kubnode.service.ledger import Ledger
from kubnode.service.loop import surviving
from kubnode.service.triage import printable, subject_of, terms_for

log = structlog.get_logger()


@dataclass(frozen=True)
class Intake:
    """The receiver's desk."""

    config: Callable[[], Config]
    store: Store
    ledger: Ledger
    process: str
    on_queued: Callable[[], None]
    _carrying_ct: set[str] = field(default_factory=set)

    def opened(self, visit: Visit) -> None:
        self.ledger.heard(visit.caller)

    def check_room(self) -> None:
        if fault := lack_of_room(self.store.spool, self.config()):
            raise OSError(errno.ENOSPC, fault)

    def new_path(self) -> Path:
        return self.store.spool.new_image()

    def keep(self, arrival: Arrival) -> None:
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

    def dropped(self, visit: Visit, sop_class_uid: str) -> None:
        self.ledger.dropped(visit.caller, UID(sop_class_uid).name)

    def closed(self, visit: Visit, ending: Ending) -> None:
        carried_ct = visit.id in self._carrying_ct
        self._carrying_ct.discard(visit.id)
        self.ledger.ended(visit, ending, carried_ct=carried_ct)
        if ending is Ending.REFUSED or (carried_ct and ending is Ending.ABORTED):
            # Now, or the note could land after the sender's next try and make that wait as well.
            with surviving("intake"):
                self.ledger.write(Patience(self.config().node.quiet_s))

    def rejected(self, rejection: Rejection) -> None:
        self.ledger.rejected(rejection)

    def _keep(self, arrival: Arrival, header: Dataset) -> None:
        config, caller = self.config(), arrival.caller
        _check_still_a_peer(config, caller)
        instance = _instance(arrival, header)
        # Without its UIDs a slice can join no study. As a job of its own it fails, and says why.
        is_ct = arrival.sop_class_uid in CT_CLASSES
        terms = terms_for(header, config.node, date.today(), is_ct=is_ct)
        order = subject_of(header), config.routes(caller.peer), terms
        if is_ct and instance.study_uid and tags.text(header, "SOPInstanceUID"):
            is_first = arrival.visit.id not in self._carrying_ct
            self._carrying_ct.add(arrival.visit.id)
            image = Slice(
                arrival.file, instance, describe_ct(header).to_json(), arrival.visit.id, self.process
            )
            study_id = gather(self.store, image, *order, Patience(config.node.quiet_s))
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


def _instance(arrival: Arrival, header: Dataset) -> Instance:
    return Instance(
        peer=arrival.caller.peer,
        calling_ae=arrival.caller.ae_title,
        address=arrival.caller.address,
        sop_class_uid=arrival.sop_class_uid,
        sop_instance_uid=printable(tags.text(header, "SOPInstanceUID") or arrival.sop_instance_uid),
        series_uid=printable(tags.text(header, "SeriesInstanceUID")),
        study_uid=printable(tags.text(header, "StudyInstanceUID")),
    )
