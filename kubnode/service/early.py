"""An idle worker reads a CT study's slices while they arrive, and analyses them during the quiet time.

Nothing is stored or sent from here. The study's job is made as always, and finds its result ready.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from uuid import uuid4

import structlog

from kubnode.config import Config
from kubnode.queue.attempts import kinds_for
from kubnode.queue.early import HOLD_S, HeldStudy, end_quiet_time, hold, hold_studies, images_after
from kubnode.queue.series import ChosenSeries
from kubnode.queue.studies import QuietStudy, StudyTimeouts, study_images
from kubnode.service.inference_process import Crash, InferenceProcess
from kubnode.service.inference_tasks import EarlyTask
from kubnode.service.loop import surviving
from kubnode.service.studies import plan
from kubnode.store.database import Store

IMAGES_AT_ONCE = 100
# Choosing takes time, so it is not repeated after each slice of a sender that opens an association for each.
PAUSE_S, MANY_IMAGES = 0.5, 100

log = structlog.get_logger()


@dataclass
class _Progress:
    last_id: int = 0  # of the images that were read
    unplanned: int = 0  # how many were read since the series were chosen
    to_analyse: list[ChosenSeries] = field(default_factory=list)
    finished: bool = False  # nothing better can follow, if each series covers the urinary tract
    given_up: bool = False


class EarlyAnalysis:
    def __init__(self, config: Callable[[], Config], store: Store, inference: InferenceProcess) -> None:
        self._config, self._store, self._inference = config, store, inference
        self._studies: dict[int, _Progress] = {}
        self.worker = uuid4().hex

    @property
    def has_studies(self) -> bool:
        return bool(self._studies)

    def step(self, is_job_due: Callable[[int], bool]) -> bool:
        """Returns whether there was work. It stops as soon as a job of another study is due."""
        held = hold_studies(self._store, self.worker)
        known, self._studies = self._studies, {one.id: self._studies.get(one.id, _Progress()) for one in held}
        if known.keys() - self._studies.keys():
            self._inference.run_early(EarlyTask(tuple(self._studies)), lambda: False)
        for study in held:
            progress = self._studies[study.id]
            try:
                if study.due_at and not progress.given_up and self._advance(study, progress, is_job_due):
                    return True
            except Crash as crash:  # its job will meet the same fault, and report it
                log.warning("early analysis failed", study=study.id, reason=": ".join(crash.args))
                self._studies = {
                    each: _Progress(given_up=one.given_up or each == study.id)
                    for each, one in self._studies.items()
                }
                return True
        return False

    def _advance(self, study: HeldStudy, progress: _Progress, is_job_due: Callable[[int], bool]) -> bool:
        store, kept = self._store, tuple(self._studies)
        if new := images_after(store, study.id, progress.last_id, IMAGES_AT_ONCE):
            progress.to_analyse, progress.finished = [], False
            task = EarlyTask(kept, study.id, tuple(new.values()), slices=len(new))
            if self._run(task, lambda: is_job_due(study.id)) is not None:
                progress.last_id, progress.unplanned = max(new), progress.unplanned + len(new)
            return True
        has_paused = study.still_s > PAUSE_S or (progress.unplanned >= MANY_IMAGES and not study.being_sent)
        if progress.unplanned and has_paused:
            chosen, gaps = plan(QuietStudy(study.id, 0, False, study_images(store, study.id)))
            to_analyse = [series for series in chosen if series.needs_a_worker]
            progress.finished = not gaps and bool(to_analyse) and all(one.finished for one in to_analyse)
            progress.to_analyse, progress.unplanned = [one for one in to_analyse if one.stacks], 0
            return True
        if progress.to_analyse:
            series, files = progress.to_analyse[0], images_after(store, study.id)
            images = tuple(files[image_id] for image_id in sorted(series.ids & files.keys()))
            kinds = kinds_for(study.request["routes"])
            covers = self._run(
                EarlyTask(kept, study.id, images, series.slices, kinds, series.stacks),
                lambda: is_job_due(study.id) or bool(images_after(store, study.id, progress.last_id, 1)),
            )
            if covers is not None:
                progress.to_analyse, progress.finished = progress.to_analyse[1:], progress.finished and covers
            return True
        if progress.finished and not study.being_sent:
            progress.finished = False
            if end_quiet_time(store, study, StudyTimeouts(self._config().node.quiet_s)):
                log.info("CT complete", study=study.id)
        return False

    def _run(self, task: EarlyTask, must_stop: Callable[[], bool]) -> bool | None:
        held_at = monotonic()

        def keep_holding() -> bool:
            nonlocal held_at
            with surviving("early analysis"):  # the process must still be stopped, and its reply read
                if monotonic() > held_at + HOLD_S / 3:
                    held_at = monotonic()
                    for study_id in task.kept:
                        hold(self._store, self.worker, study_id)
                return must_stop()
            return True

        return self._inference.run_early(task, keep_holding)
