"""Keeps couriers running for each destination in the settings, as they change."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

import structlog

from kubnode.config import RESULTS_FOLDER, Config
from kubnode.jobs.parcels import cancel_for_trial, peers_awaited
from kubnode.jobs.store import Store
from kubnode.service.courier import Courier
from kubnode.service.loop import Loop

TICK_S = 0.5
# When a trial ends, another machine may see the edit first. Its results must outlast that difference.
SETTINGS_LAG_S = 300.0

log = structlog.get_logger()


class Dispatch:
    def __init__(self, config: Callable[[], Config], store: Store, idle_s: float) -> None:
        self._config, self._store, self._idle_s = config, store, idle_s
        self._couriers: list[tuple[Courier, Loop]] = []
        self._names: set[str] = set()  # the destinations that have them
        self._followed: Config | None = None
        self._silent_since: float | None = None
        self._loop = Loop("dispatch", self._step)

    def start(self) -> None:
        self._step()
        self._loop.start()

    def wake(self) -> None:
        for _, loop in self._couriers:
            loop.wake()

    def drain(self, grace_s: float, put_back_s: float) -> None:
        """Send what is due now. A call that outlasts the grace is cut, and its results wait."""
        self._loop.stop()
        self._loop.join(put_back_s)
        self._stop_all(grace_s, when_idle=True)
        self._stop_all(0, when_idle=False)
        for courier, _ in self._couriers:
            courier.cut()
        self._stop_all(put_back_s, when_idle=False)

    def _step(self) -> float:
        if (config := self._config()) is not self._followed:
            self._follow(config)
            self._followed = config
        if config.node.silent:
            self._silent_since = self._silent_since or monotonic()
            if count := cancel_for_trial(self._store, min(monotonic() - self._silent_since, SETTINGS_LAG_S)):
                log.warning("results cancelled, as a silent trial began", count=count)
        else:
            self._silent_since = None
        return TICK_S

    def _follow(self, config: Config) -> None:
        """The courier of a peer that is gone stays, idle: it may be in the middle of a call."""
        names = {RESULTS_FOLDER, *(name for name, peer in config.peers.items() if peer.port)}
        for name in names - self._names:
            self._names.add(name)
            first = Courier(self._config, self._store, name, self._idle_s)
            for courier in (first, Courier(self._config, self._store, name, self._idle_s, beside=first)):
                loop = Loop(f"courier {name}", courier.step)
                # A copy, for the threads that wake them.
                self._couriers = [*self._couriers, (courier, loop)]
                loop.start()
        self.wake()
        for name in peers_awaited(self._store) - names:
            log.warning("results are waiting for a peer that the config no longer has", peer=name)

    def _stop_all(self, timeout_s: float, *, when_idle: bool) -> None:
        deadline = monotonic() + timeout_s
        for _, loop in self._couriers:
            loop.stop(when_idle=when_idle)
        for _, loop in self._couriers:
            loop.join(deadline - monotonic())
