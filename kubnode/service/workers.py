"""A node's two workers. The second has the long jobs that nobody waits for, so no live film is behind one.

Those are comparisons and a backfill's CT series. A backfill's films are short, and both workers take them.
"""

from __future__ import annotations

from dataclasses import replace
from time import monotonic

import structlog
from sqlalchemy import ColumnElement, true

from kubnode.queue.leases import JOBS
from kubnode.service.early import EarlyAnalysis
from kubnode.service.inference_process import NoModel
from kubnode.service.inference_tasks import Outage
from kubnode.service.loop import Loop
from kubnode.service.worker import Worker
from kubnode.store.tables import jobs

KEEP_S = 60.0  # the second inference process, after its last job
RETRY_S = 600.0  # after it could not load the models: each try takes memory from the live jobs

_IS_COMPARISON, _IS_BACKFILL = jobs.c.compares.is_not(None), jobs.c.backfill_id.is_not(None)
_IS_BACKGROUND = _IS_COMPARISON | _IS_BACKFILL
_IS_SHORT_OR_LIVE = ~(_IS_COMPARISON | (_IS_BACKFILL & jobs.c.study_id.is_not(None)))
_ANY_BACKGROUND = JOBS.any_due(_IS_BACKGROUND)

log = structlog.get_logger()


class Workers:
    def __init__(self, worker: Worker) -> None:
        early = EarlyAnalysis(worker.config, worker.store, worker.inference)
        self._first = replace(worker, takes=self._jobs_of_first, early=early)
        self._second = Worker(
            worker.config,
            worker.store,
            worker.inference.in_background(),
            worker.on_results,
            worker.idle_s,
            takes=lambda: _IS_BACKGROUND,
        )
        self._loops = Loop("worker", self._first.step), Loop("background worker", self._step_second)
        self._keep_until = self._retry_at = 0.0

    def start(self) -> None:
        for loop in self._loops:
            loop.start()

    def wake(self) -> None:
        for loop in self._loops:
            loop.wake()

    def drain(self, grace_s: float, put_back_s: float) -> None:
        """The current jobs are finished. The rest of the queue waits for the next start."""
        deadline = monotonic() + grace_s
        for loop in self._loops:
            loop.stop()
        self._loops[0].join(grace_s)
        if self._second.inference.ready:  # or it has no job, and may be loading the models
            self._loops[1].join(deadline - monotonic())
        for worker in (self._first, self._second):
            worker.inference.close()
        for loop in self._loops:
            loop.join(put_back_s)

    def _jobs_of_first(self) -> ColumnElement[bool]:
        """All of them where the second process cannot load the models, as when memory is short."""
        return true() if self._second.inference.fault else _IS_SHORT_OR_LIVE

    def _step_second(self) -> float:
        """Its process runs only around its jobs; but all the time where a comparison may come at any time."""
        second = self._second
        with second.store.reading() as connection:
            has_work = connection.scalar(_ANY_BACKGROUND) is not None
        if has_work or any(peer.priors for peer in second.config().peers.values()):
            wait_s = second.step() if self._second_is_loaded() else second.idle_s
            self._keep_until = monotonic() + KEEP_S
            return wait_s
        if monotonic() > self._keep_until:
            second.inference.unload()
        return second.idle_s

    def _second_is_loaded(self) -> bool:
        if monotonic() < self._retry_at:
            return False
        try:
            self._second.inference.prepare()
        except NoModel as error:
            log.warning("no second inference process; the first takes its jobs", reason=str(error))
            self._retry_at = monotonic() + RETRY_S
            return False
        except Outage:
            return False
        return True
