"""The data loader: each step's batch, made in this process or by workers. Workers never import Keras."""

from __future__ import annotations

import multiprocessing
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import cv2
import numpy as np

from kubnode.parallel import follow_parent

Batch = tuple[Any, ...]
Batches = Callable[[np.random.Generator], Batch]
Feed = Callable[[int], Batch]
Memory = Any  # a multiprocessing.RawArray of bytes

ALIGNMENT = 64
SLOTS_PER_WORKER = 2


@contextmanager
def open_feed(batches: Batches, seed: int, workers: int) -> Iterator[Feed]:
    """A function from step to batch. A step's batch is the same however many workers there are."""
    seeded = _SeededFeed(batches, seed)
    if not workers:
        yield seeded
        return
    context = multiprocessing.get_context("spawn")
    source = _SharedWriter(seeded)
    shared = context.RawArray("B", source.size)
    slot_size = _SharedWriter(seeded(0)).size
    slots = [context.RawArray("B", slot_size) for _ in range(SLOTS_PER_WORKER * workers)]
    pool = ProcessPoolExecutor(workers, context, _start_worker, (source.put(shared), shared, slots))
    try:
        yield _Prefetcher(pool, slots)
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class _SeededFeed:
    batches: Batches
    seed: int

    def __call__(self, step: int) -> Batch:
        return self.batches(np.random.default_rng((self.seed, step)))


@dataclass(frozen=True)
class _SharedPickle:
    """A pickle whose arrays are in shared memory. `spans` has the offset and length of each."""

    pickled: bytes
    spans: list[tuple[int, int]]

    def view(self, memory: Memory) -> Any:
        whole = memoryview(memory).cast("B").toreadonly()
        return pickle.loads(self.pickled, buffers=[whole[start : start + n] for start, n in self.spans])

    def copy(self, memory: Memory) -> Any:
        whole = np.frombuffer(memory, np.uint8)
        buffers = [whole[start : start + n].copy() for start, n in self.spans]
        return pickle.loads(self.pickled, buffers=buffers)


class _SharedWriter:
    """Writes a value to shared memory. A pipe is too slow for batches of many megabytes."""

    def __init__(self, value: object) -> None:
        self._buffers: list[pickle.PickleBuffer] = []
        self._pickled = pickle.dumps(value, protocol=5, buffer_callback=self._buffers.append)
        sizes = (-(-buffer.raw().nbytes // ALIGNMENT) * ALIGNMENT for buffer in self._buffers)
        self._edges = list(accumulate(sizes, initial=0))
        self.size = self._edges[-1] + ALIGNMENT

    def put(self, memory: Memory) -> _SharedPickle:
        whole = np.frombuffer(memory, np.uint8)
        spans = []
        for buffer, (start, _) in zip(self._buffers, pairwise(self._edges), strict=True):
            content = np.frombuffer(buffer.raw(), np.uint8)
            whole[start : start + content.size] = content
            spans.append((start, content.size))
        return _SharedPickle(self._pickled, spans)


class _Prefetcher:
    """Has the workers fill each slot of shared memory with the batch of an upcoming step."""

    def __init__(self, pool: ProcessPoolExecutor, slots: list[Memory]) -> None:
        self._pool, self._slots = pool, slots
        self._pending: dict[int, tuple[int, Future[_SharedPickle]]] = {}
        self._lock = threading.Lock()

    def __call__(self, step: int) -> Batch:
        with self._lock:
            for upcoming in range(step, step + len(self._slots)):
                self._submit(upcoming)
            slot = step % len(self._slots)
            batch: Batch = self._pending[slot][1].result().copy(self._slots[slot])
            return batch

    def _submit(self, step: int) -> None:
        slot = step % len(self._slots)
        if slot in self._pending:
            submitted, future = self._pending[slot]
            if submitted == step:
                return
            future.result()  # A worker may still be writing there.
        self._pending[slot] = step, self._pool.submit(_make_batch, step, slot)


_worker: tuple[Feed, list[Memory]]


def _start_worker(pickled_feed: _SharedPickle, shared: Memory, slots: list[Memory]) -> None:
    global _worker
    follow_parent()
    cv2.setNumThreads(1)
    _worker = pickled_feed.view(shared), slots


def _make_batch(step: int, slot: int) -> _SharedPickle:
    feed, slots = _worker
    batch = feed(step)
    writer = _SharedWriter(batch)
    if writer.size > len(slots[slot]):  # Slots have the size of the first batch.
        return _SharedPickle(pickle.dumps(batch), [])
    return writer.put(slots[slot])
