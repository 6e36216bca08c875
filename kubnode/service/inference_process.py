"""The process that runs the pipeline. `InferenceProcess` controls it; `main` runs in it.

The worker imports this module too, so the pixel libraries are imported inside the functions.
"""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import TYPE_CHECKING, cast

import structlog

from kubnode.config import ModelSettings
from kubnode.dicom.memory import OUT_OF_MEMORY, is_lack_of_memory
from kubnode.parallel import silence_libraries
from kubnode.service.inference_tasks import MAX_PRIORS, EarlyTask, Outage, Task, do_early_task, do_task
from kubnode.service.loading import loading
from kubnode.service.logs import locate

if TYPE_CHECKING:
    from kubnode.findings import ModelIdentity
    from kubnode.pipeline.models import Models
    from kubnode.queue.attempts import ResultValues

ModelLoader = Callable[[], "Models"]  # picklable

DEADLINE_S = 60.0  # for one attempt
SLICE_S = 0.1  # more for each slice of a CT
LOAD_DEADLINE_S = 300.0
ASK_EVERY_S = 0.03  # whether early work must stop
STOP_DEADLINE_S = 3.0  # for it to stop, before its process is replaced
NICENESS = 5  # about a third of a live job's share of a core; with less, its jobs could miss their deadline

log = structlog.get_logger()


@dataclass(frozen=True)
class Ready:
    models: dict[str, dict[str, str | float]]
    device: str
    unused_gpu: str | None


class NoModel(Exception):
    """The model cannot be loaded."""


class Crash(Exception):
    """The attempt failed in a way that the image may have caused."""


class Killed(Crash):
    """By a person or a supervisor, or by the kernel for its memory."""


class InferenceProcess:
    def __init__(
        self, load: ModelLoader, device_setting: str = "auto", deadline_s: float = DEADLINE_S
    ) -> None:
        self._load, self._device_setting, self._deadline_s = load, device_setting, deadline_s
        self._process: BaseProcess | None = None
        self._pipe: Connection | None = None
        self._closed = self._is_background = False
        self.ready: Ready | None = None  # what the running process holds
        self.fault: str | None = None  # why the last process could not load it
        self._lock = threading.Lock()  # `close` comes from another thread

    def in_background(self) -> InferenceProcess:
        """One more, with the same models and a low priority."""
        load = partial(_load_at_low_priority, self._load)
        other = InferenceProcess(load, self._device_setting, self._deadline_s)
        other._is_background = True
        return other

    def spawn(self) -> None:
        """Start loading the model, unless a process is running. Does not wait."""
        with self._lock:
            if self._closed:
                raise Outage("The node was stopped.")
            if self._process is not None and self._process.is_alive():
                return
            # Not fork: this process has threads, and CUDA does not survive one.
            context = multiprocessing.get_context("spawn")
            if self._pipe is not None:
                self._pipe.close()
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=main, args=(theirs, self._load, self._device_setting))
            self.ready = None
            with theirs:
                self._process.start()

    def prepare(self) -> None:
        """Return once a process holds the model. Raises NoModel."""
        self.spawn()
        if self.ready:
            return
        try:
            ready = self._exchange(None, LOAD_DEADLINE_S)
        except (Crash, NoModel) as error:
            reason = f"model: loading it {error.args[0]}" if isinstance(error, Crash) else str(error)
            self.fault = f"The model is not loaded: {reason}"
            raise NoModel(reason) from error
        assert isinstance(ready, Ready) and self._process is not None
        self.ready, self.fault = ready, None
        log.info(
            "model loaded",
            **ready.models,
            device=ready.device,
            background=self._is_background or None,
            pid=self._process.pid,
        )
        if ready.unused_gpu:
            log.warning("GPU unused", reason=ready.unused_gpu)

    def run(self, task: Task) -> ResultValues:
        """Raises Crash or Outage. After a crash the next task gets a fresh process."""
        try:
            self.prepare()
        except NoModel as error:
            raise Outage(f"The model cannot be loaded: {error}") from error
        deadline_s = self._deadline_s + SLICE_S * task.slices
        deadline_s += sum(deadline_s + SLICE_S * len(prior.images) for prior in task.priors[:MAX_PRIORS])
        return cast("ResultValues", self._exchange(task, deadline_s))

    def run_early(self, task: EarlyTask, must_stop: Callable[[], bool]) -> bool | None:
        """Whether the images show the whole urinary tract, or None if it was stopped. Raises as `run`."""
        deadline_s = self._deadline_s + SLICE_S * task.slices
        return cast("bool | None", self._exchange(task, deadline_s, must_stop))

    def unload(self) -> None:
        """End the idle process, to free its memory. The next task starts another."""
        self._kill()
        self.ready = None

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _exchange(
        self, task: Task | EarlyTask | None, deadline_s: float, must_stop: Callable[[], bool] | None = None
    ) -> object:
        assert self._pipe is not None
        try:
            if task is not None:
                self._pipe.send((task, deadline_s))
            on_time = (
                _wait_or_stop(self._pipe, deadline_s, must_stop) if must_stop else self._pipe.poll(deadline_s)
            )
            reply = self._pipe.recv() if on_time else Crash(f"took longer than {deadline_s:g} s")
        except (EOFError, OSError):
            reply = _crash_for(self._kill())
        if isinstance(reply, Crash | NoModel):
            self._kill()
            raise Outage("The node was stopped.") if self._closed else reply
        if isinstance(reply, Outage):
            raise reply
        return reply

    def _kill(self) -> int:
        """Returns the process's exit status."""
        with self._lock:
            if self._process is None:
                return 0
            self._process.kill()
            self._process.join()
            return self._process.exitcode or 0


