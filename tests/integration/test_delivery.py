"""What a delivery worker records. It is stepped by hand, against a real peer."""

import threading

import pytest

from kubnode.admin.peers import send_now
from kubnode.admin.replaced import count_replaced
from kubnode.config import Config, NodeSettings
from kubnode.dicom.net.scu import StorageScu
from kubnode.queue.deliveries import Waiting, cancel_for_peer
from kubnode.queue.leases import Backoff
from kubnode.service import delivery
from kubnode.service.delivery import DeliveryWorkers
from kubnode.store.contacts import read_contact
from kubnode.store.database import open_store
from kubnode.store.tables import contacts, deliveries
from tests.support.films import save
from tests.support.jobs import analyse, let_time_pass, queue, rows
from tests.support.node import Archive, film
from tests.support.programs import wait_until


@pytest.fixture
def store(tmp_path):
    with open_store(NodeSettings(data_dir=tmp_path)) as store:
        yield store


def step(store, archive):
    delivery.DeliveryWorker(lambda: Config(peers={"pacs": archive.peer}), store, "pacs", 0).step()


def test_an_idle_peer_that_stores_but_declines_c_echo_counts_as_reachable_until_it_is_down(store):
    with Archive() as archive:
        step(store, archive)
    assert [(bool(row["reached_at"]), row["error"]) for row in rows(store, contacts)] == [(True, None)]
    step(store, archive)
    assert "Cannot connect" in rows(store, contacts)[0]["error"]


@pytest.mark.parametrize(
    ("answer", "listed"),
    [(lambda event: 0xA700, 0), (lambda event: event.assoc.abort() or 0, 1)],
    ids=["try later", "no answer"],
)
def test_a_replaced_result_is_listed_for_removal_unless_the_peer_said_no(store, answer, listed):
    analyse(store, "first", uid="1.2.3", pacs=["sc"])
    save(film(), next(store.spool.attempts.glob("*/sc.dcm")))
    with Archive(answer=answer) as archive:
        step(store, archive)
    analyse(store, "second", uid="1.2.3", pacs=["sc"])
    with store.reading() as connection:
        assert count_replaced(connection) == listed


def add_result(store, patient):
    analyse(store, patient, pacs=["sc"])
    (file,) = (each for each in store.spool.attempts.glob("*/sc.dcm") if b"DICM" not in each.read_bytes())
    save(film(PatientID=patient), file)


def patients(archive):
    return [each.PatientID for each in archive.stored]


def test_an_object_that_the_peer_keeps_hanging_up_on_delays_no_other_job(store):
    add_result(store, "bad")
    with Archive(
        answer=lambda event: (event.dataset.PatientID == "bad" and event.assoc.abort()) or 0
    ) as pacs:
        config = Config(peers={"pacs": pacs.peer})
        one = delivery.DeliveryWorker(lambda: config, store, "pacs", 0)
        assert one.step() == 0
        let_time_pass(store, 600, deliveries)
        add_result(store, "good")
        one.step()
    assert patients(pacs) == ["good"]


def test_a_fault_of_our_own_puts_that_result_back_with_its_cause(store, monkeypatch):
    def fail(*_):
        raise MemoryError

    add_result(store, "bad")
    monkeypatch.setattr(StorageScu, "store", fail)
    step(store, Archive())
    (row,) = rows(store, deliveries)
    assert (row["state"], row["failures"], "too little memory" in row["reason"]) == ("pending", 1, True)


def test_an_object_that_the_peer_stalls_on_delays_no_other_job(store, monkeypatch):
    monkeypatch.setattr(delivery, "SLOW_BATCH_S", 0.1)
    freed = threading.Event()
    add_result(store, "bad")
    add_result(store, "good")
    with Archive(
        answer=lambda event: (event.dataset.PatientID == "bad" and not freed.wait(100)) or 0
    ) as pacs:
        config = Config(peers={"pacs": pacs.peer})
        workers = DeliveryWorkers(lambda: config, store, 0.05)
        workers.start()
        try:
            wait_until(lambda: patients(pacs) == ["good"], "the other job's result")
        finally:
            freed.set()
            workers.drain(30, 1)
    assert patients(pacs) == ["good", "bad"]


def test_an_outage_keeps_its_start_and_its_back_off_ends_on_request_or_with_a_new_result(store, monkeypatch):
    monkeypatch.setattr(delivery, "UNREACHABLE", Backoff(3000, 3000))
    add_result(store, "first")
    pacs = Archive()
    config = Config(peers={"pacs": pacs.peer})
    worker = delivery.DeliveryWorker(lambda: config, store, "pacs", 0)

    def step_and_read():
        worker.step()
        with store.reading() as connection:
            return read_contact(connection, "pacs", config.peers["pacs"])

    down = step_and_read()
    assert down.down_since and down.next_try_at == pytest.approx(down.failed_at + 3000)
    add_result(store, "second")
    again = step_and_read()
    assert again.failed_at > down.failed_at and again.down_since == down.down_since
    for _ in range(2):  # at most one attempt for the new result itself
        again = step_and_read()
    with pacs:
        assert step_and_read() == again and not pacs.associations
        send_now(store, config, "pacs", "Ada")
        worker.step()
        back = step_and_read()
    assert sorted(patients(pacs)) == ["first", "second"]
    assert (back.error, back.down_since, back.next_try_at) == (None, None, None)


def test_an_object_that_arrives_after_its_peer_was_removed_counts_as_sent(store):
    add_result(store, "on its way")
    add_result(store, "waiting")
    queue(store)
    counts = []

    def remove_and_accept(event):
        with store.engine.begin() as connection:
            counts.append(cancel_for_peer(connection, "pacs"))
        return 0

    with Archive(answer=remove_and_accept) as pacs:
        step(store, pacs)
    assert counts == [Waiting(objects=1, being_sent=1, jobs=1)]
    assert [row["state"] for row in rows(store, deliveries)] == ["sent", "cancelled"]
