"""The silent trial: its results, and what a reader made of them."""

from __future__ import annotations

from collections import Counter
from enum import StrEnum

from sqlalchemy import Connection, func, select, update

from kubnode.admin.records import Job
from kubnode.store import audit, tables
from kubnode.store.database import Store
from kubnode.store.tables import JobState, jobs

EXPORTED = "trial exported"  # in the audit trail


class Review(StrEnum):
    AGREE = "agree"
    FALSE_MARK = "false_mark"
    MISSED_STONE = "missed_stone"
    BOTH = "false_mark_and_missed_stone"
    UNSURE = "unsure"


# Each result counts once: a resend is a skipped job, and a replaced result has given way to another.
_COUNTS = (jobs.c.state == JobState.DONE) & jobs.c.replaced_by.is_(None)


def can_review(job: Job) -> bool:
    return job.silent and job.state is JobState.DONE and job.replaced_by is None and job.purged_at is None


def tally(connection: Connection) -> Counter[tuple[str, str | None]]:
    """The trial's results, by outcome and verdict."""
    groups = (jobs.c.outcome, jobs.c.review)
    rows = connection.execute(select(*groups, func.count()).where(jobs.c.silent, _COUNTS).group_by(*groups))
    return Counter({(outcome, verdict): count for outcome, verdict, count in rows})


def next_to_review(connection: Connection, after: int = 0) -> int | None:
    """The oldest first, since retention takes those first."""
    waiting = select(jobs.c.id).where(jobs.c.silent, _COUNTS, jobs.c.review.is_(None), jobs.c.id > after)
    number: int | None = connection.scalar(
        waiting.where(jobs.c.purged_at.is_(None)).order_by(jobs.c.id).limit(1)
    )
    return number


def oldest_unexported(connection: Connection) -> float | None:
    """When the first result was made that is still kept, and is in no export."""
    kept = select(jobs.c.finished_at).where(jobs.c.silent, _COUNTS, jobs.c.purged_at.is_(None))
    oldest = kept.order_by(jobs.c.id).limit(1)
    made: float | None = connection.scalar(oldest)
    if made is None:
        return None
    trail = tables.audit.c
    exported = connection.scalar(select(func.max(trail.at)).where(trail.action == EXPORTED, trail.at > made))
    return connection.scalar(oldest.where(jobs.c.finished_at > exported)) if exported else made


def save_review(store: Store, job_id: int, verdict: Review, note: str, party: str) -> bool:
    """False if the job takes no review. A note may name the patient, so a purged job takes none."""
    chosen = update(jobs).where(jobs.c.id == job_id, jobs.c.silent, _COUNTS, jobs.c.purged_at.is_(None))
    with store.engine.begin() as connection:
        saved = connection.execute(chosen.values(review=verdict, review_note=note or None)).rowcount > 0
        if saved:
            audit.record(connection, "reviewed", party, job_id=job_id, detail=verdict)
    return saved
