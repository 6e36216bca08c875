import pytest
from pydicom import uid

from kubnode.config import Config
from kubnode.dicom.net.scp.negotiation import AssociationRequest, Rejected, admit, choose_syntax
from kubnode.dicom.net.scu import StoreOutcome, read_status
from kubnode.queue.leases import Backoff

SITE = Config(
    peers={
        "north": {"ae_title": "PACS", "host": "192.0.2.1", "port": 104},
        "south": {"ae_title": "PACS", "host": "192.0.2.2", "port": 104},
        "room": {"ae_title": "CR1", "allow_from": ["198.51.100.0/24", "localhost"], "results_to": ["north"]},
        "viewer": {"ae_title": "VIEWER", "host": "192.0.2.3", "port": 104, "allow_from": []},
    }
)


@pytest.mark.parametrize(
    ("title", "address", "peer"),
    [
        ("PACS", "192.0.2.1", "north"),
        ("PACS", "192.0.2.2", "south"),
        ("PACS", "::ffff:192.0.2.2", "south"),
        ("CR1", "198.51.100.77", "room"),
        ("CR1", "127.0.0.1", "room"),
    ],
)
def test_a_caller_is_known_by_title_and_address(title, address, peer):
    assert admit(SITE, AssociationRequest(title, "KUBNODE", address)).peer == peer


@pytest.mark.parametrize(
    ("calling", "called", "address", "reason"),
    [
        ("STRANGER", "KUBNODE", "192.0.2.1", "No peer has this AE title"),
        ("cr1", "KUBNODE", "127.0.0.1", 'peers.room has "CR1", and case counts'),
        ("PACS", "KUBNODE", "127.0.0.1", "allow_from"),
        ("VIEWER", "KUBNODE", "192.0.2.3", "allow_from"),
        ("PACS", "OTHER", "192.0.2.1", "AE title is KUBNODE"),
    ],
)
def test_anyone_else_is_rejected(calling, called, address, reason):
    with pytest.raises(Rejected, match=reason):
        admit(SITE, AssociationRequest(calling, called, address))


def test_a_caller_that_could_be_two_peers_is_rejected():
    hosts = {"named": "localhost", "numbered": "127.0.0.1"}
    twins = {name: {"ae_title": "PACS", "host": host, "port": 104} for name, host in hosts.items()}
    with pytest.raises(Rejected, match="could be"):
        admit(Config(peers=twins), AssociationRequest("PACS", "KUBNODE", "127.0.0.1"))


def test_a_node_with_no_peers_admits_any_local_caller_and_no_other():
    assert admit(Config(), AssociationRequest("ANYONE", "ANY-SCP", "127.0.0.1")).peer is None
    with pytest.raises(Rejected):
        admit(Config(), AssociationRequest("ANYONE", "KUBNODE", "192.0.2.1"))


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        ([uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian], uid.ExplicitVRLittleEndian),
        ([uid.JPEGLSLossless, uid.ExplicitVRLittleEndian], uid.JPEGLSLossless),
        ([uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian], uid.ImplicitVRLittleEndian),
        ([uid.JPEG2000], uid.JPEG2000),
    ],
)
def test_a_sender_is_never_asked_to_lose_anything(offered, chosen):
    assert choose_syntax(offered) == chosen


@pytest.mark.parametrize(
    ("outcome", "statuses"),
    [
        (StoreOutcome.STORED, [0x0000, 0xB000, 0xB007, 0xBFFF, 0x0111]),
        (StoreOutcome.LATER, [0xA700, 0xA7FF, 0x0110, 0x0213]),
        (StoreOutcome.REFUSED, [0xA900, 0xC000, 0x0122, 0x1234]),
    ],
)
def test_statuses(outcome, statuses):
    assert {read_status(status).outcome for status in statuses} == {outcome}


def test_back_off_doubles_up_to_its_cap_and_stays_there():
    assert [Backoff(1, 60).after(n) for n in (1, 2, 3, 6, 7, 10**6)] == [1, 2, 4, 32, 60, 60]
