"""Removes finished work: its files, and every detail of the patient. States, times and digests stay."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Column, ColumnElement, Connection, delete, exists, func, select, update

from kubnode.store import backfill_retention, case_retention
from kubnode.store.audit import digest
from kubnode.store.batches import batch_prefixes
from kubnode.store.database import Store, upsert
from kubnode.store.spool import remove
from kubnode.store.tables import (
    REJECTION_NOTE,
    UNFINISHED,
    UNSENT,
    DeliveryState,
    JobState,
    Now,
    deliveries,
    events,
    instances,
    job_instances,
    jobs,
    open_associations,
    prior_searches,
    secrets,
    studies,
)

DAY_S = 86_400
BATCH = 50  # jobs to a transaction, so that receiving never waits long for the lock
BACKFILL_RESERVES = 4  # a backfill fetches only while this many times limits.free_disk_mib is free

JOB_DETAILS = (
    *("patient_id", "patient_name", "accession_number", "study_uid"),
    *("study_date", "study_description", "search_text", "description_text"),
    *("study_time", "issuer", "birth_date", "station"),
    *("summary", "reason", "objection", "review_note", "stacks"),
)
INSTANCE_DETAILS = ("sop_instance_uid", "series_uid", "study_uid")
STUDY_DETAILS = ("key", "request", "study_uid", "patient_id", "accession_number")

LAST_REWRITE = "rewritten_at"
SMALL_MIB = 20  # such a file is rewritten in a moment
WAIT_S_PER_MIB = 30  # between rewrites of a larger one, since nothing else can write meanwhile
IN_MEMORY_MIB = 256  # a larger one is copied through the system's temp folder
READERS_MS = 1000  # the longest wait for readers; no image can be stored meanwhile

ORPHAN_AGE_S = 3600  # far longer than a file waits for the row that names it
STALLED_S = 600  # far longer than an association may be silent


@dataclass(frozen=True)
class Retention:
    days: float
    failed_days: float  # for a job that failed, or whose result a peer refused
    trial_days: float = 0  # the minimum for a silent trial's job, except its source images
    review_days: float = 0  # after its job's purge, for the UIDs of a reviewed case


def purge(store: Store, retention: Retention) -> int:
    """Returns how many jobs were purged. Work that is waiting never is."""

    def finished_for(days: float) -> ColumnElement[bool]:
        since = Now() - days * DAY_S
        sent_since = _has_delivery(deliveries.c.finished_at > since, deliveries.c.kind != REJECTION_NOTE)
        return (jobs.c.finished_at <= since) & ~sent_since

    failed = _has_failure(DeliveryState.REFUSED)
    expired = (
        jobs.c.purged_at.is_(None),
        jobs.c.finished_at <= Now() - min(retention.days, retention.failed_days) * DAY_S,  # for the index
        (failed & finished_for(retention.failed_days)) | (~failed & finished_for(retention.days)),
        ~_has_unfinished_sibling(),
        ~_has_study(studies.c.interrupted, studies.c.deadline_at > Now()),
    )
    under_review = jobs.c.silent & (jobs.c.finished_at > Now() - retention.trial_days * DAY_S)
    backfill_s = max(retention.days, retention.trial_days) * DAY_S
    under_review |= backfill_retention.keeps_job(backfill_s)
    count = 0
    while ids := _purge_some(store, *expired, ~under_review):
        count += len(ids)
    count += _purge_comparisons(store)
    while _remove_some_images(store, *expired, under_review, jobs.c.cleared_at.is_(None)):
        pass
    backfill_retention.purge(store, backfill_s)
    case_retention.purge(store, retention.review_days * DAY_S)
    erase_deleted_rows(store)
    return count


def forget(store: Store, ids: Sequence[int]) -> list[int]:
    """Purge these jobs now, except any that has work waiting. Returns those that were purged."""
    batches = (ids[start : start + BATCH] for start in range(0, len(ids), BATCH))
    purged = [job_id for batch in batches for job_id in _purge_some(store, jobs.c.id.in_(batch))]
    _purge_comparisons(store)
    case_retention.erase(store, purged)
    erase_deleted_rows(store)
    return purged


def forget_reviews(store: Store, ids: Sequence[int]) -> list[int]:
    """Of jobs that were purged earlier. Returns those that had a case left."""
    if erased := case_retention.erase(store, ids):
        with store.engine.begin() as connection:  # so that the file is rewritten
            connection.execute(update(jobs).where(jobs.c.id.in_(erased)).values(purged_at=Now()))
        erase_deleted_rows(store)
    return erased


def make_room(store: Store, wanted_mib: float, *, partial_too: bool = False) -> int:
    """Remove the files of delivered jobs, oldest first, until so much is free. Returns how many jobs.

    Without its files, a partial CT and the rest of it would each get a result.
    """
    awaited = studies.c.deadline_at > Now()
    delivered = (
        jobs.c.cleared_at.is_(None),
        ~jobs.c.silent,
        jobs.c.backfill_id.is_(None),
        ~_has_failure(DeliveryState.REFUSED, DeliveryState.CANCELLED),
        ~_has_unfinished_sibling(),
        ~_has_study(awaited if partial_too else awaited | studies.c.interrupted),
    )
    count = 0
    while store.spool.free_mib() < wanted_mib:
        with store.engine.begin() as connection:
            if not (ids := _lock_finished(connection, *delivered, limit=5)):
                break
            # Before the commit, which needs free space itself.
            for file in _release_files(connection, store, ids):
                remove(file)
        count += len(ids)
    return count


def remove_fetched_images(store: Store, wanted_mib: float) -> None:
    """Until so much is free. The archive still holds a backfill's images, and its results stay."""
    fetched = jobs.c.backfill_id.is_not(None), jobs.c.cleared_at.is_(None), ~_has_unfinished_sibling()
    while store.spool.free_mib() < wanted_mib and _remove_some_images(store, *fetched):
        pass


