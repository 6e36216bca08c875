"""A backfill's studies: each waits, is fetched under a lease, and ends analysed, skipped or failed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, RowMapping, exists, func, select, update

from kubnode.queue.leases import JOBS, Lease, Queue
from kubnode.store.database import Store
from kubnode.store.tables import (
    UNFINISHED,
    UNSENT,
    BackfillState,
    JobState,
    Now,
    StudyState,
    backfill_studies,
    backfills,
    deliveries,
    jobs,
    studies,
)

PRIORITY = 10  # of its jobs: after every live one
MAX_ANALYSING = 5  # studies that are being analysed, or are fetched ahead of the workers
UNFETCHED = (StudyState.WAITING, StudyState.FETCHING)
OPEN = (*UNFETCHED, StudyState.ANALYSING)

_LIVE_WORK = JOBS.any_due(jobs.c.priority < PRIORITY)


class StudyQueue(Queue):
    def _record(self, connection: Connection, rows: Sequence[RowMapping]) -> Sequence[RowMapping]:
        """Only jobs have a timeline."""
        return rows


STUDIES = StudyQueue(
    backfill_studies, backfill_studies.c.id, StudyState.WAITING, StudyState.FETCHING, (backfill_studies.c.id,)
)


@dataclass(frozen=True)
class Hours:
    """Of the node's local day, in which a backfill may fetch."""

    start: int
    end: int

    @staticmethod
    def parse(text: str) -> Hours:
        match = re.fullmatch(r"(\d\d?)(?::00)?-(\d\d?)(?::00)?", text.replace(" ", ""), re.ASCII)
        if not match or max(map(int, match.groups())) > 24 or int(match[1]) == int(match[2]):
            raise ValueError(f"{text!r} is not two different whole hours, such as 19-7")
        return Hours(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.start}-{self.end}"

    def __len__(self) -> int:
        return (self.end - self.start) % 24 or 24

    def __contains__(self, hour: int) -> bool:
        return (hour - self.start) % 24 < len(self)


def running(store: Store) -> Sequence[Row[Any]]:
    """The oldest first. `is_due` is false while one waits to try its archive again."""
    columns = select(backfills, (backfills.c.due_at <= Now()).label("is_due"))
    with store.reading() as connection:
        query = columns.where(backfills.c.state == BackfillState.RUNNING).order_by(backfills.c.id)
        return connection.execute(query).all()


def change(connection: Connection, backfill_id: int, *states: BackfillState, **values: object) -> bool:
    """Only if it is in one of `states`."""
    if "state" in values:
        values = {"stopped_at": None if values["state"] == BackfillState.RUNNING else Now()} | values
    chosen = update(backfills).where(backfills.c.id == backfill_id, backfills.c.state.in_(states))
    return connection.execute(chosen.values({"reason": None} | values)).rowcount > 0


def claim_study(store: Store, backfill_id: int) -> Lease | None:
    """None while live jobs wait, or the workers have enough to do."""
    own = backfill_studies.c.backfill_id == backfill_id
    analysing = select(func.count()).where(own, backfill_studies.c.state == StudyState.ANALYSING)
    with store.reading() as connection:
        if connection.scalar(_LIVE_WORK) or connection.execute(analysing).scalar_one() >= MAX_ANALYSING:
            return None
        if connection.scalar(STUDIES.any_due(own)) is None:
            return None
    with store.engine.begin() as connection:
        return STUDIES.claim(connection, own)


def count_failures(connection: Connection, backfill_id: int) -> int | None:
    """Its failed attempts to fetch. None once it has fetched a study."""
    totals = select(func.sum(backfill_studies.c.failures), func.count(backfill_studies.c.fetched_at))
    failures, fetched = connection.execute(totals.where(backfill_studies.c.backfill_id == backfill_id)).one()
    return None if fetched else int(failures)


def end_fetch(connection: Connection, lease: Lease, state: StudyState, **values: object) -> None:
    """Raises LeaseLost."""
    study_id = lease.rows[0]["id"]
    row = lease.finish(connection, study_id, state, **values)
    close_ct(connection, backfill_studies.c.id == study_id, skip=row["reason"])


def close_ct(connection: Connection, which: ColumnElement[bool], *, skip: str | None) -> None:
    """No more slices will come, so those that did become jobs at once. `skip` is for an incomplete fetch."""
    chosen = studies.c.backfill_study_id.in_(select(backfill_studies.c.id).where(which))
    theirs = select(studies).where(chosen, studies.c.key.is_not(None))
    for study in connection.execute(theirs).all():
        request = study.request | {"skip": study.request["skip"] or skip}
        quiet = update(studies).values(request=request, due_at=Now(), deadline_at=Now())
        connection.execute(quiet.where(studies.c.id == study.id))


def settle(store: Store) -> list[str]:
    """End the studies whose jobs have ended, and take back lost leases. Returns the backfills that ended."""
    source = func.coalesce(backfill_studies.c.same_as, backfill_studies.c.id)
    theirs = jobs.c.backfill_study_id == source
    unsent = exists().where(deliveries.c.job_id == jobs.c.id, (deliveries.c.state + "").in_(UNSENT))
    analysed = select(backfill_studies.c.id, source).where(
        backfill_studies.c.state == StudyState.ANALYSING,
        ~exists().where(theirs, (jobs.c.state + "").in_(UNFINISHED) | unsent),
        ~exists().where(studies.c.backfill_study_id == source, studies.c.due_at.is_not(None)),
    )
    lost = exists().where(
        backfill_studies.c.state == StudyState.FETCHING, backfill_studies.c.lease_until < Now()
    )
    done = (
        backfills.c.state == BackfillState.RUNNING,
        ~exists().where(backfill_studies.c.backfill_id == backfills.c.id, backfill_studies.c.state.in_(OPEN)),
    )
    with store.reading() as connection:
        if not connection.scalar(select(analysed.exists() | lost | select(backfills).where(*done).exists())):
            return []
    with store.engine.begin() as connection:
        STUDIES.expire(connection, due_at=Now())
        for study_id, source_id in connection.execute(analysed).all():
            its_jobs = select(jobs.c.state, jobs.c.reason).where(jobs.c.backfill_study_id == source_id)
            state, reason = _outcome(connection.execute(its_jobs.order_by(jobs.c.id)).all())
            values = {"state": state, "reason": reason, "finished_at": Now()}
            STUDIES.change(connection, backfill_studies.c.id == study_id, **values)
        ending = update(backfills).values(state=BackfillState.FINISHED, reason=None, stopped_at=Now())
        return list(connection.scalars(ending.where(*done).returning(backfills.c.name)))


def _outcome(its_jobs: Sequence[Row[Any, Any]]) -> tuple[StudyState, str | None]:
    def reasons(state: JobState) -> str | None:
        return " ".join(dict.fromkeys(job.reason for job in its_jobs if job.state == state and job.reason))

    if any(job.state == JobState.FAILED for job in its_jobs):
        return StudyState.FAILED, reasons(JobState.FAILED)
    if any(job.state == JobState.DONE for job in its_jobs):
        return StudyState.ANALYSED, None
    return StudyState.SKIPPED, reasons(JobState.SKIPPED) or "It has no image to analyse."
