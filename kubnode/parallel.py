"""Work shared among threads, or among processes for libraries that hold the interpreter's lock."""

import logging
import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")
Made = TypeVar("Made")

WORTH_SHARING_S = 2.5  # a process takes about half a second to start
MAX_WORKERS = 4

_TRIED_FIRST = 8
_ITEMS_AT_ONCE = 8


def worker_count() -> int:
    """Of processes or threads, for one piece of work."""
    return min(os.cpu_count() or 1, MAX_WORKERS)


def map_shared(function: Callable[[Item], Made], items: Sequence[Item]) -> Generator[Made]:
    """As `map`. If the first few items prove slow, other processes take the rest, which must then pickle."""
    costs_s = []
    for item in items[:_TRIED_FIRST]:
        started = time.process_time()  # a codec may have threads of its own
        made = function(item)
        costs_s.append(time.process_time() - started)
        yield made
    done, workers = len(costs_s), worker_count()
    typical_s = sorted(costs_s)[done // 2] if done else 0
    if workers > 1 and typical_s * (len(items) - done) > WORTH_SHARING_S:
        # Where processes cannot start, or one dies or lacks memory, the rest is done here.
        with suppress(OSError, RuntimeError, MemoryError):
            for made in _in_a_pool(function, items[done:], workers):
                done += 1
                yield made
    yield from map(function, items[done:])


def map_in_threads(function: Callable[[Item], Made], items: Sequence[Item]) -> Generator[Made]:
    """As `map`. Closing it cancels the items that have not started."""
    with ThreadPoolExecutor(worker_count()) as pool:
        yield from pool.map(function, items)


def follow_parent() -> None:
    """For a worker as it starts: it leaves Ctrl-C to its parent, and ends with it, even after a kill."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def silence_libraries() -> None:
    """Their warnings and logs quote the values that they dislike, such as a name or a date of birth."""
    warnings.simplefilter("ignore")
    logging.disable()


def _in_a_pool(function: Callable[[Item], Made], items: Sequence[Item], workers: int) -> Iterator[Made]:
    # Not fork: the caller has threads, and CUDA does not survive one.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from pool.map(function, items, chunksize=_ITEMS_AT_ONCE)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    # The parent may ignore it, and a pool that has lost one worker ends the others with it.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    follow_parent()
    silence_libraries()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
