"""What the inference process is asked to do, and how it does it.

The worker imports this module too, so the pixel libraries are imported inside the functions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from kubnode.dicom.memory import is_lack_of_memory
from kubnode.interruption import Interrupted, interruptible
from kubnode.service.result_files import ResultFiles

if TYPE_CHECKING:
    from kubnode.dicom.read.ct.stacks import StackRecord
    from kubnode.findings import EarlierResult
    from kubnode.pipeline.models import Models
    from kubnode.queue.attempts import ResultValues
    from kubnode.queue.priors import PriorFiles
    from kubnode.service.early_cache import EarlyCache

MAX_PRIORS = 4  # films or CT acquisitions of one earlier study


@dataclass(frozen=True)
class Task:
    images: tuple[Path, ...]
    kinds: frozenset[str]  # with none, nothing is analysed, and only the pixels' digest is reported
    folder: Path
    slices: int = 0
    earlier: tuple[EarlierResult, ...] = ()
    skip: str | None = None  # the headers already show why it cannot be analysed
    stacks: Sequence[StackRecord] = ()  # of a CT; none in a job that an earlier release queued
    abandon: str | None = None  # with a reason here, only the header is read, to say "Not analysed"
    priors: tuple[PriorFiles, ...] = ()  # with any, the images are compared with one of them


@dataclass(frozen=True)
class EarlyTask:
    """For a CT study that has no job yet. With `stacks` the images are analysed; without, only read."""

    kept: tuple[int, ...]  # the studies whose early work is still wanted
    study_id: int | None = None
    images: tuple[Path, ...] = ()
    slices: int = 0
    kinds: frozenset[str] = frozenset()
    stacks: Sequence[StackRecord] = ()


class Outage(Exception):
    """The attempt failed in a way that the image did not cause."""


def do_early_task(task: EarlyTask, cache: EarlyCache, parent: Connection) -> bool | None:
    cache.keep_only(task.kept)
    try:
        with interruptible(parent.poll):
            if task.study_id and task.stacks:
                return cache.analyse(task.study_id, task.images, task.kinds, task.stacks)
            if task.study_id:
                cache.read(task.study_id, task.images)
    except Interrupted:
        return None
    return False


def do_task(task: Task, models: Models, cache: EarlyCache) -> ResultValues | Outage:
    from kubnode import pipeline

    if task.priors:
        return _compare(task, models)
    if not task.kinds:
        unread = task.abandon or task.skip
        digest = None if unread else pipeline.read_pixels_digest(task.images, models, task.stacks)
        return {"outcome": "skipped", "pixels_digest": digest}
    if task.abandon:
        result = pipeline.abandon(task.images, models, task.abandon, task.kinds)
    elif task.skip:
        result = pipeline.skip(task.images, models, task.skip, task.kinds, task.earlier)
    elif not task.stacks:
        result = pipeline.process(task.images, models, task.kinds, task.earlier)
    elif not task.earlier and (ready := cache.take_result(task.images, task.kinds, task.stacks)):
        return _save(ready, task.folder)
    else:
        sources = cache.sources(task.images)
        result = pipeline.process_series(sources, models, task.kinds, task.earlier, task.stacks)
    return _save(ResultFiles.of(result), task.folder)


def _compare(task: Task, models: Models) -> ResultValues | Outage:
    """A study's films may cover different parts, so the prior that leaves least unassessed is used."""
    from kubnode.pipeline.compare import compare_examined, examine_study

    later, made, reason = examine_study(task.images, models, task.stacks), [], None
    for prior in task.priors[:MAX_PRIORS]:
        earlier = examine_study(prior.images, models, prior.stacks)
        result = compare_examined(earlier, later, task.kinds, task.earlier)
        if result.comparison is None:
            reason = result.analysis.reason
            continue
        unassessed = sum(stone["change"] == "not_assessed" for stone in result.comparison["stones"])
        made.append((unassessed, prior.number, earlier.pixels_digest, earlier.key, result))
        if not unassessed:
            break
    if not made:
        return {"outcome": "skipped", "reason": reason}
    _, number, pixels, key, result = min(made)
    if isinstance(values := _save(ResultFiles.of(result), task.folder), Outage):
        return values
    values["pixels_digest"] = values["slice_digests"] = None  # or it would count as a copy of the image
    values["prior"], values["prior_pixels"], values["prior_key"] = number, pixels, key
    return values


def _save(files: ResultFiles, folder: Path) -> ResultValues | Outage:
    try:
        files.write(folder)
    except OSError as error:
        if is_lack_of_memory(error):
            raise
        return Outage(f"The results could not be written: {error.strerror}.")
    return files.values
