"""Association requests and replies as older devices write them."""

import struct

import pydicom
import pytest
from pydicom import uid
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID

from kubnode import __version__
from kubnode.dicom.net.scu import StorageScu, StoreOutcome, StoreResponse
from tests.support import wire
from tests.support.films import CR, save
from tests.support.ingest import receiving
from tests.support.node import Archive, film
from tests.support.wire import Wire, acceptance, answering, data_pdu, item, result, user_items, value

REQUEST = wire.association_request()
USER_INFORMATION = REQUEST.index(b"\x51\x00\x00\x04") - 4


def ending_with(items):
    body = REQUEST[6:USER_INFORMATION] + items
    return struct.pack(">BxI", 1, len(body)) + body


def with_user_item(kind, content):
    return ending_with(item(0x50, REQUEST[USER_INFORMATION + 4 :] + item(kind, content)))


REQUESTS = {
    "titles padded with NUL": REQUEST[:10] + REQUEST[10:42].replace(b" ", b"\0") + REQUEST[42:],
    "long version name": with_user_item(0x55, b"ACME WORKSTATION 4.2.1"),
    "version name padded with NUL": with_user_item(0x55, b"ACME_42\0"),
    "unknown user item": with_user_item(0x7F, b"ab"),
    "unknown item": ending_with(item(0x60, b"ab") + REQUEST[USER_INFORMATION:]),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_with_odd_unused_items_is_accepted(tmp_path, name):
    with receiving(tmp_path) as scp, Wire(scp.port) as caller:
        caller.send(REQUESTS[name])
        assert caller.read()[0] == wire.ACCEPT
        caller.begin_store()
        caller.send(data_pdu(value(b"ab")))
        assert caller.response().Status == 0
    assert scp.instances[0].caller.ae_title == "PACS"


EXPLICIT = uid.ExplicitVRLittleEndian.encode()
ACCEPTANCES = {
    "long version name": acceptance(user=user_items(more=item(0x55, b"ACME ARCHIVE SERVER 4.2.1"))),
    "version name that is no text": acceptance(user=user_items(more=item(0x55, b"\xc4CME\\\n\0"))),
    "empty version name": acceptance(user=user_items(more=item(0x55, b""))),
    "long class UID": acceptance(user=user_items(class_uid=b"1." * 40)),
    "padded class UID": acceptance(user=user_items(class_uid=b"1.2.3 \0\0")),
    "class UID that is no UID": acceptance(user=user_items(class_uid=b"\xffACME")),
    "empty class UID": acceptance(user=user_items(class_uid=b"")),
    "blank titles": acceptance(titles=b" " * 32),
    "titles that are no text": acceptance(titles=b"\0\xe9\\\n" * 8),
    "unknown user item": acceptance(user=user_items(more=item(0x7F, b"ab"))),
    "user item cut short": acceptance(user=user_items(more=b"\x54\0\0\x40ab")),
    "unknown item": acceptance(user=item(0x60, b"ab") + user_items()),
    "no user information": acceptance(user=b""),
    "no largest PDU": acceptance(user=item(0x50, item(0x52, b"1.2.3"))),
    "largest PDU of one byte": acceptance(user=user_items(1)),
    "padded syntax": acceptance(result(1, EXPLICIT + b" \0")),
    "no syntax": acceptance(result(1, None)),
    "refusal with rubbish for a syntax": acceptance(result(1, EXPLICIT) + result(3, b"\xff" * 70, 4)),
    "context that was not proposed": acceptance(result(1, EXPLICIT) + result(0, b"", 3)),
}


def store_one(tmp_path, port):
    sender = StorageScu(calling_ae="KUBNODE", called_ae="PACS", host="127.0.0.1", port=port)
    return sender.store([save(film(), tmp_path / "film.dcm")])[0]


@pytest.mark.parametrize("name", ACCEPTANCES)
def test_an_acceptance_with_odd_unused_items_lets_results_through(tmp_path, name):
    received = bytearray()
    with answering(ACCEPTANCES[name], received.extend) as port:
        assert store_one(tmp_path, port) == StoreResponse(StoreOutcome.STORED)
    assert received.endswith(film().PixelData) and (tmp_path / "film.dcm").read_bytes().endswith(received)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (acceptance(results=b""), "A-ASSOCIATE-AC is malformed"),
        (b"\x03\0\0\0\0\x04\0\x01\x01\x63", "rejected the association: source 1, reason 99"),
        (b"\x07\0\0\0\0\x04\0\0\0\0", "aborted the association"),
        (b"\x07\0\0\0\0\x04\0\0\x02\x63", "aborted the association"),
    ],
    ids=["no contexts", "unknown rejection", "abort", "unknown abort"],
)
def test_a_peer_that_answers_in_dicom_never_has_its_port_blamed(tmp_path, reply, cause):
    with answering(reply) as port:
        response = store_one(tmp_path, port)
    assert response.outcome is StoreOutcome.UNREACHABLE
    assert cause in response.detail and "port" not in response.detail


def test_the_node_names_its_own_software_when_called_when_calling_and_in_the_spool(tmp_path):
    with receiving(tmp_path) as scp:
        association = scp.associate((CR,))
        association.send_c_store(film())
        association.release()
    with Archive() as archive:
        store_one(tmp_path, archive.port)
    meta = pydicom.dcmread(scp.instances[0].file).file_meta
    class_uid = meta.ImplementationClassUID
    assert class_uid.is_valid and class_uid.startswith("2.25.") and class_uid != PYNETDICOM_IMPLEMENTATION_UID
    assert meta.ImplementationVersionName == f"KUBNODE_{__version__}"
    for node in (association.acceptor, archive.associations[0].assoc.requestor):
        assert node.implementation_class_uid == class_uid
        assert node.implementation_version_name == meta.ImplementationVersionName
