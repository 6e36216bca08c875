"""The state of the node, for the status page and the metrics. It is the same from any process.

Finished rows are counted from indexes alone, so that a long history costs little.
"""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor

from sqlalchemy import ColumnElement, Connection, RowMapping, case, func, select
from sqlalchemy.exc import SQLAlchemyError

from kubnode.admin.replaced import count_replaced
from kubnode.config import RESULTS_FOLDER, Config, Peer
from kubnode.store.contacts import Contact, read_contact
from kubnode.store.database import Store
from kubnode.store.processes import ALIVE
from kubnode.store.tables import (
    UNFINISHED,
    UNSENT,
    DeliveryState,
    JobState,
    Now,
    deliveries,
    events,
    jobs,
    processes,
    rejections,
    studies,
)

HOUR_S = 3600
DAY_S = 24 * HOUR_S
LATENCY_SAMPLE = 1000  # the latest jobs
ENDS = [state for state in (*JobState, *DeliveryState) if state not in (*UNFINISHED, *UNSENT)]

ROLES = ("receiver", "worker", "sender")  # the roles that a job needs


@dataclass(frozen=True)
class Backlog:
    count: int = 0
    oldest_s: float = 0.0  # how long the oldest has waited


@dataclass(frozen=True)
class Refusals:
    count: int
    since: float  # just before the first of them


@dataclass(frozen=True)
class Latency:
    count: int
    median_s: float
    p95_s: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Latency | None:
        ranked = sorted(seconds)
        if not ranked:
            return None
        return cls(len(ranked), *(ranked[ceil(share * len(ranked)) - 1] for share in (0.5, 0.95)))


@dataclass(frozen=True)
class PeerStatus:
    name: str
    settings: Peer | None  # None for one that results still wait for, but that the file no longer has
    unsent: Backlog
    refused: Refusals | None  # in the last day
    contact: Contact

    @property
    def state(self) -> str:
        if self.settings is None:
            return "not in the settings"
        if not self.settings.can_receive:
            return "sends only"
        if self.settings.paused:
            return "paused"
        if self.error:
            return "last call failed"
        return "answering" if self.contact.reached_at else "not called yet"

    @property
    def error(self) -> str | None:
        return self.contact.error


@dataclass(frozen=True)
class Disk:
    free: int
    total: int
    reserve: int  # with less than this free, images are refused

    @classmethod
    def of(cls, store: Store, config: Config) -> Disk:
        usage = shutil.disk_usage(store.spool.root)
        return cls(usage.free, usage.total, config.limits.free_disk_mib * 2**20)


@dataclass(frozen=True)
class Overview:
    now: float
    queue: Backlog
    arriving: int
    jobs: dict[JobState, int]  # all that there have been
    latency: dict[str, Latency | None]
    peers: list[PeerStatus]
    processes: Sequence[RowMapping]
    callers_rejected: int  # in the last hour
    replaced_results: int
    possibly_misfiled: int

    @classmethod
    def read(cls, connection: Connection, config: Config, *, latency_over_s: float) -> Overview:
        now = clock(connection)
        return cls(
            now,
            queue(connection),
            studies_arriving(connection),
            job_counts(connection),
            latency(connection, now - latency_over_s),
            read_peers(connection, config),
            live_processes(connection),
            callers_rejected(connection, now - HOUR_S),
            count_replaced(connection),
            count_replaced(connection, possibly_misfiled=True),
        )

    def serving(self, role: str) -> int:
        return sum(role in process["roles"] for process in self.processes)


def read_peers(connection: Connection, config: Config) -> list[PeerStatus]:
    waiting, refusals = unsent(connection), refused(connection, clock(connection) - DAY_S)
    known = {name: read_contact(connection, name, peer) for name, peer in config.peers.items()}
    names = [*config.peers, *sorted(waiting.keys() - config.peers.keys() - {RESULTS_FOLDER})]
    return [
        PeerStatus(
            name,
            config.peers.get(name),
            waiting.get(name, Backlog()),
            refusals.get(name),
            known.get(name, Contact()),
        )
        for name in names
    ]


def database_answers(store: Store) -> bool:
    try:
        with store.reading() as connection:
            clock(connection)
    except SQLAlchemyError:
        return False
    return True


def clock(connection: Connection) -> float:
    return connection.execute(select(Now())).scalar_one()


