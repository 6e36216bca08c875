"""The chores that run by the clock: lease expiry, retention, and room on the disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import structlog
from apscheduler.schedulers.background import BackgroundScheduler

from kubnode.config import Config
from kubnode.jobs.leases import expire_leases
from kubnode.jobs.retention import Retention, make_room, purge
from kubnode.jobs.store import Store
from kubnode.jobs.sweep import sweep
from kubnode.service.loop import surviving

LEASE_CHECK_S = 2
DISK_CHECK_S = 2
RETENTION_CHECK_S = 60
SWEEP_S = 600

log = structlog.get_logger()

Chore = Callable[[Config, Store], None]


@contextmanager
def housekeeping(config: Callable[[], Config], store: Store) -> Iterator[None]:
    """Any number of processes may do these at once."""

    def do(task: str, chore: Chore) -> None:
        with surviving(task):
            chore(config(), store)

    scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
    for task, seconds, chore in (
        ("lease expiry", LEASE_CHECK_S, _expire_leases),
        ("making room", DISK_CHECK_S, _make_room),
        ("retention", RETENTION_CHECK_S, _purge),
        ("sweep", SWEEP_S, _sweep),
    ):
        scheduler.add_job(do, "interval", (task, chore), seconds=seconds, next_run_time=datetime.now(UTC))
    scheduler.start()
    try:
        yield
    finally:
        scheduler.shutdown()


def _expire_leases(config: Config, store: Store) -> None:
    if count := expire_leases(store.engine):
        log.warning("work taken back from a process that went silent", count=count)


def _make_room(config: Config, store: Store) -> None:
    # From twice the reserve on, so that as a rule no image has to be refused.
    if count := make_room(store, 2 * config.limits.free_disk_mib):
        log.warning("disk nearly full; the files of delivered jobs were removed early", jobs=count)


def _purge(config: Config, store: Store) -> None:
    node = config.node
    if count := purge(store, Retention(node.keep_days, node.keep_failed_days, node.keep_trial_days)):
        log.info("purged", jobs=count)


def _sweep(config: Config, store: Store) -> None:
    if count := sweep(store):
        log.info("purged", orphaned_files=count)
