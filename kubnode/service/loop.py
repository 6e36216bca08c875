"""A thread that works through a queue for as long as the node runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from kubnode.queue.leases import LEASE_S, Backoff, Lease, LeaseLost
from kubnode.service.logs import locate
from kubnode.store.database import describe

IDLE_S = 0.5  # new work wakes a loop at once; this finds the retries that have come due
POLL_S = 0.05  # where new work comes from another process

log = structlog.get_logger()


class Loop:
    """Calls `step`, waits the seconds that it returns, and calls it again."""

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self._step = step
        self._woken = threading.Event()
        self._last_step = self._stop_when_idle = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, *, when_idle: bool = False) -> None:
        """End after the step that is under way, or once there is nothing more to do now."""
        self._stop_when_idle, self._last_step = True, not when_idle
        self.wake()

    def join(self, timeout_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(timeout_s, 0))

    def _run(self) -> None:
        faults = 0
        while not self._last_step:
            self._woken.clear()
            stop_when_idle = self._stop_when_idle
            wait_s = None
            with surviving(self._thread.name):
                wait_s = self._step()
            faults = faults + 1 if wait_s is None else 0
            if wait_s is None:
                wait_s = Backoff(longest_s=10).after(faults)
            if wait_s and (stop_when_idle or self._last_step):
                return
            self._woken.wait(wait_s)


@contextmanager
def surviving(task: str) -> Iterator[None]:
    """Log a fault and let the thread continue. Claimed work is requeued when its lease runs out."""
    try:
        yield
    except LeaseLost:
        log.warning("lease lost; the work will be done again", task=task)
    except SQLAlchemyError as error:
        log.error("database fault", task=task, reason=describe(error))
    except OSError as error:
        log.error("system fault", task=task, reason=str(error))
    except Exception as error:  # noqa: BLE001 - the node runs with nobody watching
        log.error("unexpected fault", task=task, error=locate(error))


@contextmanager
def renewing(lease: Lease, engine: Engine) -> Iterator[None]:
    """Keep the lease for as long as the block runs."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_S / 4):
            with surviving("lease renewal"):
                lease.renew(engine)

    threading.Thread(target=renew, name="lease", daemon=True).start()
    try:
        yield
    finally:
        done.set()