def job_counts(connection: Connection, since: float | None = None) -> dict[JobState, int]:
    """Of the jobs that came since then, or of all."""
    first: int | None = 0
    if since is not None:
        came = select(jobs.c.id).where(jobs.c.created_at >= since).order_by(jobs.c.created_at)
        if (first := connection.scalar(came.limit(1))) is None:
            return dict.fromkeys(JobState, 0)
    return {state: _count(connection, jobs.c.state == state, jobs.c.id >= first) for state in JobState}


def arrivals_by_hour(connection: Connection, now: float) -> dict[float, int]:
    """The jobs of the last 24 hours of the clock, by the time at which each hour starts."""
    starts = [(now // HOUR_S - back) * HOUR_S for back in reversed(range(24))]
    return {at: _count(connection, jobs.c.created_at >= at, jobs.c.created_at < at + HOUR_S) for at in starts}


def queue(connection: Connection) -> Backlog:
    """A backfill's jobs give way to live ones, so their age is no sign of trouble."""
    oldest = func.min(jobs.c.created_at).filter(jobs.c.backfill_id.is_(None))
    waiting = select(func.count(), Now() - oldest).where(jobs.c.state == JobState.QUEUED)
    count, oldest_s = connection.execute(waiting).one()
    return Backlog(count, oldest_s or 0.0)


def studies_arriving(connection: Connection) -> int:
    """CT studies with images that are not yet in a job."""
    return _count(connection, studies.c.due_at.is_not(None))


def unsent(connection: Connection) -> dict[str, Backlog]:
    """By peer."""
    waiting = select(deliveries.c.peer, func.count(), Now() - func.min(deliveries.c.created_at))
    rows = connection.execute(waiting.where(deliveries.c.state.in_(UNSENT)).group_by(deliveries.c.peer))
    return {peer: Backlog(count, oldest_s) for peer, count, oldest_s in rows}


def refused(connection: Connection, since: float) -> dict[str, Refusals]:
    """By peer."""
    rows = select(deliveries.c.peer, func.count(), func.min(deliveries.c.finished_at))
    rows = rows.where(deliveries.c.state == DeliveryState.REFUSED, deliveries.c.finished_at + 0 >= since)
    groups = connection.execute(rows.group_by(deliveries.c.peer))
    return {peer: Refusals(count, floor(first)) for peer, count, first in groups}


def delivery_counts(connection: Connection) -> Counter[tuple[str, str]]:
    """By state and peer."""
    groups = (deliveries.c.state, deliveries.c.peer)
    rows = connection.execute(select(*groups, func.count()).group_by(*groups))
    return Counter({(state, peer): count for state, peer, count in rows})


def latency(connection: Connection, since: float) -> dict[str, Latency | None]:
    """From a job's entering the queue until it was "analysed", and until its last result was "stored".

    What a person retried or sent again is left out, as its time is mostly that person's. So are backfills.
    """
    latest = select(jobs.c.id, jobs.c.state, jobs.c.created_at, jobs.c.finished_at)
    # Adding 0 keeps the planner on the index of times.
    latest = latest.where(jobs.c.created_at >= since, (jobs.c.backfill_id + 0).is_(None))
    sample = latest.order_by(jobs.c.created_at.desc()).limit(LATENCY_SAMPLE)
    job = sample.subquery()
    ends = select(func.count()).where(events.c.job_id == job.c.id, events.c.state.in_(ENDS))
    objects = select(func.count()).where(deliveries.c.job_id == job.c.id).scalar_subquery()
    analysed_once = ends.where(events.c.delivery_id.is_(None)).scalar_subquery() <= 1
    sent_once = ends.where(events.c.delivery_id.is_not(None)).scalar_subquery() <= objects
    last_sent = func.max(deliveries.c.finished_at).filter(deliveries.c.state == DeliveryState.SENT)
    stored_at = select(last_sent).where(deliveries.c.job_id == job.c.id).scalar_subquery()
    spans = select(job.c.finished_at - job.c.created_at, case((sent_once, stored_at - job.c.created_at)))
    rows = connection.execute(spans.where(job.c.state == JobState.DONE, analysed_once)).all()
    return {
        "analysed": Latency.of([analysed_s for analysed_s, _ in rows]),
        "stored": Latency.of([stored_s for _, stored_s in rows if stored_s is not None]),
    }


def live_processes(connection: Connection) -> Sequence[RowMapping]:
    return connection.execute(ALIVE.order_by(processes.c.host, processes.c.pid)).mappings().all()


def callers_rejected(connection: Connection, since: float) -> int:
    return _count(connection, rejections.c.last_at >= since)


def _count(connection: Connection, *where: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).where(*where)).scalar_one()
