import multiprocessing
import os
import signal

import pytest

from kubnode import parallel as workers
from kubnode.parallel import map_shared


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_SHARING_S", -1)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)


def signed(number):
    if number < 0:
        raise ValueError("below zero")
    return number, os.getpid()


def signed_at_home_only(number):
    if number == 20 and multiprocessing.parent_process():
        os._exit(1)
    return signed(number)


@pytest.mark.parametrize("count", [0, 3, 40])
def test_quick_work_starts_no_process(count):
    assert list(map_shared(signed, range(count))) == [(number, os.getpid()) for number in range(count)]


def test_slow_work_is_shared_and_comes_back_in_order(eager):
    numbers, processes = zip(*map_shared(signed, range(40)), strict=True)
    assert numbers == tuple(range(40))
    assert processes[-1] != os.getpid()
    assert not multiprocessing.active_children()


def test_an_error_in_a_worker_reaches_the_caller(eager):
    with pytest.raises(ValueError, match="below zero"):
        list(map_shared(signed, [*range(20), -1]))


def test_what_a_dead_worker_leaves_is_done_by_the_caller(eager):
    made = list(map_shared(signed_at_home_only, range(40)))
    assert [number for number, _ in made] == list(range(40))
    assert made[20][1] == os.getpid()


def ignores_sigterm(_):
    return signal.getsignal(signal.SIGTERM) is signal.SIG_IGN


def test_workers_can_be_ended_although_their_parent_ignores_sigterm(eager):
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        first, *_, last = map_shared(ignores_sigterm, range(20))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (first, last) == (True, False)


def test_where_no_process_can_start_the_caller_does_it_all(eager, monkeypatch):
    def refuse(*arguments):
        raise OSError("no shared memory")

    monkeypatch.setattr(workers, "ProcessPoolExecutor", refuse)
    assert list(map_shared(signed, range(20))) == [(number, os.getpid()) for number in range(20)]
