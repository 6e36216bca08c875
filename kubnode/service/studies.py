"""Makes jobs of the CT studies that are quiet. It runs in a receiver, so an outage never counts as quiet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import structlog

from kubnode.config import Config
from kubnode.dicom.read.ct.choose import Choice, choose, is_first_rate
from kubnode.dicom.read.ct.slices import CtInstance
from kubnode.queue.clock import Clock
from kubnode.queue.series import ChosenSeries, close_study
from kubnode.queue.studies import (
    QuietStudy,
    StudyTimeouts,
    hold_interrupted,
    is_any_in_quiet_time,
    next_quiet_study,
    resume,
)
from kubnode.service.association_log import AssociationLog
from kubnode.service.ingest import low_disk_reason
from kubnode.service.logs import locate
from kubnode.store.database import Store

TICK_S = 0.25
SHORT_TICK_S = 0.04  # while a study's quiet time runs, which a worker may end

log = structlog.get_logger()


@dataclass
class StudyScheduler:
    config: Callable[[], Config]
    store: Store
    association_log: AssociationLog
    clock: Clock
    on_queued: Callable[[], None]
    _up_to_date: bool = False  # false at start, and after the database has been away

    def catch_up(self) -> StudyTimeouts:
        """Bring the studies' clocks up to date."""
        timeouts = StudyTimeouts(self.config().node.quiet_s)
        up_to_date, self._up_to_date = self._up_to_date, False
        self.clock.check()
        self.association_log.write(timeouts)
        if low_disk_reason(self.store.spool, self.config()):
            hold_interrupted(self.store, timeouts)
        if not up_to_date:
            resume(self.store, timeouts)
        self._up_to_date = True
        return timeouts

    def step(self) -> float:
        timeouts = self.catch_up()
        self._up_to_date = False
        if study := next_quiet_study(self.store, timeouts):
            self.clock.check()  # if the clock has jumped, this changes the study, which then stays open
            self._close(study)
        self._up_to_date = True
        return 0 if study else SHORT_TICK_S if is_any_in_quiet_time(self.store, timeouts) else TICK_S

    def _close(self, study: QuietStudy) -> None:
        try:
            chosen, gaps = plan(study)
        except Exception as error:  # noqa: BLE001 - one study must not hold up those behind it
            log.error("unexpected fault", task="choosing", study=study.id, error=locate(error))
            # The pipeline then gets the whole study. If it fails too, so does the job, with a reason.
            keys = frozenset(image.key for image in study.images)
            chosen, gaps = [ChosenSeries(study.images, len(study.images), keys)], False
        added = close_study(self.store, study, chosen, gaps=gaps)
        if gaps:
            log.warning("CT has gaps; waiting for more slices", study=study.id)
        if added:
            log.info("CT quiet", study=study.id, images=len(study.images), jobs=added)
            self.on_queued()


def plan(study: QuietStudy) -> tuple[list[ChosenSeries], bool]:
    """The series that can be chosen or skipped now, and whether a series is still waiting for slices."""
    described = [CtInstance.from_json(image.description) for image in study.images]
    images = {instance.key: image for instance, image in zip(described, study.images, strict=True)}
    frames = {instance.key: instance.frames for instance in described}

    def in_parts(choice: Choice) -> bool:
        keys = [key for key in choice.related_keys if is_first_rate(frames[key])]
        return (
            bool(choice.stacks)
            and len({images[key].association for key in (*keys, *choice.stacks[0].keys)}) > 1
        )

    choices = choose(described, still_coming=not study.overdue)
    gaps = not study.overdue and any(choice.has_gaps for choice in choices)
    if gaps:  # why the others are skipped may depend on how that one ends
        choices = [choice for choice in choices if choice.reason is None and not choice.has_gaps]
    return [
        ChosenSeries(
            tuple(images[key] for key in choice.keys),
            sum(len(frames[key]) for key in choice.keys),
            frozenset(images[key].key for key in choice.related_keys),
            choice.reason,
            choice.announce,
            [stack.to_record() for stack in choice.stacks],
            in_parts(choice),
            choice.seems_finished and not in_parts(choice),
        )
        for choice in choices
    ], gaps
