"""An image has been received: make it durable, and make it a job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, insert

from kubnode.config import Routes
from kubnode.jobs import audit
from kubnode.jobs.leases import JOBS
from kubnode.jobs.store import Store
from kubnode.jobs.tables import JobState, Now, instances, job_instances


@dataclass(frozen=True)
class Instance:
    peer: str | None
    calling_ae: str
    address: str
    sop_class_uid: str
    sop_instance_uid: str | None = None
    series_uid: str | None = None
    study_uid: str | None = None

    @property
    def uid_digest(self) -> str | None:
        return self.sop_instance_uid and audit.digest(self.sop_instance_uid)


@dataclass(frozen=True)
class Subject:
    """What people find a job by. A damaged header may give none of it."""

    modality: str | None = None
    patient_id: str | None = None
    patient_name: str | None = None
    accession_number: str | None = None
    filing: str | None = None  # a digest of the patient's identity and the study's


@dataclass(frozen=True)
class Terms:
    """How a job is to be treated. Fixed on arrival, so new settings send nothing old."""

    priority: int = 0
    silent: bool = False
    skip: str | None = None  # why it is not to be analysed at all


def queue_radiograph(
    store: Store, file: Path, instance: Instance, subject: Subject, routes: Routes, terms: Terms | None = None
) -> int:
    """Returns the job's number, once the file and its rows would survive a power cut."""
    with keeping(store, file) as (connection, kept):
        images = {
            add_instance(connection, kept, instance): audit.party(instance.calling_ae, instance.address)
        }
        values = job_values(instance, subject, routes, terms or Terms())
        return add_job(connection, images, **values, lineage=instance.uid_digest)


@contextmanager
def keeping(store: Store, file: Path) -> Iterator[tuple[Connection, Path]]:
    """The transaction that names an image, and the image's lasting place."""
    kept = store.spool.take_in(file)
    may_be_named = False
    try:
        with store.engine.begin() as connection:
            yield connection, kept
            # A commit whose answer is lost may still have happened. If it has not, the sweep takes the file.
            may_be_named = True
    finally:
        if not may_be_named:
            kept.unlink(missing_ok=True)


def add_instance(connection: Connection, file: Path, instance: Instance, **values: object) -> int:
    row = {"file": file.name, "size_bytes": file.stat().st_size, "uid_digest": instance.uid_digest}
    added = connection.execute(insert(instances).returning(instances.c.id), row | vars(instance) | values)
    return int(added.scalar_one())


def job_values(instance: Instance, subject: Subject, routes: Routes, terms: Terms) -> dict[str, Any]:
    origin = {"peer": instance.peer, "study_uid": instance.study_uid, "routes": routes}
    return origin | asdict(subject) | asdict(terms)


def add_job(connection: Connection, images: dict[int, str], *, skip: str | None, **values: Any) -> int:
    """`images` gives the caller of each instance. With a reason to `skip`, the job ends at once."""
    job_id = JOBS.add(connection, **values)
    connection.execute(insert(job_instances), [{"job_id": job_id, "instance_id": each} for each in images])
    for caller, count in Counter(images.values()).items():
        detail = "1 image" if count == 1 else f"{count} images"
        audit.record(connection, "received", caller, peer=values["peer"], job_id=job_id, detail=detail)
    if skip:
        skip_jobs(connection, [job_id], skip)
    return job_id


def skip_jobs(connection: Connection, ids: Sequence[int], reason: str, **values: object) -> None:
    """Only those that no worker has taken."""
    waiting = (JOBS.table.c.id.in_(ids), JOBS.table.c.state == JobState.QUEUED)
    values |= {"state": JobState.SKIPPED, "outcome": JobState.SKIPPED, "finished_at": Now()}
    JOBS.change(connection, *waiting, reason=reason, **values)