def _has_study(*where: ColumnElement[bool]) -> ColumnElement[bool]:
    return exists().where(studies.c.id == jobs.c.study_id, *where)


def _has_delivery(*where: ColumnElement[bool]) -> ColumnElement[bool]:
    return exists().where(deliveries.c.job_id == jobs.c.id, *where)


def _in_state(*states: DeliveryState) -> ColumnElement[bool]:
    # As an expression it has no index, which leaves the planner only the job's few rows to read.
    return (deliveries.c.state + "").in_(states)


def _has_failure(*states: DeliveryState) -> ColumnElement[bool]:
    undelivered = _has_delivery(_in_state(*states), deliveries.c.replaced_by.is_(None))
    return (jobs.c.state == JobState.FAILED) | undelivered


def _has_unfinished_sibling() -> ColumnElement[bool]:
    sibling = jobs.alias("sibling")
    return exists().where(sibling.c.study_id == jobs.c.study_id, (sibling.c.state + "").in_(UNFINISHED))


def _purge_some(store: Store, *where: ColumnElement[bool]) -> list[int]:
    with store.engine.begin() as connection:
        if not (ids := _lock_finished(connection, *where, limit=BATCH)):
            return []
        files = _release_files(connection, store, ids)
        _erase_details(connection, ids)
    for file in files:
        remove(file)
    return ids


def _purge_comparisons(store: Store) -> int:
    """A comparison is kept no longer than the job that it compares."""
    later = jobs.alias("later")
    is_purged = exists().where(later.c.id == jobs.c.compares, later.c.purged_at.is_not(None))
    count = 0
    while ids := _purge_some(store, jobs.c.purged_at.is_(None), jobs.c.compares > 0, is_purged):
        count += len(ids)
    return count


def _remove_some_images(store: Store, *where: ColumnElement[bool]) -> list[int]:
    with store.engine.begin() as connection:
        if not (ids := _lock_finished(connection, *where, limit=BATCH)):
            return []
        files = _release_images(connection, store, ids)
    for file in files:
        remove(file)
    return ids


def _lock_finished(connection: Connection, *where: ColumnElement[bool], limit: int) -> list[int]:
    """Lock settled jobs, oldest first, and close their CT studies: a later image will start a new one."""
    settled = (
        jobs.c.finished_at.is_not(None),
        ~_has_delivery(_in_state(*UNSENT)),
        ~_has_study(studies.c.due_at.is_not(None)),
    )
    oldest = select(jobs.c.id).where(*settled, *where).order_by(jobs.c.finished_at).limit(limit)
    if not (ids := connection.scalars(oldest.with_for_update(skip_locked=True)).all()):
        return []
    theirs = select(jobs.c.study_id).where(jobs.c.id.in_(ids))
    closing = update(studies).where(studies.c.id.in_(theirs), studies.c.due_at.is_(None))
    closed = connection.scalars(closing.values(dict.fromkeys(STUDY_DETAILS)).returning(studies.c.id)).all()
    connection.execute(delete(open_associations).where(open_associations.c.study_id.in_(closed)))
    # Checked again: on Postgres an image or a resend may have come just before the locks were taken.
    return list(connection.scalars(select(jobs.c.id).where(jobs.c.id.in_(ids), *settled)))


def _release_files(connection: Connection, store: Store, ids: list[int]) -> list[Path]:
    """Clear the jobs' references to their files, and return the files that nothing else needs."""
    chosen = jobs.c.id.in_(ids)
    folders = connection.scalars(select(jobs.c.folder).where(chosen, jobs.c.folder.is_not(None))).all()
    connection.execute(update(jobs).where(chosen).values(folder=None))
    return [store.spool.attempts / name for name in folders] + _release_images(connection, store, ids)


