"""The chores that run by the clock: lease expiry and retention."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime

import structlog
from apscheduler.schedulers.background import BackgroundScheduler

from kubnode.jobs.leases import expire_leases
from kubnode.jobs.retention import Retention, purge, sweep
from kubnode.jobs.store import Store
from kubnode.service.loop import surviving

LEASE_CHECK_S = 2
RETENTION_CHECK_S = 600

log = structlog.get_logger()


class Housekeeping:
    def __init__(self, store: Store, retention: Retention) -> None:
        self._store, self._retention = store, retention
        self._scheduler = BackgroundScheduler(
            timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None}
        )

    def start(self) -> None:
        self._every(LEASE_CHECK_S, self._expire_leases)
        self._every(RETENTION_CHECK_S, self._purge)
        self._scheduler.start()

    def stop(self) -> None:
        self._scheduler.shutdown()

    def _every(self, seconds: int, chore: Callable[[], None]) -> None:
        self._scheduler.add_job(chore, "interval", seconds=seconds, next_run_time=datetime.now(UTC))

    def _expire_leases(self) -> None:
        with surviving("lease expiry"):
            if count := expire_leases(self._store.engine):
                log.warning("work taken back from a process that went silent", count=count)

    def _purge(self) -> None:
        with surviving("retention"):
            jobs, orphans = purge(self._store, self._retention), sweep(self._store)
            if jobs or orphans:
                log.info("purged", jobs=jobs, orphaned_files=orphans)
