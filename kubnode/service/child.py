"""The worker's child process: it holds the models, and is the only one to decode pixels.

The parent imports this module too, so the pixel stack is imported inside the functions.
"""

from __future__ import annotations

import faulthandler
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from kubnode.config import ModelSettings
from kubnode.imaging.memory import OUT_OF_MEMORY, is_lack_of_memory
from kubnode.jobs.report import Earlier, Report
from kubnode.jobs.spool import make_durable, make_private_folder, result_file
from kubnode.service.loading import loading
from kubnode.service.logs import locate
from kubnode.workers import silence_libraries

if TYPE_CHECKING:
    from kubnode.analysis.model import Models
    from kubnode.findings import ModelIdentity
    from kubnode.pipeline import Result

ModelLoader = Callable[[], "Models"]  # picklable


@dataclass(frozen=True)
class Task:
    images: tuple[Path, ...]
    kinds: frozenset[str]  # with none, nothing is analysed, and only the pixels' digest is reported
    folder: Path
    slices: int = 0
    earlier: tuple[Earlier, ...] = ()
    skip: str | None = None  # the headers already show why it cannot be analysed
    abandon: str | None = None  # with a reason here, only the header is read, to say "Not analysed"


@dataclass(frozen=True)
class Ready:
    models: dict[str, dict[str, str | float]]
    device: str
    unused_gpu: str | None


class NoModel(Exception):
    """The model cannot be loaded."""


class Crash(Exception):
    """The attempt failed in a way that may be the image's doing."""


class Killed(Crash):
    """By a person or a supervisor, or by the kernel for its memory."""


class Outage(Exception):
    """The attempt failed in a way that is not the image's doing."""


def load_configured(settings: ModelSettings) -> Models:
    """Both models, at once. Raises NoModel, which names the key."""
    from kubnode.analysis.bundle import BundleError
    from kubnode.analysis.model import Models, load_ct_model, load_model

    key = "model.kub" if settings.kub else "model"
    try:
        kub = load_model(settings.kub, threshold=settings.threshold, device=settings.device)
        key = "model.ct" if settings.ct else "model"
        ct = load_ct_model(settings.ct, threshold=settings.ct_threshold, device=settings.device)
    except BundleError as error:
        raise NoModel(f"{key}: {error}") from error
    return Models(lambda: kub, lambda: ct)


def main(parent: Connection, load: ModelLoader, device_setting: str) -> None:
    # Ctrl-C and systemd signal the whole group, and the parent wants the job in hand finished.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    silence_libraries()
    with suppress(EOFError, ConnectionError):  # the parent has gone
        try:
            with loading():
                models = load()
                from kubnode.analysis.runtime import unused_gpu
                from kubnode.pipeline import warm_up

                warm_up()
        except Exception as error:
            if is_lack_of_memory(error):
                parent.send(Crash(OUT_OF_MEMORY))
            elif isinstance(error, NoModel):
                parent.send(error)
            else:
                raise
            return
        names = {"kub": _named(models.kub.identity), "ct": _named(models.ct.identity)}
        parent.send(Ready(names, models.kub.device, unused_gpu(models.kub.device, device_setting)))
        while True:
            task, deadline_s = parent.recv()
            # The parent enforces the deadline. This ends a hang that has outlived the parent.
            faulthandler.dump_traceback_later(deadline_s + 10, exit=True)
            reply = _attempt(task, models)
            faulthandler.cancel_dump_traceback_later()
            parent.send(reply)


def _named(identity: ModelIdentity) -> dict[str, str | float]:
    return {"name": identity.name, "version": identity.version, "threshold": identity.threshold}


def _attempt(task: Task, models: Models) -> Report | Crash | Outage:
    try:
        if not task.kinds:
            return _read_pixels(task, models)
        return _save(_process(task, models), task.folder)
    except Exception as error:  # noqa: BLE001 - the edge of the process
        return Crash(OUT_OF_MEMORY if is_lack_of_memory(error) else "met an internal error", locate(error))


def _read_pixels(task: Task, models: Models) -> Report:
    from kubnode.pipeline.pixels import read_pixels_digest

    digest = None if task.abandon or task.skip else read_pixels_digest(task.images, models)
    return Report("skipped", pixels_digest=digest)


def _process(task: Task, models: Models) -> Result:
    from kubnode import pipeline
    from kubnode.findings import EarlierResult

    if task.abandon:
        return pipeline.abandon(task.images, models, task.abandon, task.kinds)
    replaces = [
        EarlierResult(
            one.key,
            datetime.fromtimestamp(one.made_at).astimezone(),
            one.study_uid,
            one.kinds,
            one.only_if_pixels,
        )
        for one in task.earlier
    ]
    if task.skip:
        return pipeline.skip(task.images, models, task.skip, task.kinds, replaces=replaces)
    return pipeline.process(task.images, models, task.kinds, replaces=replaces)


def _save(result: Result, folder: Path) -> Report | Outage:
    try:
        for name, dataset in result.objects.items():
            make_private_folder(folder)
            dataset.save_as(result_file(folder, name), enforce_file_format=True)
            make_durable(result_file(folder, name))
    except OSError as error:
        # pydicom raises a new error around one that struck in the middle of an element.
        if (fault := _system_fault(error)) is None or is_lack_of_memory(error):
            raise
        return Outage(f"The results could not be written: {fault}.")
    return Report(
        str(result.analysis.outcome),
        result.analysis.reason,
        result.key,
        {name: str(dataset.SOPInstanceUID) for name, dataset in result.objects.items()},
        result.summary(),
        result.pixels_digest,
        frozenset(earlier.key for earlier in result.replaces),
    )


def _system_fault(error: BaseException | None) -> str | None:
    while error is not None and not getattr(error, "errno", None):
        error = error.__cause__
    return error.strerror if isinstance(error, OSError) else None
