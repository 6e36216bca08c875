"""Writes that come while a transaction is under way share the next one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from sqlalchemy import event, select

from kubnode.config import NodeSettings
from kubnode.store import audit, tables
from kubnode.store.commits import Write
from tests.support.programs import wait_until


@pytest.fixture
def settings(tmp_path):
    return NodeSettings(data_dir=tmp_path / "data")


def note(number, connection):
    audit.record(connection, "received", str(number))
    if number < 0:
        raise ValueError("a bad write")
    return number


def noted(store):
    with store.reading() as connection:
        return sorted(map(int, connection.scalars(select(tables.audit.c.party))))


def run_together(store, *numbers):
    """They all come during the transaction of a write of 0."""
    writes, under_way = [Write(partial(note, number)) for number in numbers], threading.Event()

    def hold(connection):
        under_way.set()
        wait_until(lambda: len(store.commits._waiting) > len(writes), "the others")
        return note(0, connection)

    with ThreadPoolExecutor(len(writes) + 1) as threads:
        threads.submit(store.commits.run, Write(hold))
        under_way.wait()
        return writes, [threads.submit(store.commits.run, write) for write in writes]


def test_those_who_wait_share_one_commit_and_each_gets_its_own_answer(store):
    commits = []
    event.listen(store.engine, "commit", commits.append)
    _, answers = run_together(store, 1, 2, 3)
    assert ([answer.result() for answer in answers], len(commits)) == ([1, 2, 3], 2)
    assert noted(store) == [0, 1, 2, 3]


def test_a_bad_write_fails_alone_and_leaves_nothing(store):
    writes, answers = run_together(store, 1, -1, 2)
    assert [type(answer.exception()) for answer in answers] == [type(None), ValueError, type(None)]
    assert ([write.may_be_committed for write in writes], noted(store)) == ([True, False, True], [0, 1, 2])


def test_a_commit_that_fails_is_a_failure_for_all_in_it_and_not_for_the_next(store):
    faults = iter([None, OSError("the disk"), None])

    @event.listens_for(store.engine, "commit")
    def fail(connection):
        if fault := next(faults):
            connection.connection.rollback()
            raise fault

    writes, answers = run_together(store, 1, 2)
    assert [type(answer.exception()) for answer in answers] == [OSError, OSError]
    assert all(write.may_be_committed for write in writes)
    assert (store.commits.run(Write(partial(note, 3))), noted(store)) == (3, [0, 3])
