"""The feed of new results, and how a RIS among a job's peers bears on replacement."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from sqlalchemy import text

from kubnode.queue import attempts
from kubnode.queue.attempts import claim_job
from kubnode.queue.feed import add_to_feed, read_feed
from kubnode.queue.jobs import JobOptions
from kubnode.store.retention import forget
from tests.support.jobs import SUBJECT, analyse, commit, list_jobs, queue
from tests.support.programs import wait_until


def entries(store, after=0):
    with store.reading() as connection:
        return read_feed(connection, after, 100)


def test_a_job_that_finishes_late_comes_after_the_cursor(store):
    queue(store)
    slow = claim_job(store)
    analyse(store, "quick", pixels="quick")
    (seen,) = entries(store)
    commit(store, slow)
    assert [each.job_id for each in entries(store, seen.number)] == [slow.job_id] != [seen.job_id]


def test_no_entry_is_visible_before_an_earlier_one_is_committed(store, monkeypatch):
    queue(store), queue(store)
    first, second = claim_job(store), claim_job(store)
    added, may_commit = threading.Event(), threading.Event()

    def add_and_stall(connection, history):
        add_to_feed(connection, history)
        if not added.is_set():
            added.set()
            assert may_commit.wait(60)

    def second_waits():
        with store.reading() as connection:
            return connection.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted"))

    monkeypatch.setattr(attempts, "add_to_feed", add_and_stall)
    with ThreadPoolExecutor(2) as pool:
        commits = [pool.submit(commit, store, first, "first", pixels="first")]
        assert added.wait(60)
        commits.append(pool.submit(commit, store, second, "second", pixels="second"))
        if store.engine.dialect.name == "postgresql":
            wait_until(lambda: commits[1].done() or second_waits(), "the second commit")
        early = entries(store)
        may_commit.set()
    assert [each.result()[0] for each in commits] == ["done", "done"] and early == []
    assert [each.job_id for each in entries(store)] == [first.job_id, second.job_id]


def test_a_resend_and_a_silent_backfill_add_nothing_and_a_purged_result_is_left_out(store):
    analyse(store, uid="film"), analyse(store, uid="film")
    silent = JobOptions(silent=True, backfill_id=1, backfill_study_id=1)
    analyse(store, "old", pixels="old", terms=silent, ris=["oru"])
    assert list_jobs(store)[2].deliveries == ()
    assert [(each.job_id, each.is_current) for each in entries(store)] == [(1, True)]
    analyse(store, "kept nowhere", pixels="other", nobody=[])
    forget(store, [4])
    assert [(each.job_id, each.is_current) for each in entries(store)] == [(1, True), (4, False)]


def test_two_archives_that_share_a_ris_do_not_correct_each_other(store):
    analyse(store, "first", uid="film", pacs=["sc"], ris=["oru"])
    other = replace(SUBJECT, patient_id="B-1", filing="second patient")
    analyse(store, "second", uid="film", sender="vna", subject=other, vna=["sc"], ris=["oru"])
    assert [each.replaced_by for job in list_jobs(store) for each in (job, *job.deliveries)] == [None] * 6
