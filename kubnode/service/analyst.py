"""The parent's end of the child process: starts it, hands it tasks, and kills it when it is late."""

from __future__ import annotations

import multiprocessing
import signal
import threading
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import structlog

from kubnode.jobs.report import Report
from kubnode.service import child
from kubnode.service.child import Crash, Killed, ModelLoader, NoModel, Outage, Ready, Task

DEADLINE_S = 60.0  # for one attempt
SLICE_S = 0.1  # more for each slice of a CT
LOAD_DEADLINE_S = 300.0

log = structlog.get_logger()


class Analyst:
    def __init__(
        self, load: ModelLoader, device_setting: str = "auto", deadline_s: float = DEADLINE_S
    ) -> None:
        self._load, self._device_setting, self._deadline_s = load, device_setting, deadline_s
        self._process: BaseProcess | None = None
        self._pipe: Connection | None = None
        self._closed = False
        self.ready: Ready | None = None  # what the running child holds
        self.fault: str | None = None  # why the last child could not load it
        self._lock = threading.Lock()  # `close` comes from another thread

    def spawn(self) -> None:
        """Start loading the model, unless a child is running. Does not wait."""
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
            self._process = context.Process(
                target=child.main, args=(theirs, self._load, self._device_setting)
            )
            self.ready = None
            with theirs:
                self._process.start()

    def prepare(self) -> None:
        """Return once a child holds the model. Raises NoModel."""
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
        log.info("model loaded", **ready.models, device=ready.device, pid=self._process.pid)
        if ready.unused_gpu:
            log.warning("GPU unused", reason=ready.unused_gpu)

    def run(self, task: Task) -> Report:
        """Raises Crash or Outage. After a crash the next task gets a fresh child."""
        try:
            self.prepare()
        except NoModel as error:
            raise Outage(f"The model cannot be loaded: {error}") from error
        report = self._exchange(task, self._deadline_s + SLICE_S * task.slices)
        assert isinstance(report, Report)
        return report

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _exchange(self, task: Task | None, deadline_s: float) -> object:
        assert self._pipe is not None
        try:
            if task is not None:
                self._pipe.send((task, deadline_s))
            on_time = self._pipe.poll(deadline_s)
            reply = self._pipe.recv() if on_time else Crash(f"took longer than {deadline_s:g} s")
        except (EOFError, OSError):
            reply = _ending(self._kill())
        if isinstance(reply, Crash | NoModel):
            self._kill()
            raise Outage("The node was stopped.") if self._closed else reply
        if isinstance(reply, Outage):
            raise reply
        return reply

    def _kill(self) -> int:
        """Returns the child's exit status."""
        with self._lock:
            if self._process is None:
                return 0
            self._process.kill()
            self._process.join()
            return self._process.exitcode or 0


def _ending(status: int) -> Crash:
    if status == -signal.SIGKILL:
        return Killed("was killed")
    how = f"exit status {status}" if status >= 0 else str(signal.strsignal(-status)).lower()
    return Crash(f"crashed ({how})")
