"""The worker's child process: it holds the model, and is the only one to decode pixels.

The parent imports this module too, so the pixel stack is imported inside the functions.
"""

from __future__ import annotations

import faulthandler
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from kubnode.config import ModelSettings
from kubnode.jobs.report import Report
from kubnode.jobs.spool import make_durable, make_private_folder, result_file
from kubnode.service.logs import locate, silence_libraries

if TYPE_CHECKING:
    from kubnode.analysis.model import Model
    from kubnode.pipeline import Result

ModelLoader = Callable[[], "Model"]  # picklable


@dataclass(frozen=True)
class Task:
    images: tuple[Path, ...]
    kinds: frozenset[str]
    folder: Path
    abandon: str | None = None  # with a reason here, only the header is read, to say "Not analysed"


@dataclass(frozen=True)
class Ready:
    model: str
    threshold: float
    device: str


class NoModel(Exception):
    """The model cannot be loaded."""


class Crash(Exception):
    """The attempt failed in a way that may be the image's doing."""


class Outage(Exception):
    """The attempt failed in a way that is not."""


def load_configured(settings: ModelSettings) -> Model:
    from kubnode.analysis.model import load_model

    return load_model(settings.kub, threshold=settings.threshold, device=settings.device)


def main(parent: Connection, load: ModelLoader, deadline_s: float) -> None:
    # Ctrl-C and systemd signal the whole group, and the parent wants the film in hand finished.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    silence_libraries()
    from kubnode.analysis.bundle import BundleError

    with suppress(EOFError, ConnectionError):  # the parent has gone
        try:
            model = load()
        except BundleError as error:
            parent.send(NoModel(str(error)))
            return
        from kubnode.pipeline import warm_up

        warm_up()
        identity = model.identity
        parent.send(Ready(f"{identity.name} {identity.version}", identity.threshold, model.device))
        while True:
            task = parent.recv()
            # The parent enforces the deadline. This ends a hang that has outlived the parent.
            faulthandler.dump_traceback_later(deadline_s + 10, exit=True)
            reply = _attempt(task, model)
            faulthandler.cancel_dump_traceback_later()
            parent.send(reply)


def _attempt(task: Task, model: Model) -> Report | Crash | Outage:
    from kubnode import pipeline

    try:
        if task.abandon is None:
            return _save(pipeline.process(task.images, model, task.kinds), task.folder)
        return _save(pipeline.abandon(task.images, model, task.abandon, task.kinds), task.folder)
    except Exception as error:  # noqa: BLE001 - the edge of the process
        return Crash("met an internal error", locate(error))


def _save(result: Result, folder: Path) -> Report | Outage:
    try:
        for kind, dataset in result.objects.items():
            make_private_folder(folder)
            dataset.save_as(result_file(folder, kind), enforce_file_format=True)
            make_durable(result_file(folder, kind))
    except OSError as error:
        # pydicom raises a new error around one that struck in the middle of an element.
        if (fault := _system_fault(error)) is None:
            raise
        return Outage(f"The results could not be written: {fault}.")
    uids = {kind: str(dataset.SOPInstanceUID) for kind, dataset in result.objects.items()}
    return Report(str(result.analysis.outcome), result.analysis.reason, result.key, uids, result.summary())


def _system_fault(error: BaseException | None) -> str | None:
    while error is not None and not getattr(error, "errno", None):
        error = error.__cause__
    return error.strerror if isinstance(error, OSError) else None
