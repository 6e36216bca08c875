"""Claims one job at a time, runs it in the inference process, and commits the result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from time import monotonic

import structlog
from sqlalchemy import ColumnElement, true

from kubnode.config import Config
from kubnode.findings import EarlierResult, Outcome
from kubnode.queue.attempts import Attempt, ResultValues, claim_job, commit_job, is_job_due, put_job_back
from kubnode.queue.early import is_free_for
from kubnode.queue.leases import Backoff
from kubnode.queue.priors import NOT_KEPT
from kubnode.queue.replacement import WAITING, kind_of
from kubnode.queue.series import is_split, wait_for_the_rest
from kubnode.queue.studies import StudyTimeouts
from kubnode.service.early import EarlyAnalysis
from kubnode.service.inference_process import Crash, InferenceProcess, Killed, NoModel
from kubnode.service.inference_tasks import Outage, Task
from kubnode.service.loop import POLL_S, renewing
from kubnode.service.priors import archive_with_priors
from kubnode.store.database import Store
from kubnode.store.spool import remove
from kubnode.store.tables import JobState

MAX_ATTEMPTS = 3
MAX_KILLS = 10  # one kill may have any cause; this many mean that the image needs too much memory
OUTAGE_WAIT_S = 10.0
SPLIT = "The patient's details changed within the series, and this is only part of it. Send the study again."

log = structlog.get_logger()


@dataclass(frozen=True)
class Worker:
    config: Callable[[], Config]
    store: Store
    inference: InferenceProcess
    on_results: Callable[[], None]
    idle_s: float
    check_clock: Callable[[], None] = lambda: None
    takes: Callable[[], ColumnElement[bool]] = true  # which jobs
    early: EarlyAnalysis | None = None

    def step(self) -> float:
        """Do one job, if one is due. Returns the seconds until it is worth asking again."""
        try:
            self.inference.prepare()
        except NoModel as error:
            log.error("model not loaded; jobs are waiting", reason=str(error))
            return OUTAGE_WAIT_S
        except Outage:
            return OUTAGE_WAIT_S
        self.store.spool.check_mounted()
        if (attempt := claim_job(self.store, *self._jobs(), silent=self.config().node.silent)) is None:
            return self._work_ahead()
        started = monotonic()
        try:
            with renewing(attempt.lease, self.store.engine):
                result = self._analyse(attempt)
        except Outage as outage:
            log.warning("job put back", job=attempt.job_id, reason=str(outage))
            put_job_back(self.store, attempt, str(outage), wait_s=0, failed=False)
            return OUTAGE_WAIT_S
        except Crash as crash:
            killed = isinstance(crash, Killed)
            wait_s = Backoff().after(attempt.failures + attempt.kills + 1)
            reason = f"The analysis {crash.args[0]}."
            put_job_back(self.store, attempt, reason, wait_s=wait_s, failed=not killed, killed=killed)
            return 0
        self.store.spool.check_mounted()  # or the image would fail for good, as a file that is missing
        if self._waits(attempt, result):
            log.info("job put back", job=attempt.job_id, reason=WAITING)
            return 0
        config = self.config()
        state, why = commit_job(
            self.store,
            attempt,
            result,
            positives_only=[name for name, peer in config.peers.items() if peer.send == "positive"],
            priors_at=archive_with_priors(config, attempt.history.job),
            sample_share=config.review.sample_share,
        )
        self.on_results()
        say = log.error if state is JobState.FAILED else log.info
        seconds = round(monotonic() - started, 2)
        say(f"job {state}", job=attempt.job_id, outcome=result["outcome"], reason=why, seconds=seconds)
        return 0

    def _jobs(self) -> list[ColumnElement[bool]]:
        return [self.takes(), is_free_for(self.early.worker)] if self.early else [self.takes()]

    def _work_ahead(self) -> float:
        if self.early is None:
            return self.idle_s
        try:
            if self.early.step(lambda study: is_job_due(self.store, *self._jobs(), not_of_study=study)):
                return 0
        except Outage:
            return OUTAGE_WAIT_S
        return POLL_S if self.early.has_studies else self.idle_s

    def _waits(self, attempt: Attempt, result: ResultValues) -> bool:
        """Only the pixels show that a CT is partial. A job that had a result before does not wait again.

        Nor does a backfill's, which has all that its archive holds.
        """
        job = attempt.history.job
        if job["study_id"] is None or job["result_key"] or job["backfill_id"] or not result.get("objects"):
            return False
        if not result.get("partial") and result.get("reason") != SPLIT:
            return False
        self.check_clock()
        return wait_for_the_rest(self.store, attempt, StudyTimeouts(self.config().node.quiet_s))

    def _analyse(self, attempt: Attempt) -> ResultValues:
        if attempt.history.job["compares"] and not (attempt.priors and attempt.images):
            return ResultValues(outcome=JobState.SKIPPED, reason=NOT_KEPT)
        earlier = earlier_results(attempt)
        task = Task(
            attempt.images,
            attempt.kinds,
            attempt.folder,
            attempt.slices,
            earlier,
            attempt.not_analysed,
            attempt.stacks,
            priors=attempt.priors,
        )
        if attempt.kills >= MAX_KILLS:
            reason = f"The analysis was killed {attempt.kills} times, most likely for lack of memory."
            if attempt.kills == MAX_KILLS:
                return self._abandon(task, reason)
            return ResultValues(outcome=JobState.FAILED, reason=reason)
        try:
            result = self.inference.run(task)
            partial_negative = result.get("partial") and result["outcome"] == Outcome.NO_STONE_DETECTED
            if attempt.slices and partial_negative and is_split(self.store, attempt.job_id):
                remove(task.folder)
                skipped = self.inference.run(replace(task, skip=SPLIT))
                # By these, a later job that has all of its slices is known as its correction.
                skipped["pixels_digest"] = result["pixels_digest"]
                skipped["slice_digests"] = result["slice_digests"]
                return skipped
            return result
        except Crash as crash:
            count = attempt.failures + 1
            log.warning("attempt failed", job=attempt.job_id, attempt=count, reason=": ".join(crash.args))
            if count < MAX_ATTEMPTS or isinstance(crash, Killed):
                raise
            return self._abandon(task, f"The analysis {crash.args[0]}. It was tried {count} times.")

    def _abandon(self, task: Task, reason: str) -> ResultValues:
        """Say "Not analysed" in the study, unless reading the header crashes too."""
        remove(task.folder)
        if task.priors:  # the study has its own result
            return ResultValues(outcome=JobState.FAILED, reason=reason)
        try:
            return self.inference.run(replace(task, abandon=reason))
        except Crash:
            remove(task.folder)
            return ResultValues(outcome=JobState.FAILED, reason=reason)


def earlier_results(attempt: Attempt) -> tuple[EarlierResult, ...]:
    """The results that this attempt may replace, and those whose UIDs it must not take."""
    now = datetime.now().astimezone()
    made = [row["id"] for row in attempt.history.all_jobs if row["objects"]]
    return tuple(EarlierResult(key, now, withdrawn=True) for key in attempt.withdrawn) + tuple(
        EarlierResult(
            job["result_key"],
            datetime.fromtimestamp(job["finished_at"] or job["created_at"]).astimezone(),
            job["study_uid"],
            frozenset(map(kind_of, job["objects"])),
            only_if_pixels,
            number=max(sum(each <= job["id"] for each in made), 1),
        )
        for job, only_if_pixels in attempt.history.earlier_results()
    )