def _wait_or_stop(pipe: Connection, deadline_s: float, must_stop: Callable[[], bool]) -> bool:
    """Returns whether a reply has come."""
    deadline = monotonic() + deadline_s
    while not pipe.poll(ASK_EVERY_S) and monotonic() < deadline and not must_stop():
        pass
    if not pipe.poll():
        pipe.send(None)
    return pipe.poll(STOP_DEADLINE_S)


def main(parent: Connection, load: ModelLoader, device_setting: str) -> None:
    # Ctrl-C and systemd signal the whole group, and the parent wants the current job finished.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    silence_libraries()
    with suppress(EOFError, ConnectionError):  # the parent has gone
        try:
            with loading():
                models = load()
                from kubnode.inference.runtime import unused_gpu
                from kubnode.pipeline import warm_up
                from kubnode.service.early_cache import EarlyCache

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
        cache = EarlyCache(models)
        while True:
            if (message := parent.recv()) is None:  # the request to stop early work, which has ended
                continue
            task, deadline_s = message
            # The parent enforces the deadline. This ends a hang that has outlived the parent.
            faulthandler.dump_traceback_later(deadline_s + 10, exit=True)
            reply: object
            try:
                reply = (
                    do_early_task(task, cache, parent)
                    if isinstance(task, EarlyTask)
                    else do_task(task, models, cache)
                )
            except Exception as error:  # noqa: BLE001 - the edge of the process
                reply = Crash(
                    OUT_OF_MEMORY if is_lack_of_memory(error) else "met an internal error", locate(error)
                )
            faulthandler.cancel_dump_traceback_later()
            parent.send(reply)


def load_configured(settings: ModelSettings) -> Models:
    """Both models, at once. Raises NoModel, which names the key."""
    from kubnode.inference.bundle import BundleError
    from kubnode.pipeline.models import Models, load_ct_model, load_kub_model

    key = "model.kub" if settings.kub else "model"
    try:
        kub = load_kub_model(settings.kub, threshold=settings.threshold, device=settings.device)
        key = "model.ct" if settings.ct else "model"
        ct = load_ct_model(settings.ct, threshold=settings.ct_threshold, device=settings.device)
    except BundleError as error:
        raise NoModel(f"{key}: {error}") from error
    return Models(lambda: kub, lambda: ct)


def _load_at_low_priority(load: ModelLoader) -> Models:
    os.nice(NICENESS)
    return load()


def _crash_for(status: int) -> Crash:
    if status == -signal.SIGKILL:
        return Killed("was killed")
    how = f"exit status {status}" if status >= 0 else str(signal.strsignal(-status)).lower()
    return Crash(f"crashed ({how})")


def _named(identity: ModelIdentity) -> dict[str, str | float]:
    return {name: getattr(identity, name) for name in ("name", "version", "threshold", "digest")}
