"""The silent trial: starting and ending it, reviewing its results, and exporting them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum

from sqlalchemy import Connection, func, select, update

from kubnode.admin.audit import audited
from kubnode.admin.export import SHEETS
from kubnode.admin.records import Job
from kubnode.admin.search import Filters, every_match
from kubnode.admin.status import unsent
from kubnode.admin.wording import counted
from kubnode.config import Config
from kubnode.config.edit import set_silent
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


# Each result counts once: a resend is a skipped job, and a replaced result is left out.
_COUNTED = (jobs.c.state == JobState.DONE) & jobs.c.replaced_by.is_(None)


def start_effects(store: Store, config: Config) -> list[str]:
    """What to tell the user before they confirm."""
    with store.reading() as connection:
        waiting = sum(backlog.count for backlog in unsent(connection).values())
    return [
        "Images are still received and analysed, but their results stay in this console. "
        "They are never sent to a peer, even after the trial.",
        f"Each result is kept for {counted(config.node.trial_days, 'day')}. "
        "For a longer trial, set keep_trial_days under [node].",
        f"Results that are still waiting to be sent are cancelled: {counted(waiting, 'object')} at present.",
    ]


def start(store: Store, config: Config, actor: str) -> str:
    """Raises ConfigError if the settings file cannot be changed, as does `end`."""
    with audited(store, "silent trial started", actor):
        set_silent(config.file, True)
    return "The silent trial has started."


def end_effects(config: Config) -> list[str]:
    return [
        "The results of images that arrive from now on go to the peers, and a PACS keeps what it is sent.",
        "Nothing from the trial is sent. Export its results: each is purged "
        f"{counted(config.node.trial_days, 'day')} after it was made.",
    ]


def end(store: Store, config: Config, actor: str) -> str:
    with audited(store, "silent trial ended", actor):
        set_silent(config.file, False)
    return "The silent trial has ended. New results are sent."


def can_review(job: Job) -> bool:
    return job.silent and job.state is JobState.DONE and job.replaced_by is None and job.purged_at is None


def count_reviews(connection: Connection) -> Counter[tuple[str, str | None]]:
    """The trial's results, by outcome and review."""
    groups = (jobs.c.outcome, jobs.c.review)
    rows = connection.execute(select(*groups, func.count()).where(jobs.c.silent, _COUNTED).group_by(*groups))
    return Counter({(outcome, review): count for outcome, review, count in rows})


def next_to_review(connection: Connection, after: int = 0) -> int | None:
    """The oldest first, since retention takes those first."""
    waiting = select(jobs.c.id).where(jobs.c.silent, _COUNTED, jobs.c.review.is_(None), jobs.c.id > after)
    number: int | None = connection.scalar(
        waiting.where(jobs.c.purged_at.is_(None)).order_by(jobs.c.id).limit(1)
    )
    return number


def save_review(store: Store, job_id: int, review: Review, note: str, actor: str) -> bool:
    """False if the job takes no review. A note may name the patient, so a purged job takes none."""
    chosen = update(jobs).where(jobs.c.id == job_id, jobs.c.silent, _COUNTED, jobs.c.purged_at.is_(None))
    note = note.replace("\0", "").strip()
    with store.engine.begin() as connection:
        saved = connection.execute(chosen.values(review=review, review_note=note or None)).rowcount > 0
        if saved:
            audit.record(connection, "reviewed", actor, job_id=job_id, detail=review)
    return saved


def export(store: Store, sheet: str, actor: str) -> Iterator[bytes]:
    """The trial's "results" or "stones", as CSV."""
    with store.engine.begin() as connection:
        audit.record(connection, EXPORTED, actor, detail=f"{sheet}.csv")
    return SHEETS[sheet].write(every_match(store, Filters(silent=True)))


def oldest_unexported(connection: Connection) -> float | None:
    """When the first result was made that is still kept, and has not been exported."""
    kept = select(jobs.c.finished_at).where(jobs.c.silent, _COUNTED, jobs.c.purged_at.is_(None))
    oldest = kept.order_by(jobs.c.id).limit(1)
    made: float | None = connection.scalar(oldest)
    if made is None:
        return None
    trail = tables.audit.c
    exported = connection.scalar(select(func.max(trail.at)).where(trail.action == EXPORTED, trail.at > made))
    return connection.scalar(oldest.where(jobs.c.finished_at > exported)) if exported else made
