"""Periodic tasks: lease expiry, retention, and room on the disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import structlog

from kubnode.config import Config
from kubnode.queue.case_fetches import tidy_fetches
from kubnode.queue.clock import Clock
from kubnode.queue.leases import expire_leases
from kubnode.queue.priors import tidy_searches
from kubnode.service.loop import Loop, surviving
from kubnode.store.database import Store
from kubnode.store.retention import (
    BACKFILL_RESERVES,
    STALLED_S,
    Retention,
    make_room,
    purge,
    remove_fetched_images,
    sweep,
)

LEASE_CHECK_S = 2
DISK_CHECK_S = 2
RETENTION_CHECK_S = 60
SWEEP_S = 600
FINISH_S = 60  # at shutdown, for a task that is under way

log = structlog.get_logger()

Action = Callable[[Config, Store], None]


@contextmanager
def housekeeping(config: Callable[[], Config], store: Store, clock: Clock) -> Iterator[None]:
    """Any number of processes may do these at once."""

    def do(task: str, seconds: float, action: Action) -> float:
        with surviving(task):
            action(config(), store)
        return seconds

    loops = [
        Loop(task, partial(do, task, seconds, action))
        for task, seconds, action in (
            ("lease expiry", LEASE_CHECK_S, partial(_expire_leases, clock)),
            ("making room", DISK_CHECK_S, _make_room),
            ("retention", RETENTION_CHECK_S, _purge),
            ("sweep", SWEEP_S, partial(_sweep, clock)),
        )
    ]
    for loop in loops:
        loop.start()
    try:
        yield
    finally:
        for loop in loops:
            loop.stop()
        for loop in loops:
            loop.join(FINISH_S)


def _expire_leases(clock: Clock, config: Config, store: Store) -> None:
    clock.check()
    if count := expire_leases(store.engine):
        log.warning("work taken back from a process that went silent", count=count)
    tidy_searches(store)
    tidy_fetches(store)


def _make_room(config: Config, store: Store) -> None:
    # From twice the reserve on, so that as a rule no image has to be refused.
    reserve_mib = config.limits.free_disk_mib
    remove_fetched_images(store, BACKFILL_RESERVES * reserve_mib)
    if store.spool.free_mib() < 2 * reserve_mib:
        tidy_fetches(store, keep_s=0)
    if count := make_room(store, 2 * reserve_mib) + make_room(store, reserve_mib, partial_too=True):
        log.warning("disk nearly full; the files of delivered jobs were removed early", jobs=count)


def _purge(config: Config, store: Store) -> None:
    node = config.node
    retention = Retention(
        node.keep_days, node.keep_failed_days, node.keep_trial_days, config.review.keep_days
    )
    if count := purge(store, retention):
        log.info("purged", jobs=count)


def _sweep(clock: Clock, config: Config, store: Store) -> None:
    # Just after a step of the clock, a file that is being written may look old.
    if clock.steady_s() > STALLED_S and (count := sweep(store)):
        log.info("purged", orphaned_files=count)
