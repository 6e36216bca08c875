"""What a courier records of its calls. It is stepped by hand, against a real peer."""

import pytest

from kubnode.config import Config, NodeSettings
from kubnode.jobs.replaced import count_stale
from kubnode.jobs.store import open_store
from kubnode.jobs.tables import contacts
from kubnode.service import courier
from tests.support.films import save
from tests.support.jobs import analyse, rows
from tests.support.node import Archive, film


@pytest.fixture
def store(tmp_path):
    with open_store(NodeSettings(data_dir=tmp_path)) as store:
        yield store


def step(store, archive):
    courier.Courier(lambda: Config(peers={"pacs": archive.peer}), store, "pacs", 0).step()


def test_an_idle_peer_that_stores_but_declines_c_echo_is_well_until_it_is_down(store, monkeypatch):
    monkeypatch.setattr(courier, "CHECK_S", -1)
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
        assert count_stale(connection) == listed
