"""A case's images are fetched again for a reader. They join no job, so they get no result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, delete, exists, select

from kubnode.queue.backfills import UNFETCHED, StudyQueue
from kubnode.queue.leases import Lease
from kubnode.store.case_retention import source_of
from kubnode.store.database import Store
from kubnode.store.spool import remove
from kubnode.store.tables import Now, StudyState, case_fetches, cases, instances, jobs

KEPT_S = 3600  # after they were last asked for; they must not outlast their patient's details for long

FETCHES = StudyQueue(
    case_fetches,
    case_fetches.c.id,
    StudyState.WAITING,
    StudyState.FETCHING,
    (case_fetches.c.due_at, case_fetches.c.id),
)


def claim_fetch(store: Store) -> Lease | None:
    with store.reading() as connection:
        if connection.scalar(FETCHES.any_due()) is None:
            return None
    with store.engine.begin() as connection:
        return FETCHES.claim(connection)


def case_source(connection: Connection, job_id: int) -> Mapping[str, Any] | None:
    """None once retention has removed its UIDs."""
    job = connection.execute(select(jobs).where(jobs.c.id == job_id)).mappings().one()
    if job["purged_at"] is None:
        return source_of(job)
    source: Mapping[str, Any] | None = connection.scalar(select(cases.c.source).filter_by(job_id=job_id))
    return source


def fetched_files(connection: Connection, fetch_id: int, source: Mapping[str, Any]) -> list[str]:
    """Those that the model saw, or none if one is missing. The series may have more."""
    held = select(instances.c.sop_instance_uid, instances.c.file).where(instances.c.fetch_id == fetch_id)
    files = dict(connection.execute(held).all())
    return [files[uid] for uid in source["image_uids"]] if files.keys() >= set(source["image_uids"]) else []


def tidy_fetches(store: Store, keep_s: float = KEPT_S) -> None:
    """Take back lost leases, and remove the images that nobody has asked for of late."""
    columns = case_fetches.c
    lost = exists().where(columns.state == StudyState.FETCHING, columns.lease_until < Now())
    is_recent = (columns.state == StudyState.ANALYSED) & (columns.due_at > Now() - keep_s)
    in_use = exists().where(
        columns.id == instances.c.fetch_id, (columns.state + "").in_(UNFETCHED) | is_recent
    )
    unused = instances.c.fetch_id > 0, ~in_use
    with store.reading() as connection:
        if not connection.scalar(select(lost | exists().where(*unused))):
            return
    with store.engine.begin() as connection:
        FETCHES.expire(connection, due_at=Now())
        files = connection.scalars(delete(instances).where(*unused).returning(instances.c.file)).all()
    for name in files:
        remove(store.spool.images / name)
