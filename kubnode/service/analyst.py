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
from kubnode.service.child import Crash, ModelLoader, NoModel, Outage, Ready, Task

DEADLINE_S = 60.0  # for one attempt
LOAD_DEADLINE_S = 300.0

log = structlog.get_logger()


class Analyst:
    def __init__(self, load: ModelLoader, deadline_s: float = DEADLINE_S) -> None:
        self._load, self._deadline_s = load, deadline_s
        self._process: BaseProcess | None = None
        self._pipe: Connection | None = None
        self._ready = self._closed = False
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
            self._process = context.Process(target=child.main, args=(theirs, self._load, self._deadline_s))
            self._ready = False
            with theirs:
                self._process.start()

    def prepare(self) -> None:
        """Return once a child holds the model. Raises NoModel."""
        self.spawn()
        if not self._ready:
            try:
                ready = self._exchange(None, LOAD_DEADLINE_S)
            except Crash as crash:
                raise NoModel(f"loading it {crash.args[0]}") from crash
            assert isinstance(ready, Ready) and self._process is not None
            self._ready = True
            log.info("model loaded", **vars(ready), pid=self._process.pid)

    def run(self, task: Task) -> Report:
        """Raises Crash or Outage. After a crash the next task gets a fresh child."""
        try:
            self.prepare()
        except NoModel as error:
            raise Outage(f"The model cannot be loaded: {error}") from error
        report = self._exchange(task, self._deadline_s)
        assert isinstance(report, Report)
        return report

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _exchange(self, task: Task | None, deadline_s: float) -> object:
        assert self._pipe is not None
        try:
            if task is not None:
                self._pipe.send(task)
            on_time = self._pipe.poll(deadline_s)
            reply = self._pipe.recv() if on_time else Crash(f"took longer than {deadline_s:g} s")
        except (EOFError, OSError):
            reply = Crash(f"crashed ({self._kill()})")
        if isinstance(reply, Crash | NoModel):
            self._kill()
            raise Outage("The node was stopped.") if self._closed else reply
        if isinstance(reply, Outage):
            raise reply
        return reply

    def _kill(self) -> str:
        """Returns how the child ended."""
        with self._lock:
            if self._process is None:
                return "never started"
            self._process.kill()
            self._process.join()
            status = self._process.exitcode or 0
        return f"exit status {status}" if status >= 0 else str(signal.strsignal(-status)).lower()
