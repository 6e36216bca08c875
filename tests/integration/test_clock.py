"""A step of the clock, on both databases. Every stored time moves, and the monotonic clock with it."""

from time import monotonic

import pytest
from sqlalchemy import select

from kubnode.queue.attempts import claim_job
from kubnode.queue.clock import Clock
from kubnode.queue.deliveries import claim_batch
from kubnode.queue.leases import expire_leases
from kubnode.store import processes
from kubnode.store.tables import Now
from kubnode.store.tables import processes as process_rows
from tests.integration.test_studies import THICK, TIMEOUTS, Receiver
from tests.support.jobs import analyse, let_time_pass, queue, rows


@pytest.fixture(params=[3600, -3600], ids=["forward", "backward"])
def step(request, store, monkeypatch):
    clocks = [Clock(store, lambda: TIMEOUTS) for _ in "ab"]  # of two processes
    for clock in clocks:
        clock.check()

    def step():
        let_time_pass(store, request.param)
        monkeypatch.setattr("kubnode.queue.clock.monotonic", lambda: monotonic() - request.param)
        assert all(clock.steady_s() < 600 for clock in clocks)

    return step


def test_a_step_neither_cuts_an_open_association_short_nor_leaves_a_study_waiting(store, step):
    receiver = Receiver(store)
    receiver.after(0)
    receiver.receive(THICK, "whole", sender="vna")
    receiver.receive(THICK[:8], ending=None)
    step()
    assert receiver.after(0, alive=False) == []
    assert receiver.after(101, alive=False) == [("queued", 10)]


def test_after_a_step_what_was_due_is_due_and_a_lease_has_its_usual_time(store, step):
    analyse(store)
    queue(store)
    claim_job(store)
    waiting = queue(store)
    step()
    assert expire_leases(store.engine) == 0
    let_time_pass(store, 21)
    assert expire_leases(store.engine) == 1
    assert waiting in {claim_job(store).job_id for _ in "ab"} and claim_batch(store, "pacs")


def test_after_a_step_a_process_was_last_seen_just_now(store, step):
    processes.report(store, Receiver.process, models={}, faults=[])
    step()
    with store.reading() as connection:
        assert rows(store, process_rows)[0]["seen_at"] == pytest.approx(
            connection.scalar(select(Now())), abs=60
        )


def test_work_is_due_at_a_start_after_the_clock_was_set_back(store):
    number = queue(store)
    let_time_pass(store, -3600)
    Clock(store, lambda: TIMEOUTS).check()
    assert claim_job(store).job_id == number
