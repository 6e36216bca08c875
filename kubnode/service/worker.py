"""Takes jobs from the queue, has the child analyse them, and commits what came of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import structlog

from kubnode.jobs.attempts import Attempt, claim_job, commit_job, put_job_back
from kubnode.jobs.backoff import Backoff
from kubnode.jobs.report import Report
from kubnode.jobs.spool import remove
from kubnode.jobs.store import Store
from kubnode.jobs.tables import JobState
from kubnode.service.analyst import Analyst
from kubnode.service.child import Crash, NoModel, Outage, Task
from kubnode.service.loop import IDLE_S, renewing

MAX_ATTEMPTS = 3
OUTAGE_WAIT_S = 10.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Worker:
    store: Store
    analyst: Analyst
    on_results: Callable[[], None]

    def step(self) -> float:
        """Do one job, if one is due. Returns the seconds until it is worth asking again."""
        try:
            self.analyst.prepare()
        except NoModel as error:
            log.error("model not loaded; jobs are waiting", reason=str(error))
            return OUTAGE_WAIT_S
        except Outage:
            return OUTAGE_WAIT_S
        if (attempt := claim_job(self.store)) is None:
            return IDLE_S
        started = monotonic()
        try:
            with renewing(attempt.lease, self.store.engine):
                report = self._analyse(attempt)
        except Outage as outage:
            log.warning("job put back", job=attempt.job_id, reason=str(outage))
            put_job_back(self.store, attempt, str(outage), wait_s=0, failed=False)
            return OUTAGE_WAIT_S
        except Crash as crash:
            wait_s = Backoff().after(attempt.failures + 1)
            put_job_back(self.store, attempt, f"The analysis {crash.args[0]}.", wait_s=wait_s, failed=True)
            return 0
        state, reason = commit_job(self.store, attempt, report)
        self.on_results()
        say = log.error if state is JobState.FAILED else log.info
        seconds = round(monotonic() - started, 2)
        say(f"job {state}", job=attempt.job_id, outcome=report.outcome, reason=reason, seconds=seconds)
        return 0

    def _analyse(self, attempt: Attempt) -> Report:
        try:
            return self.analyst.run(Task(attempt.images, attempt.kinds, attempt.folder))
        except Crash as crash:
            count = attempt.failures + 1
            log.warning("attempt failed", job=attempt.job_id, attempt=count, reason=": ".join(crash.args))
            if count < MAX_ATTEMPTS:
                raise
            return self._abandon(attempt, f"The analysis {crash.args[0]}. It was tried {count} times.")

    def _abandon(self, attempt: Attempt, reason: str) -> Report:
        """Say "Not analysed" in the study, unless even the header is too much."""
        remove(attempt.folder)
        try:
            return self.analyst.run(Task(attempt.images, attempt.kinds, attempt.folder, abandon=reason))
        except Crash:
            return Report(JobState.FAILED, reason)
