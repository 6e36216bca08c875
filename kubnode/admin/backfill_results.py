"""How far each backfill has come, what became of its studies, and its results as CSV."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from statistics import fmean

from sqlalchemy import ColumnElement, Connection, func, select

from kubnode.admin.export import SHEETS, Row, Timestamp, write_csv
from kubnode.admin.jobs import ActionError
from kubnode.admin.records import Job
from kubnode.admin.search import read_jobs
from kubnode.admin.wording import duration, local_time
from kubnode.queue.backfills import OPEN, Hours
from kubnode.store import audit
from kubnode.store.database import Store
from kubnode.store.processes import has_receiver
from kubnode.store.tables import (
    BackfillState,
    JobState,
    StudyState,
    backfill_studies,
    backfills,
    jobs,
)

NO_NODE = "No node is running. `kubnode serve` starts one."
ENDS = (StudyState.ANALYSED, StudyState.SKIPPED, StudyState.FAILED)
PAGE = 100
RECENT = 50  # studies, from whose pace the time left is estimated
PAUSE_S = 900  # a longer time between two studies is not work


@dataclass(frozen=True)
class Backfill:
    id: int
    name: str
    peer: str
    first_day: str | None
    last_day: str | None
    modalities: list[str]
    description: str | None
    hours: str | None
    send: bool
    created_at: float
    state: BackfillState
    reason: str | None  # why it is paused, or fetches nothing now
    counts: Counter[str]  # of its studies, by state
    study_s: float | None  # how long a study has taken of late

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def left(self) -> int:
        return sum(self.counts[state] for state in OPEN)

    @property
    def left_s(self) -> float | None:
        if self.state is not BackfillState.RUNNING or self.study_s is None or not self.left:
            return None
        work_s, daily_s = self.left * self.study_s, 3600 * len(Hours.parse(self.hours or "0-24"))
        return work_s + work_s // daily_s * (86_400 - daily_s)

    @property
    def selection(self) -> str:
        which = f"from {self.first_day} to {self.last_day}" if self.first_day else "by accession number"
        described = f', described as "{self.description}"' if self.description else ""
        return f"{', '.join(self.modalities)} {which}{described}"

    @property
    def progress(self) -> str:
        ended = ", ".join(f"{self.counts[state]:,} {state}" for state in ENDS)
        time_left = "" if self.left_s is None else f"; about {duration(max(self.left_s, 10))} left"
        return f"{self.total - self.left:,} of {self.total:,} studies: {ended}{time_left}"

    def as_json(self) -> dict[str, object]:
        names = ("name", "peer", "state", "reason", "first_day", "last_day", "modalities", "description")
        values = {name: getattr(self, name) for name in (*names, "hours", "send", "total", "left_s")}
        return values | {"studies": {state.value: self.counts[state] for state in StudyState}}


@dataclass(frozen=True)
class BackfillStudy:
    id: int
    state: str
    reason: str | None
    study_uid: str | None
    study_date: str | None
    study_description: str | None
    accession_number: str | None
    purged_at: float | None
    jobs: tuple[Job, ...]


def list_backfills(store: Store, *where: ColumnElement[bool]) -> list[Backfill]:
    """The newest first."""
    columns = [backfills.c[field.name] for field in fields(Backfill) if field.name in backfills.c]
    found = []
    with store.reading() as connection:
        no_node = None if has_receiver(connection) else NO_NODE
        for row in connection.execute(select(*columns).where(*where).order_by(backfills.c.id.desc())).all():
            own = backfill_studies.c.backfill_id == row.id
            by_state = (
                select(backfill_studies.c.state, func.count()).where(own).group_by(backfill_studies.c.state)
            )
            is_running = row.state == BackfillState.RUNNING
            values: Row = row._asdict() | {
                "state": BackfillState(row.state),
                "reason": (is_running and no_node) or row.reason,
                "counts": Counter(dict(connection.execute(by_state).all())),
                "study_s": _study_s(connection, own) if is_running else None,
            }
            found.append(Backfill(**values))
    return found


def find_backfill(store: Store, name: str) -> Backfill:
    if not name.isprintable() or not (found := list_backfills(store, backfills.c.name == name)):
        raise ActionError(f"There is no backfill called {name!r}.")
    return found[0]


def list_studies(
    store: Store, backfill: Backfill, state: StudyState | None, after: int = 0
) -> list[BackfillStudy]:
    """One page, in the order in which they are fetched."""
    table = backfill_studies.c
    names = [field.name for field in fields(BackfillStudy) if field.name in table]
    query = select(func.coalesce(table.same_as, table.id), *table[*names]).where(
        table.backfill_id == backfill.id
    )
    query = query.where(table.id > after, *([table.state == state] if state else []))
    with store.reading() as connection:
        rows = connection.execute(query.order_by(table.id).limit(PAGE)).all()
        theirs = select(jobs.c.id, jobs.c.backfill_study_id).where(
            jobs.c.backfill_study_id.in_([row[0] for row in rows])
        )
        sources = dict(connection.execute(theirs).all())
        its_jobs = sorted(read_jobs(connection, list(sources)), key=lambda job: job.id)
    return [
        BackfillStudy(
            **dict(zip(names, values, strict=True)),
            jobs=tuple(job for job in its_jobs if sources[job.id] == source),
        )
        for source, *values in rows
    ]


def export(store: Store, backfill: Backfill, sheet: str, actor: str) -> Iterator[bytes]:
    """Its "results" or "stones". Every study has a row in the results."""
    with store.engine.begin() as connection:
        detail = f"{backfill.name}, {sheet}.csv"
        audit.record(connection, "backfill exported", actor, peer=backfill.peer, detail=detail)
    return write_csv(SHEETS[sheet].columns, _rows(store, backfill, sheet))


def _rows(store: Store, backfill: Backfill, sheet: str) -> Iterator[Row]:
    after = 0
    while page := list_studies(store, backfill, None, after):
        for study in page:
            its_jobs = _worth_listing(study.jobs)
            yield from (row for job in its_jobs for row in SHEETS[sheet].rows(job))
            is_unexplained = study.state == StudyState.FAILED and JobState.FAILED not in (
                job.state for job in its_jobs
            )
            if sheet == "results" and (not its_jobs or is_unexplained):
                times = {"study_date": study.study_date or "", "purged_at": local_time(study.purged_at)}
                yield (
                    vars(study)
                    | {"peer": backfill.peer}
                    | {name: Timestamp(text) for name, text in times.items()}
                )
        after = page[-1].id


def _worth_listing(its_jobs: Sequence[Job]) -> Sequence[Job]:
    """A CT's other reconstructions are left out, where the node chose a series."""
    return [job for job in its_jobs if job.study_id is None or job.related is not None] or its_jobs


def _study_s(connection: Connection, own: ColumnElement[bool]) -> float | None:
    at = backfill_studies.c.finished_at
    times = connection.scalars(select(at).where(own, at.is_not(None)).order_by(at.desc()).limit(RECENT))
    gaps = [later - earlier for later, earlier in pairwise(times) if later - earlier < PAUSE_S]
    return fmean(gaps) if len(gaps) > 1 else None
