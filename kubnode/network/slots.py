"""Counts the receiver's connections. Only an admitted caller that may store takes a slot."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kubnode.network.admission import LOCAL_LIMIT_EXCEEDED, Rejected
from kubnode.network.link import Link

MAX_WAITING = 128  # connections without a slot, each of which holds a thread and a file descriptor


class Slots:
    def __init__(self) -> None:
        self._waiting: list[Link] = []  # oldest first
        self._seated: set[Link] = set()
        self._changed = threading.Condition()
        self._is_closed = False

    @contextmanager
    def connected(self, link: Link) -> Iterator[None]:
        """The oldest makes way, so that idle connections can never keep a real caller out."""
        with self._changed:
            self._waiting.append(link)
            if len(self._waiting) > MAX_WAITING:
                self._waiting.pop(0).cut()
            if self._is_closed:
                link.cut()
        try:
            yield
        finally:
            with self._changed:
                if link in self._waiting:
                    self._waiting.remove(link)

    @contextmanager
    def seated(self, link: Link, limit: int) -> Iterator[None]:
        with self._changed:
            if len(self._seated) >= limit:
                reason = f"{limit} associations are open, which is limits.associations."
                raise Rejected(reason, LOCAL_LIMIT_EXCEEDED)
            if link in self._waiting:
                self._waiting.remove(link)
            self._seated.add(link)
        try:
            yield
        finally:
            with self._changed:
                self._seated.remove(link)
                self._waiting.append(link)
                self._changed.notify_all()

    def close(self, grace_s: float, wind_up_s: float) -> None:
        """Those with a slot get the grace to finish. Then all are cut, and they get time to wind up."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._seated, grace_s)
            for link in (*self._waiting, *self._seated):
                link.cut()
            self._changed.wait_for(lambda: not self._seated, wind_up_s)
