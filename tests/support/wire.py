"""A caller and a PACS that write their PDUs themselves, so that a test can stop halfway or break a rule."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import BytesIO

from pydicom import Dataset, uid
from pynetdicom import build_context
from pynetdicom.dsutils import decode, encode
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE

from kubnode.dicom.net.scp.pdu import PduStream, ProtocolError

ACCEPT, REJECT, DATA, RELEASED, ABORT = 2, 3, 4, 6, 7
RELEASE = b"\x05\x00\x00\x00\x00\x04" + bytes(4)


def association_request(
    sop_class=uid.ComputedRadiographyImageStorage, syntax=uid.ExplicitVRLittleEndian, calling_ae="PACS"
):
    request = A_ASSOCIATE()
    request.application_context_name = "1.2.840.10008.3.1.1.1"
    request.calling_ae_title, request.called_ae_title = calling_ae, "KUBNODE"
    context = build_context(sop_class, syntax)
    context.context_id = 1
    request.presentation_context_definition_list = [context]
    request.maximum_length_received, request.implementation_class_uid = 16384, "1.2.3"
    return A_ASSOCIATE_RQ(request).encode()


def store_command(**elements):
    command = Dataset()
    command.update({"CommandField": 1, "MessageID": 1, "CommandDataSetType": 1})
    command.update(
        {"AffectedSOPClassUID": uid.ComputedRadiographyImageStorage, "AffectedSOPInstanceUID": "1.2"}
    )
    command.update(elements)
    return encode(command, True, True)


def value(content, *, command=False, last=True, context=1):
    return struct.pack(">IBB", len(content) + 2, context, command + 2 * last) + content


def data_pdu(*values):
    return struct.pack(">BxI", DATA, sum(map(len, values))) + b"".join(values)


def item(kind, content):
    return struct.pack(">BxH", kind, len(content)) + content


def result(context, syntax, code=0):
    return item(0x21, bytes([context, 0, code, 0]) + (b"" if syntax is None else item(0x40, syntax)))


def user_items(largest_pdu=16384, class_uid=b"1.2.3", more=b""):
    return item(0x50, item(0x51, largest_pdu.to_bytes(4)) + item(0x52, class_uid) + more)


def acceptance(results=None, user=None, titles=b"PACS            KUBNODE         "):
    """By default, of the first context in Explicit VR."""
    body = b"\0\1\0\0" + titles + bytes(32) + item(0x10, b"1.2.840.10008.3.1.1.1")
    body += result(1, uid.ExplicitVRLittleEndian.encode()) if results is None else results
    body += user_items() if user is None else user
    return struct.pack(">BxI", ACCEPT, len(body)) + body


@contextmanager
def answering(reply, take=lambda piece: None):
    """Yields the port of a PACS that sends `reply` to one caller, and gives `take` each piece of data."""

    def serve(listener):
        with listener.accept()[0] as connection, suppress(ProtocolError):
            connection.settimeout(60)
            stream = PduStream(connection, "127.0.0.1")
            stream.read_pdu()
            stream.send(reply)
            for request in stream.requests():
                for piece in request.data or ():
                    take(piece)
                stream.respond(request, 0)
            stream.send(bytes([RELEASED]) + RELEASE[1:])

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        pool.submit(serve, listener)
        yield listener.getsockname()[1]


class Wire:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.send = self.socket.sendall

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def associate(self, *context, calling_ae="PACS"):
        self.send(association_request(*context, calling_ae=calling_ae))
        assert self.read()[0] == ACCEPT
        return self

    def begin_store(self, **elements):
        self.send(data_pdu(value(store_command(**elements), command=True)))

    def read(self):
        """The next PDU's type and body. The type is None once the other side has hung up."""
        with self.socket.makefile("rb", buffering=0) as stream:
            try:
                header = stream.read(6)
            except ConnectionResetError:
                header = b""
            return (header[0], stream.read(int.from_bytes(header[2:]))) if header else (None, b"")

    def response(self):
        kind, body = self.read()
        assert kind == DATA
        return decode(BytesIO(body[6:]), True, True)

    def finish(self, content):
        """Send it, say no more, and read until the other side hangs up."""
        with suppress(OSError):
            self.send(content)
            self.socket.shutdown(socket.SHUT_WR)
        while self.read()[0] is not None:
            pass
