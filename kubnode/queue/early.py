"""A worker analyses a CT study early, while it still collects images, and may then end its quiet time."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, exists, func, select, update

from kubnode.queue.studies import IS_BEING_SENT, StudyTimeouts
from kubnode.store.database import Store
from kubnode.store.tables import JobState, Now, instances, jobs, studies

HOLD_S = 3.0  # if the worker dies or is busy, others leave the study and its jobs alone this long
MAX_STUDIES = 4  # of one worker
REMEMBERED_STUDIES = 20  # of a peer, to know whether it sends an acquisition in parts


@dataclass(frozen=True)
class HeldStudy:
    id: int
    due_at: float | None  # None once it has its jobs
    request: dict[str, Any]
    being_sent: bool
    still_s: float  # since its last image


def hold_studies(store: Store, worker: str) -> list[HeldStudy]:
    """The latest live studies that no other worker holds, oldest first. They are then this worker's."""
    collecting = select(studies.c.id).where(studies.c.due_at.is_not(None)).correlate(None)
    with_a_job_due = select(jobs.c.study_id).where(jobs.c.state == JobState.QUEUED, jobs.c.due_at <= Now())
    with store.reading() as connection:
        rows = connection.execute(
            select(studies, IS_BEING_SENT.label("being_sent"), Now().label("now"))
            .where(studies.c.id.in_(collecting.union(with_a_job_due)), ~_is_anothers(worker))
            .where(studies.c.backfill_study_id.is_(None), studies.c.key.is_not(None))
            .where(studies.c.due_at.is_not(None) | (studies.c.worker == worker))
            .order_by(studies.c.last_image_at.desc())
            .limit(MAX_STUDIES)
        ).all()
    return [
        HeldStudy(row.id, row.due_at, row.request, bool(row.being_sent), row.now - row.last_image_at)
        for row in sorted(rows, key=lambda row: row.id)
        if not row.request["skip"]
        and (
            (row.worker == worker and row.worker_until > row.now + HOLD_S / 2) or hold(store, worker, row.id)
        )
    ]


def hold(store: Store, worker: str, study_id: int) -> bool:
    free = update(studies).where(studies.c.id == study_id, ~_is_anothers(worker))
    with store.engine.begin() as connection:
        return bool(connection.execute(free.values(worker=worker, worker_until=Now() + HOLD_S)).rowcount)


def is_free_for(worker: str) -> ColumnElement[bool]:
    """For claiming a job. The worker that holds its study may have its result already."""
    return ~exists().where(studies.c.id == jobs.c.study_id, _is_anothers(worker)).correlate(jobs)


def images_after(store: Store, study_id: int, last_id: int = 0, limit: int | None = None) -> dict[int, Path]:
    """In order of arrival."""
    later = select(instances.c.id, instances.c.file).where(
        instances.c.study_id == study_id, instances.c.id > last_id, instances.c.file.is_not(None)
    )
    with store.reading() as connection:
        rows = connection.execute(later.order_by(instances.c.id).limit(limit))
        return {row.id: store.spool.images / row.file for row in rows}


def end_quiet_time(store: Store, study: HeldStudy, timeouts: StudyTimeouts) -> bool:
    """Unless anything has happened to the study since it was read, or its peer is known to send in parts."""
    recent = (
        select(studies.c.in_parts)
        .where(studies.c.peer.is_not_distinct_from(study.request["peer"]))
        .where(studies.c.backfill_study_id.is_(None))
        .order_by(studies.c.id.desc())
        .limit(REMEMBERED_STUDIES)
    )
    sooner = studies.c.due_at - timeouts.quiet_s + timeouts.settle_s
    undisturbed = update(studies).where(
        studies.c.id == study.id,
        studies.c.due_at == study.due_at,
        studies.c.due_at <= Now() + timeouts.quiet_s,  # a longer wait follows some trouble
        ~studies.c.interrupted,
        ~IS_BEING_SENT,
    )
    with store.engine.begin() as connection:
        if any(connection.scalars(recent).all()):
            return False
        return bool(connection.execute(undisturbed.values(due_at=sooner)).rowcount)


def _is_anothers(worker: str) -> ColumnElement[bool]:
    # A hold that seems longer than any is from before a step of the clock.
    held = func.coalesce(studies.c.worker_until, 0).between(Now(), Now() + 2 * HOLD_S)
    return studies.c.worker.is_distinct_from(worker) & held
