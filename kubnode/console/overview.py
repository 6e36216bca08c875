"""The state of the whole node at one moment, which the status page shows and the metrics count."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, RowMapping, select

from kubnode.config import RESULTS_FOLDER, Config, Peer
from kubnode.jobs import stats
from kubnode.jobs.replaced import count_stale
from kubnode.jobs.stats import DAY_S, HOUR_S, Backlog, Spread
from kubnode.jobs.store import Store
from kubnode.jobs.tables import JobState, contacts

ROLES = ("receiver", "worker", "sender")  # those that the work needs


@dataclass(frozen=True)
class PeerStatus:
    name: str
    settings: Peer | None  # None for one that results still wait for, but that the file no longer has
    unsent: Backlog
    refused: int  # in the last day
    heard_at: float | None = None
    reached_at: float | None = None
    error: str | None = None

    @property
    def state(self) -> str:
        if self.settings is None:
            return "not in the settings"
        if self.settings.port is None:
            return "sends only"
        if self.settings.paused:
            return "paused"
        return "last call failed" if self.error else "answering" if self.reached_at else "not called yet"


@dataclass(frozen=True)
class Disk:
    free: int
    total: int
    reserve: int  # with less than this free, images are refused

    @classmethod
    def of(cls, store: Store, config: Config) -> "Disk":
        usage = shutil.disk_usage(store.spool.root)
        return cls(usage.free, usage.total, config.limits.free_disk_mib * 2**20)


@dataclass(frozen=True)
class Overview:
    now: float
    queue: Backlog
    arriving: int
    jobs: dict[JobState, int]  # all that there have been
    latency: dict[str, Spread | None]
    peers: list[PeerStatus]
    processes: Sequence[RowMapping]
    callers_rejected: int  # in the last hour
    stale_results: int
    possibly_misfiled: int

    @classmethod
    def read(cls, connection: Connection, config: Config, *, latency_over_s: float) -> "Overview":
        now = stats.clock(connection)
        return cls(
            now,
            stats.queue(connection),
            stats.studies_arriving(connection),
            stats.job_counts(connection),
            stats.latency(connection, now - latency_over_s),
            read_peers(connection, config),
            stats.live_processes(connection),
            stats.callers_rejected(connection, now - HOUR_S),
            count_stale(connection),
            count_stale(connection, possibly_misfiled=True),
        )

    def serving(self, role: str) -> int:
        return sum(role in process["roles"] for process in self.processes)


def read_peers(connection: Connection, config: Config) -> list[PeerStatus]:
    unsent, refused = stats.unsent(connection), stats.refused(connection, stats.clock(connection) - DAY_S)
    calls = select(contacts.c.peer, contacts.c.heard_at, contacts.c.reached_at, contacts.c.error)
    contact = {peer: rest for peer, *rest in connection.execute(calls)}
    names = [*config.peers, *sorted(unsent.keys() - config.peers.keys() - {RESULTS_FOLDER})]
    return [
        PeerStatus(
            name, config.peers.get(name), unsent.get(name, Backlog()), refused[name], *contact.get(name, ())
        )
        for name in names
    ]
