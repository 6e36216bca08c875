"""Retention for backfills. A backfill's results are kept while it runs, and for a time after it stops."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, delete, exists, func, select, update

from kubnode.store.database import Store
from kubnode.store.tables import BackfillState, Now, StudyState, backfill_studies, backfills, jobs

UNSTARTED_S = 86_400  # a backfill that was counted but not started is deleted after this long

_DETAILS = ("study_uid", "study_date", "study_description", "accession_number", "reason")
_SOURCE = func.coalesce(backfill_studies.c.same_as, backfill_studies.c.id)
_CAN_BE_PURGED = backfill_studies.c.purged_at.is_(None) & backfill_studies.c.state.in_(
    (StudyState.ANALYSED, StudyState.SKIPPED, StudyState.FAILED)
)


def keeps_job(keep_s: float) -> ColumnElement[bool]:
    """Two backfills may share a job."""
    kept = select(_SOURCE).join(backfills).where(~_has_stopped_for(keep_s))
    return jobs.c.backfill_study_id.is_not(None) & jobs.c.backfill_study_id.in_(kept)


def purge(store: Store, keep_s: float) -> None:
    """A study that a paused backfill has yet to fetch is work that waits, and stays."""
    unstarted = select(backfills.c.id).where(
        backfills.c.state == BackfillState.COUNTED, _has_stopped_for(UNSTARTED_S)
    )
    expired = select(backfills.c.id).where(
        backfills.c.state != BackfillState.COUNTED, _has_stopped_for(keep_s)
    )
    with store.engine.begin() as connection:
        if ids := connection.scalars(unstarted.with_for_update()).all():
            connection.execute(delete(backfill_studies).where(backfill_studies.c.backfill_id.in_(ids)))
            connection.execute(delete(backfills).where(backfills.c.id.in_(ids)))
        _erase(connection, backfill_studies.c.backfill_id.in_(expired))


def erase_studies_of(connection: Connection, job_ids: Sequence[int]) -> None:
    """So that deleting a patient's jobs leaves nothing in a backfill's list."""
    theirs = select(jobs.c.backfill_study_id).where(jobs.c.id.in_(job_ids), jobs.c.backfill_id.is_not(None))
    if ids := connection.scalars(theirs).all():
        _erase(connection, backfill_studies.c.id.in_(ids) | backfill_studies.c.same_as.in_(ids))


def has_purged_since(at: float) -> ColumnElement[bool]:
    return exists().where(backfill_studies.c.purged_at >= at)


def _has_stopped_for(seconds: float) -> ColumnElement[bool]:
    return backfills.c.stopped_at.is_not(None) & (backfills.c.stopped_at <= Now() - seconds)


def _erase(connection: Connection, which: ColumnElement[bool]) -> None:
    chosen = update(backfill_studies).where(which, _CAN_BE_PURGED)
    connection.execute(chosen.values(purged_at=Now(), **dict.fromkeys(_DETAILS)))
