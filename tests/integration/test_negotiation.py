"""Association requests as older devices write them."""

import struct

import pytest

from tests.support import wire
from tests.support.desk import receiving
from tests.support.wire import Wire, data_pdu, value

REQUEST = wire.association_request()
USER_INFORMATION = REQUEST.index(b"\x51\x00\x00\x04") - 4


def item(kind, content):
    return struct.pack(">BxH", kind, len(content)) + content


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
def test_what_the_node_has_no_use_for_keeps_no_peer_out(tmp_path, name):
    with receiving(tmp_path) as desk, Wire(desk.port) as caller:
        caller.send(REQUESTS[name])
        assert caller.read()[0] == wire.ACCEPT
        caller.begin_store()
        caller.send(data_pdu(value(b"ab")))
        assert caller.response().Status == 0
    assert desk.arrivals[0].caller.ae_title == "PACS"