def _release_images(connection: Connection, store: Store, ids: list[int]) -> list[Path]:
    cleared_at = func.coalesce(jobs.c.cleared_at, Now())
    connection.execute(update(jobs).where(jobs.c.id.in_(ids)).values(cleared_at=cleared_at))
    case_retention.note_cleared(connection, ids)
    unused = _used_only_by(ids, jobs.c.cleared_at) & instances.c.file.is_not(None)
    files = connection.scalars(select(instances.c.file).where(unused)).all()
    connection.execute(update(instances).where(unused).values(file=None, description=None))
    return [store.spool.images / name for name in files]


def _erase_details(connection: Connection, ids: list[int]) -> None:
    case_retention.outlive_jobs(connection, ids)
    details = dict.fromkeys(JOB_DETAILS)
    connection.execute(update(jobs).where(jobs.c.id.in_(ids)).values(purged_at=Now(), **details))
    backfill_retention.erase_studies_of(connection, ids)
    # A peer's own words about a refusal may name the patient.
    for table in (deliveries, events, prior_searches):
        connection.execute(update(table).where(table.c.job_id.in_(ids)).values(reason=None))
    unused = _used_only_by(ids, jobs.c.purged_at)
    slices = unused & instances.c.study_id.is_not(None) & instances.c.sop_instance_uid.is_not(None)
    for uid in connection.scalars(select(instances.c.series_uid).where(slices).distinct()).all():
        series = update(instances).where(slices, instances.c.series_uid.is_not_distinct_from(uid))
        connection.execute(series.values(description=digest(uid or "")))  # by which a resend is known
    connection.execute(update(instances).where(unused).values(dict.fromkeys(INSTANCE_DETAILS)))


def _used_only_by(ids: list[int], released_at: ColumnElement[float]) -> ColumnElement[bool]:
    """The images of these jobs that no other job needs. A slice that was sent twice may be in no job."""
    theirs = select(job_instances.c.instance_id).where(job_instances.c.job_id.in_(ids))
    any_image = instances.alias("any_image")
    in_their_studies = select(any_image.c.id).where(
        any_image.c.study_id.in_(select(jobs.c.study_id).where(jobs.c.id.in_(ids)))
    )
    # Not a join, which SQLite would start from all the jobs that are kept.
    released = select(released_at).where(jobs.c.id == job_instances.c.job_id).correlate(job_instances)
    needed = exists().where(
        job_instances.c.instance_id == instances.c.id, released.scalar_subquery().is_(None)
    )
    return instances.c.id.in_(theirs.union(in_their_studies)) & ~needed


def erase_deleted_rows(store: Store) -> None:
    """Remove the copies of purged rows that SQLite keeps in its file and its write-ahead log."""
    if store.engine.dialect.name != "sqlite":
        return
    with store.engine.connect().execution_options(begin=None) as connection:
        try:
            _vacuum_if_due(connection, store.spool.free_mib())
        finally:
            _truncate_wal(connection)


def _truncate_wal(connection: Connection) -> None:
    """The WAL holds the old rows. A long read, such as a backup, postpones this to the next purge."""
    usual_ms = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    try:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={READERS_MS}")
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={usual_ms}")


def _vacuum_if_due(connection: Connection, free_mib: float) -> None:
    """secure_delete zeroes a row, but not the copies left where it lay before its page was split."""
    last = float(connection.scalar(select(secrets.c.value).where(secrets.c.name == LAST_REWRITE)) or 0)
    any_purged = exists().where(jobs.c.purged_at >= last) | backfill_retention.has_purged_since(last)
    now, purged_since = connection.execute(select(Now(), any_purged)).one()
    size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    mib = connection.exec_driver_sql(size).scalar_one() / 2**20
    if not purged_since or now < last + (mib - SMALL_MIB) * WAIT_S_PER_MIB or free_mib < 3 * mib:
        return
    try:
        connection.exec_driver_sql(f"PRAGMA temp_store={'MEMORY' if mib <= IN_MEMORY_MIB else 'FILE'}")
        connection.exec_driver_sql("VACUUM")
    finally:
        connection.exec_driver_sql("PRAGMA temp_store=MEMORY")
    done = upsert(connection, secrets).values(name=LAST_REWRITE, value=str(now))
    connection.execute(done.on_conflict_do_update(index_elements=["name"], set_={"value": str(now)}))


def sweep(store: Store) -> int:
    """Delete old spool files and folders that no row refers to. Returns how many."""
    orphans = _older(store.spool.incoming, STALLED_S)
    orphans += _orphans(store, store.spool.images, instances.c.file)
    orphans += _orphans(store, store.spool.attempts, jobs.c.folder)
    for path in orphans:
        remove(path)
    return len(orphans)


def _orphans(store: Store, folder: Path, names: Column[str]) -> list[Path]:
    old = _older(folder, ORPHAN_AGE_S)
    unindexed = batch_prefixes(store.spool)  # before the rows are read, since a batch ends after its commit
    with store.reading() as connection:
        named = set(connection.scalars(select(names).where(names.is_not(None))))
    return [path for path in old if path.name not in named and not path.name.startswith(unindexed)]


def _older(folder: Path, age_s: float) -> list[Path]:
    old = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - age_s:
                old.append(path)
    return old
