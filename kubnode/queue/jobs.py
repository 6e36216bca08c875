"""A job is added once its image is on disk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, insert, select

from kubnode.config import Routes
from kubnode.queue.leases import JOBS
from kubnode.queue.replacement import own_lineage
from kubnode.store import audit
from kubnode.store.commits import Write
from kubnode.store.database import Store
from kubnode.store.search_text import search_text
from kubnode.store.tables import JobState, Now, instances, job_instances, jobs

Row = dict[str, Any]

_ADD_INSTANCE = insert(instances).returning(instances.c.id)


@dataclass(frozen=True)
class InstanceRecord:
    peer: str | None
    calling_ae: str
    address: str
    sop_class_uid: str
    sop_instance_uid: str | None = None
    series_uid: str | None = None
    study_uid: str | None = None
    retrieval_id: int | None = None

    @property
    def uid_digest(self) -> str | None:
        return self.sop_instance_uid and audit.digest(self.sop_instance_uid)


@dataclass(frozen=True)
class PatientStudy:
    """What people find a job by. A damaged header may give none of it."""

    modality: str | None = None
    patient_id: str | None = None
    patient_name: str | None = None
    accession_number: str | None = None
    filing: str | None = None  # a digest of the patient's identity and the study's
    study_date: str | None = None  # as 2027-01-31
    study_description: str | None = None
    study_time: str | None = None
    issuer: str | None = None
    birth_date: str | None = None
    station: str | None = None


@dataclass(frozen=True)
class JobOptions:
    """How a job is to be treated. Fixed on arrival, so that new settings do not affect old jobs."""

    priority: int = 0
    silent: bool = False
    skip: str | None = None  # why it is not to be analysed at all
    backfill_id: int | None = None
    backfill_study_id: int | None = None


def queue_radiograph(
    store: Store,
    file: Path,
    instance: InstanceRecord,
    subject: PatientStudy,
    routes: Routes,
    options: JobOptions | None = None,
) -> int:
    """Returns the job's number, once the file and its rows would survive a power cut."""
    values = job_values(instance, subject, routes, options or JobOptions())

    def add_rows(connection: Connection, row: Row) -> int:
        images = {add_instance(connection, row): audit.party(instance.calling_ae, instance.address)}
        return add_job(
            connection,
            images,
            **values,
            lineage=own_lineage(values, instance.uid_digest) or instance.uid_digest,
        )

    return store_instance(store, file, instance, add_rows)


def store_instance(
    store: Store, file: Path, instance: InstanceRecord, add_rows: Callable[[Connection, Row], int]
) -> int:
    """Move the file into the spool and sync it, then commit the rows that name it.

    `add_rows` is given the image's own row. It may be called in another thread, and again after a rollback.
    """
    row = instance_row(file, instance)
    kept, write = store.spool.take_in(file), Write(lambda connection: add_rows(connection, row))
    try:
        return store.commits.run(write)
    finally:
        # If it may be, the sweep takes a file that no row names. One that was there is a batch's.
        if not write.may_be_committed and kept != file:
            kept.unlink(missing_ok=True)


def instance_row(file: Path, instance: InstanceRecord) -> Row:
    size_bytes = file.stat().st_size
    return vars(instance) | {"file": file.name, "size_bytes": size_bytes, "uid_digest": instance.uid_digest}


def add_instance(connection: Connection, row: Row) -> int:
    return int(connection.execute(_ADD_INSTANCE, row).scalar_one())


def job_values(
    instance: InstanceRecord, subject: PatientStudy, routes: Routes, options: JobOptions
) -> dict[str, Any]:
    origin = {"peer": instance.peer, "study_uid": instance.study_uid, "routes": routes}
    return origin | vars(subject) | vars(options)


def add_job(connection: Connection, images: dict[int, str], *, skip: str | None, **values: Any) -> int:
    """`images` gives the caller of each instance. With a reason to `skip`, the job is not analysed.

    It ends at once, unless it may be a correction: a worker then reads its pixels, to compare them.
    """
    is_compared = skip is not None and _may_correct(connection, values)
    values["search_text"] = search_text(*map(values.get, ("patient_name", "patient_id", "accession_number")))
    values["description_text"] = search_text(values.get("study_description"))
    job_id = JOBS.add(connection, **values, skip_reason=skip if is_compared else None)
    give_images(connection, job_id, images)
    for caller, count in Counter(images.values()).items():
        detail = "1 image" if count == 1 else f"{count} images"
        audit.record(connection, "received", caller, peer=values["peer"], job_id=job_id, detail=detail)
    if skip and not is_compared:
        skip_jobs(connection, [job_id], skip)
    return job_id


def give_images(connection: Connection, job_id: int, images: Iterable[int]) -> None:
    connection.execute(insert(job_instances), [{"job_id": job_id, "instance_id": each} for each in images])


def _may_correct(connection: Connection, job: Row) -> bool:
    if job.get("backfill_id"):
        return False
    if job.get("study_id") is not None and job.get("related") is None:
        return False  # a CT series that the node would not choose has no result to correct
    could_be = jobs.c.filing.is_distinct_from(job["filing"]) | (jobs.c.lineage == job["lineage"])
    return connection.scalar(select(jobs.c.id).where(could_be).limit(1)) is not None


def skip_jobs(connection: Connection, ids: Sequence[int], reason: str, **values: object) -> None:
    """Only those that no worker has taken."""
    waiting = (JOBS.table.c.id.in_(ids), JOBS.table.c.state == JobState.QUEUED)
    values |= {"state": JobState.SKIPPED, "outcome": JobState.SKIPPED, "finished_at": Now()}
    JOBS.change(connection, *waiting, reason=reason, **values)
