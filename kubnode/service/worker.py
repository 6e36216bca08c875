"""Takes jobs one at a time, has the child analyse them, and commits what came of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic

import structlog

from kubnode.config import Config
from kubnode.queue.jobs import Attempt, claim_job, commit_job, put_job_back
from kubnode.queue.leases import Backoff
from kubnode.queue.partial import SPLIT, WAITING, is_partial, is_partial_negative, is_split
from kubnode.queue.report import Report
from kubnode.queue.series import wait_for_the_rest
from kubnode.queue.studies import StudyTimeouts
from kubnode.service.inference_process import Crash, InferenceProcess, Killed, NoModel, Outage, Task
from kubnode.service.loop import renewing
from kubnode.store.database import Store
from kubnode.store.spool import remove
from kubnode.store.tables import JobState

MAX_ATTEMPTS = 3
MAX_KILLS = 10  # one kill says nothing about the image. So many do: it takes more memory than there is
OUTAGE_WAIT_S = 10.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Worker:
    config: Callable[[], Config]
    store: Store
    analyst: InferenceProcess
    on_results: Callable[[], None]
    idle_s: float
    check_clock: Callable[[], None] = lambda: None

    def step(self) -> float:
        """Do one job, if one is due. Returns the seconds until it is worth asking again."""
        try:
            self.analyst.prepare()
        except NoModel as error:
            log.error("model not loaded; jobs are waiting", reason=str(error))
            return OUTAGE_WAIT_S
        except Outage:
            return OUTAGE_WAIT_S
        self.store.spool.check_mounted()
        if (attempt := claim_job(self.store, silent=self.config().node.silent)) is None:
            return self.idle_s
        started = monotonic()
        try:
            with renewing(attempt.lease, self.store.engine):
                report = self._analyse(attempt)
        except Outage as outage:
            log.warning("job put back", job=attempt.job_id, reason=str(outage))
            put_job_back(self.store, attempt, str(outage), wait_s=0, failed=False)
            return OUTAGE_WAIT_S
        except Crash as crash:
            killed = isinstance(crash, Killed)
            wait_s = Backoff().after(attempt.failures + attempt.lapses + 1)
            reason = f"The analysis {crash.args[0]}."
            put_job_back(self.store, attempt, reason, wait_s=wait_s, failed=not killed, lapsed=killed)
            return 0
        self.store.spool.check_mounted()  # or the image would fail for good, as a file that is missing
        if self._waits(attempt, report):
            log.info("job put back", job=attempt.job_id, reason=WAITING)
            return 0
        state, reason_given = commit_job(self.store, attempt, report)
        self.on_results()
        say = log.error if state is JobState.FAILED else log.info
        seconds = round(monotonic() - started, 2)
        say(f"job {state}", job=attempt.job_id, outcome=report.outcome, reason=reason_given, seconds=seconds)
        return 0

    def _waits(self, attempt: Attempt, report: Report) -> bool:
        """Only the pixels show that a CT is partial. A job that has had a result before has had its wait."""
        job = attempt.lineage.job
        if job["study_id"] is None or job["result_key"] or not report.objects:
            return False
        if not is_partial(report.summary) and report.reason != SPLIT:
            return False
        self.check_clock()
        return wait_for_the_rest(self.store, attempt, StudyTimeouts(self.config().node.quiet_s))

    def _analyse(self, attempt: Attempt) -> Report:
        earlier = attempt.lineage.earlier()
        task = Task(attempt.images, attempt.kinds, attempt.folder, attempt.slices, earlier, attempt.objection)
        if attempt.lapses >= MAX_KILLS:
            reason = f"The analysis was killed {attempt.lapses} times, most likely for lack of memory."
            return (
                self._abandon(task, reason)
                if attempt.lapses == MAX_KILLS
                else Report(JobState.FAILED, reason)
            )
        try:
            report = self.analyst.run(task)
            if (
                attempt.slices
                and is_partial_negative(report.summary)
                and is_split(self.store, attempt.job_id)
            ):
                remove(task.folder)
                return self.analyst.run(replace(task, skip=SPLIT))
            return report
        except Crash as crash:
            count = attempt.failures + 1
            log.warning("attempt failed", job=attempt.job_id, attempt=count, reason=": ".join(crash.args))
            if count < MAX_ATTEMPTS or isinstance(crash, Killed):
                raise
            return self._abandon(task, f"The analysis {crash.args[0]}. It was tried {count} times.")

    def _abandon(self, task: Task, reason: str) -> Report:
        """Say "Not analysed" in the study, unless even the header is too much."""
        remove(task.folder)
        try:
            return self.analyst.run(replace(task, abandon=reason))
        except Crash:
            remove(task.folder)
            return Report(JobState.FAILED, reason)
