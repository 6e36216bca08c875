"""Forgets finished work: its files, and every detail of the patient. States, times and keys stay."""

from __future__ import annotations

import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Column, ColumnElement, Connection, Select, exists, or_, select, update

from kubnode.jobs.spool import remove
from kubnode.jobs.store import Store
from kubnode.jobs.tables import (
    UNSENT,
    DeliveryState,
    JobState,
    Now,
    deliveries,
    events,
    instances,
    job_instances,
    jobs,
)

DAY_S = 86_400
BATCH = 200  # jobs to a transaction, so that receiving never waits long for the lock
ORPHAN_AGE_S = 3600  # far longer than a file waits for the row that names it

JOB_DETAILS = ("patient_id", "patient_name", "accession_number", "study_uid", "summary", "reason", "folder")
INSTANCE_DETAILS = ("sop_instance_uid", "series_uid", "study_uid", "file")


@dataclass(frozen=True)
class Retention:
    days: float
    failed_days: float  # for a job that failed, or whose result a peer refused


def purge(store: Store, retention: Retention) -> int:
    """Returns how many jobs were purged. Work that is waiting never is."""
    count = 0
    while True:
        with store.engine.begin() as connection:
            ids = list(connection.scalars(_expired(retention).limit(BATCH)))
            files = _forget(connection, store, ids) if ids else []
        if not ids:
            break
        for file in files:
            remove(file)
        count += len(ids)
    _checkpoint(store)
    return count


def forget(store: Store, ids: list[int]) -> list[int]:
    """Purge these jobs now, but for any that has work waiting. Returns those that were purged."""
    waiting = exists().where(deliveries.c.job_id == jobs.c.id, deliveries.c.state.in_(UNSENT))
    settled = select(jobs.c.id).where(jobs.c.id.in_(ids), jobs.c.finished_at.is_not(None), ~waiting)
    with store.engine.begin() as connection:
        ids = list(connection.scalars(settled))
        files = _forget(connection, store, ids)
    for file in files:
        remove(file)
    _checkpoint(store)
    return ids


def _checkpoint(store: Store) -> None:
    if store.engine.dialect.name == "sqlite":
        # The journal still holds the rows as they were. A checkpoint cannot run in a transaction.
        with closing(store.engine.raw_connection()) as raw:
            raw.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")


def sweep(store: Store) -> int:
    """Remove what a killed process left in the spool with no row to name it. Returns how many."""
    orphans = _orphans(store, store.spool.images, instances.c.file)
    orphans += _orphans(store, store.spool.attempts, jobs.c.folder)
    for path in orphans:
        remove(path)
    return len(orphans)


def _expired(retention: Retention) -> Select[int]:
    def has_delivery(condition: ColumnElement[bool]) -> ColumnElement[bool]:
        return exists().where(deliveries.c.job_id == jobs.c.id, condition)

    def quiet_for(days: float) -> ColumnElement[bool]:
        since = Now() - days * DAY_S
        return (jobs.c.finished_at <= since) & ~has_delivery(deliveries.c.finished_at > since)

    troubled = (jobs.c.state == JobState.FAILED) | has_delivery(deliveries.c.state == DeliveryState.REFUSED)
    return select(jobs.c.id).where(
        jobs.c.purged_at.is_(None),
        ~has_delivery(deliveries.c.state.in_(UNSENT)),
        or_(troubled & quiet_for(retention.failed_days), ~troubled & quiet_for(retention.days)),
    )


def _forget(connection: Connection, store: Store, ids: list[int]) -> list[Path]:
    """Blank the rows, and return the files that they named."""
    chosen = jobs.c.id.in_(ids)
    folders = connection.scalars(select(jobs.c.folder).where(chosen, jobs.c.folder.is_not(None))).all()
    connection.execute(update(jobs).where(chosen).values(purged_at=Now(), **dict.fromkeys(JOB_DETAILS)))
    for table in (deliveries, events):  # a peer's own words about a refusal may name the patient
        connection.execute(update(table).where(table.c.job_id.in_(ids)).values(reason=None))

    theirs = select(job_instances.c.instance_id).where(job_instances.c.job_id.in_(ids))
    users = (
        select(jobs.c.id).join_from(jobs, job_instances).where(job_instances.c.instance_id == instances.c.id)
    )
    unused = instances.c.id.in_(theirs) & ~users.where(jobs.c.purged_at.is_(None)).exists()
    files = connection.scalars(select(instances.c.file).where(unused, instances.c.file.is_not(None))).all()
    connection.execute(update(instances).where(unused).values(dict.fromkeys(INSTANCE_DETAILS)))
    return [store.spool.attempts / name for name in folders] + [store.spool.images / name for name in files]


def _orphans(store: Store, folder: Path, names: Column[str]) -> list[Path]:
    old = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - ORPHAN_AGE_S:
                old.append(path)
    with store.engine.begin() as connection:
        named = set(connection.scalars(select(names).where(names.is_not(None))))
    return [path for path in old if path.name not in named]
