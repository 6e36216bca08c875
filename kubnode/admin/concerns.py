"""The status page's figures, and what in them needs an admin's attention."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kubnode.admin.status import DAY_S, ROLES, Disk, Overview, PeerStatus, arrivals_by_hour, job_counts
from kubnode.admin.trial import cancelled_jobs, oldest_unexported
from kubnode.admin.wording import counted, duration, local_time
from kubnode.config import Config
from kubnode.store.database import Store
from kubnode.store.tables import JobState

LONG_WAIT_S = 600
LOW_DISK = 4  # times the reserve


@dataclass(frozen=True)
class Concern:
    text: str
    page: str | None = None  # where to deal with it: jobs, peers, callers, replaced or trial
    filters: Mapping[str, str] = field(default_factory=dict, compare=False)  # for the list of jobs


@dataclass(frozen=True)
class StatusReport:
    node: Overview
    disk: Disk
    hours: dict[float, int]  # jobs in each of the last 24 hours
    today: dict[JobState, int]  # the same jobs, by state
    concerns: list[Concern]


def read_status(store: Store, config: Config) -> StatusReport:
    with store.reading() as connection:
        node = Overview.read(connection, config, latency_over_s=DAY_S)
        hours = arrivals_by_hour(connection, node.now)
        today = job_counts(connection, since=min(hours))
        unexported = oldest_unexported(connection)
        # A trial may be ended in the settings file, where no page says what its start cancelled.
        cancelled = [] if config.node.silent else cancelled_jobs(connection)
    disk = Disk.of(store, config)
    concerns = list(dict.fromkeys(_concerns(node, disk, today[JobState.FAILED], min(hours))))
    if cancelled:
        text = f"The results of {counted(len(cancelled), 'job')} were cancelled when a trial began."
        concerns.append(Concern(text, "trial"))
    trial_s = config.node.trial_days * DAY_S
    if unexported and unexported + trial_s / 2 < node.now:
        purged = local_time(unexported + trial_s, "%Y-%m-%d")
        concerns.append(
            Concern(f"Trial results that have not been exported will be purged from {purged}.", "trial")
        )
    return StatusReport(node, disk, hours, today, concerns)


def _concerns(node: Overview, disk: Disk, failed: int, since: float) -> Iterator[Concern]:
    """The most serious first."""
    yield from (Concern(f"No {role} is running.") for role in ROLES if not node.serving(role))
    yield from (Concern(fault) for process in node.processes for fault in process["faults"])
    if disk.free < LOW_DISK * disk.reserve:
        yield Concern(f"The disk is nearly full. Images are refused below {disk.reserve // 2**20} MiB free.")
    if node.queue.oldest_s > LONG_WAIT_S:
        waited = duration(node.queue.oldest_s)
        yield Concern(f"The oldest job in the queue arrived {waited} ago.", "jobs", {"state": "queued"})
    for peer in node.peers:
        yield from _about_peer(peer)
    if failed:
        filters = {"state": "failed", "since": f"{since:.0f}"}
        yield Concern(f"{counted(failed, 'job')} failed in the last 24 hours.", "jobs", filters)
    if node.callers_rejected:
        yield Concern(f"{counted(node.callers_rejected, 'caller')} rejected in the last hour.", "callers")
    if node.replaced_results:
        yield Concern(
            f"{counted(node.replaced_results, 'replaced result')} to remove from a PACS.", "replaced"
        )
    if node.possibly_misfiled:
        yield Concern(f"{counted(node.possibly_misfiled, 'possibly misfiled result')} to check.", "replaced")


def _about_peer(peer: PeerStatus) -> Iterator[Concern]:
    waiting = f", with {counted(peer.unsent.count, 'object')} waiting" if peer.unsent.count else ""
    if peer.state == "last call failed":
        yield Concern(f"The last call to peer {peer.name} failed{waiting}.", "peers")
    elif peer.state in ("not in the settings", "paused"):
        yield Concern(f"Peer {peer.name} is {peer.state}{waiting}.", "peers")
    elif peer.state == "sends only" and waiting:
        yield Concern(f"Peer {peer.name} has no port or URL{waiting}.", "peers")
    elif peer.state == "not called yet":
        yield Concern(f"Peer {peer.name} has not answered at its address yet{waiting}.", "peers")
    elif peer.unsent.oldest_s > LONG_WAIT_S:
        text = f"Peer {peer.name} is {duration(peer.unsent.oldest_s)} behind{waiting}."
        yield Concern(text, "jobs", {"peer": peer.name, "delivery": "pending"})
    if peer.refused:
        text = f"Peer {peer.name} refused {counted(peer.refused.count, 'object')} in the last 24 hours."
        filters = {"peer": peer.name, "delivery": "refused", "ended_since": f"{peer.refused.since:.0f}"}
        yield Concern(text, "jobs", filters)
