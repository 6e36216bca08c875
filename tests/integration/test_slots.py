"""No peer keeps another from a slot."""

from contextlib import ExitStack

import pytest
from structlog.testing import capture_logs

from kubnode.dicom.net.ingest import AssociationEnd
from kubnode.dicom.net.scp import slots
from tests.support import wire
from tests.support.ingest import PACS, receiving
from tests.support.programs import wait_until
from tests.support.wire import Wire, data_pdu, value

PEERS = {"pacs": PACS, "room": PACS | {"ae_title": "CR1"}}


def echo(caller):
    caller.begin_store(CommandField=0x30, CommandDataSetType=0x0101)
    assert caller.response().Status == 0


def store(caller):
    caller.begin_store()
    caller.send(data_pdu(value(b"ab")))
    assert caller.response().Status == 0


def trickle(caller):
    caller.begin_store()
    caller.send(data_pdu(value(bytes(1000)))[:20])


def is_admitted(stack, scp, calling_ae):
    caller = stack.enter_context(Wire(scp.port))
    caller.send(wire.association_request(calling_ae=calling_ae))
    return caller.read()[0] == wire.ACCEPT


@pytest.mark.parametrize("hold", [echo, store, trickle, lambda caller: None])
def test_one_peer_may_use_every_slot_until_another_wants_its_share(tmp_path, hold):
    with receiving(tmp_path, peers=PEERS) as scp, ExitStack() as stack:
        for _ in range(32):
            hold(stack.enter_context(Wire(scp.port)).associate())
        store(stack.enter_context(Wire(scp.port)).associate(calling_ae="CR1"))
        assert not is_admitted(stack, scp, "PACS")
        assert [is_admitted(stack, scp, "CR1") for _ in range(16)] == [True] * 15 + [False]
        assert not is_admitted(stack, scp, "PACS")


def test_an_idle_association_loses_its_slot_before_one_that_carries_an_image(tmp_path):
    with (
        receiving(tmp_path, peers=PEERS, limits={"associations": 2}) as scp,
        Wire(scp.port).associate() as busy,
        Wire(scp.port).associate() as idle,
        capture_logs() as logs,
    ):
        busy.begin_store()
        wait_until(scp.files, "the file to be opened")
        with Wire(scp.port).associate(calling_ae="CR1"):
            assert idle.read()[0] in (None, wire.ABORT)
            wait_until(lambda: scp.ends, "the association's end")
            assert scp.ends == [(scp.associations[1], AssociationEnd.ABORTED)]
            assert "Its slot went to room" in logs[0]["reason"]
            busy.send(data_pdu(value(b"ab")))
            assert busy.response().Status == 0


@pytest.mark.parametrize(("hold", "limit"), [(echo, "IDLE_S"), (trickle, "MAX_HOLD_S")])
def test_a_peers_only_slot_is_kept_until_it_expires(tmp_path, monkeypatch, hold, limit):
    monkeypatch.setattr(slots, "IDLE_S", 600)
    with receiving(tmp_path, peers=PEERS, limits={"associations": 1}) as scp, ExitStack() as stack:
        hold(stack.enter_context(Wire(scp.port)).associate())
        assert not is_admitted(stack, scp, "CR1")
        monkeypatch.setattr(slots, limit, 0)
        assert not is_admitted(stack, scp, "PACS")
        assert is_admitted(stack, scp, "CR1")
