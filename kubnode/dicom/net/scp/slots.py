"""Shares the receiver's connections among the peers. Only an admitted caller that may store takes a slot."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from kubnode.dicom.net.scp.negotiation import LOCAL_LIMIT_EXCEEDED, Rejected
from kubnode.dicom.net.scp.pdu import PduStream

MAX_WAITING = 128  # connections without a slot, each of which holds a thread and a file descriptor
# When there are more peers than slots, a peer gives up its only one after either of these.
IDLE_S = 10.0  # without an object; a C-ECHO is none
TURN_S = 300.0  # in all, however busy or slow it is


@dataclass
class Slot:
    peer: str
    link: PduStream
    taken_at: float
    used_at: float  # when its last object ended
    is_storing: bool = False
    is_given_up: bool = False  # its connection is cut, and its thread is about to end

    @contextmanager
    def storing(self) -> Iterator[None]:
        self.is_storing = True
        try:
            yield
        finally:
            self.used_at, self.is_storing = monotonic(), False

    def has_had_its_turn(self, now: float) -> bool:
        return now - self.taken_at >= TURN_S or (not self.is_storing and now - self.used_at >= IDLE_S)


def slot_to_give_up(slots: Collection[Slot], peer: str, now: float) -> Slot | None:
    """For a peer that finds none free: the least used slot of the peer that has most, if that is fairer."""
    held = Counter(slot.peer for slot in slots)
    spare = [slot for slot in slots if held[slot.peer] > held[peer] + 1]
    if not spare and not held[peer]:
        spare = [slot for slot in slots if slot.has_had_its_turn(now)]
    return min(spare, key=lambda slot: (-held[slot.peer], slot.is_storing, slot.used_at), default=None)


class Slots:
    def __init__(self) -> None:
        self._waiting: list[PduStream] = []  # oldest first
        self._seated: dict[PduStream, Slot] = {}
        self._changed = threading.Condition()
        self._is_closed = False

    @contextmanager
    def connected(self, link: PduStream) -> Iterator[None]:
        """The oldest from the address with most makes way, so idle connections keep no real caller out."""
        with self._changed:
            self._waiting.append(link)
            if len(self._waiting) > MAX_WAITING:
                counts = Counter(each.address for each in self._waiting)
                oldest = max(self._waiting, key=lambda each: counts[each.address])
                self._waiting.remove(oldest)
                oldest.cut()
            if self._is_closed:
                link.cut()
        try:
            yield
        finally:
            with self._changed:
                if link in self._waiting:
                    self._waiting.remove(link)

    @contextmanager
    def seated(self, link: PduStream, peer: str, limit: int) -> Iterator[Slot]:
        """One peer may take every slot, for as long as no other wants one."""
        with self._changed:
            now, held = monotonic(), [slot for slot in self._seated.values() if not slot.is_given_up]
            if len(held) >= limit:
                if (spare := slot_to_give_up(held, peer, now)) is None:
                    reason = f"{limit} associations are open, which is limits.associations."
                    raise Rejected(reason, LOCAL_LIMIT_EXCEEDED)
                spare.is_given_up = True
                spare.link.cut(f"Its slot went to {peer}, as all {limit} of limits.associations were in use")
            if link in self._waiting:
                self._waiting.remove(link)
            slot = self._seated[link] = Slot(peer, link, now, now)
        try:
            yield slot
        finally:
            with self._changed:
                del self._seated[link]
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
