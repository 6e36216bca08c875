"""Shares `limits.associations` fairly among the peers. Each admitted storage association takes one slot."""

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
# When there are more peers than slots, a peer can lose its only slot after either of these.
IDLE_S = 10.0  # without an object; a C-ECHO does not count
MAX_HOLD_S = 300.0  # in all, however busy or slow it is


class Slots:
    def __init__(self) -> None:
        self._waiting: list[PduStream] = []  # oldest first
        self._held: dict[PduStream, Slot] = {}
        self._changed = threading.Condition()
        self._is_closed = False

    @contextmanager
    def connected(self, stream: PduStream) -> Iterator[None]:
        """Past MAX_WAITING, drop the oldest from the address with most, so idle ones block no caller."""
        with self._changed:
            self._waiting.append(stream)
            if len(self._waiting) > MAX_WAITING:
                counts = Counter(each.address for each in self._waiting)
                oldest = max(self._waiting, key=lambda each: counts[each.address])
                self._waiting.remove(oldest)
                oldest.disconnect()
            if self._is_closed:
                stream.disconnect()
        try:
            yield
        finally:
            with self._changed:
                if stream in self._waiting:
                    self._waiting.remove(stream)

    @contextmanager
    def acquire(self, stream: PduStream, peer: str, limit: int) -> Iterator[Slot]:
        """One peer may take every slot, until another needs one. Raises Rejected if none can be had."""
        with self._changed:
            now, held = monotonic(), [slot for slot in self._held.values() if not slot.is_reclaimed]
            if len(held) >= limit:
                if (reclaimable := slot_to_reclaim(held, peer, now)) is None:
                    reason = f"{limit} associations are open, which is limits.associations."
                    raise Rejected(reason, LOCAL_LIMIT_EXCEEDED)
                reclaimable.is_reclaimed = True
                reclaimable.stream.disconnect(
                    f"Its slot went to {peer}, as all {limit} of limits.associations were in use"
                )
            if stream in self._waiting:
                self._waiting.remove(stream)
            slot = self._held[stream] = Slot(peer, stream, now, now)
        try:
            yield slot
        finally:
            with self._changed:
                del self._held[stream]
                self._waiting.append(stream)
                self._changed.notify_all()

    def close(self, grace_s: float, cleanup_s: float) -> None:
        """Wait `grace_s` for the associations to end, disconnect the rest, and wait `cleanup_s` more."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._held, grace_s)
            for stream in (*self._waiting, *self._held):
                stream.disconnect()
            self._changed.wait_for(lambda: not self._held, cleanup_s)


@dataclass
class Slot:
    peer: str
    stream: PduStream
    taken_at: float
    used_at: float  # when its last object ended
    is_storing: bool = False
    is_reclaimed: bool = False  # it is disconnected, and its thread is about to end

    @contextmanager
    def storing(self) -> Iterator[None]:
        self.is_storing = True
        try:
            yield
        finally:
            self.used_at, self.is_storing = monotonic(), False

    def has_expired(self, now: float) -> bool:
        return now - self.taken_at >= MAX_HOLD_S or (not self.is_storing and now - self.used_at >= IDLE_S)


def slot_to_reclaim(slots: Collection[Slot], peer: str, now: float) -> Slot | None:
    """For a peer that finds none free: the least used slot of the peer that has most, if that is fairer."""
    held = Counter(slot.peer for slot in slots)
    reclaimable = [slot for slot in slots if held[slot.peer] > held[peer] + 1]
    if not reclaimable and not held[peer]:
        reclaimable = [slot for slot in slots if slot.has_expired(now)]
    return min(reclaimable, key=lambda slot: (-held[slot.peer], slot.is_storing, slot.used_at), default=None)
