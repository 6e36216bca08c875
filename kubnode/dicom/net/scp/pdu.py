"""A connection as PDUs (PS3.8 9.3), and the DIMSE requests and responses in them (PS3.7)."""

from __future__ import annotations

import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from pydicom.uid import UID
from pynetdicom.pdu import A_ABORT_RQ, A_ASSOCIATE_RJ

from kubnode import __version__
from kubnode.dicom.net.sockets import Reader, disconnect
from kubnode.dicom.read.structure import walk

# How the node names its software to a peer and in a file: PS3.7 D.3.3.2. The UID never changes.
IMPLEMENTATION_CLASS_UID = UID("2.25.100086113477792573500768685603593823052")
IMPLEMENTATION_VERSION_NAME = f"KUBNODE_{__version__}"[:16]

# A command's elements, all in group 0000: PS3.7 E.1.
_GROUP_LENGTH, _SOP_CLASS, _OPERATION, _MESSAGE_ID, _RESPONDED_TO = 0x0000, 0x0002, 0x0100, 0x0110, 0x0120
_DATA_SET_TYPE, _STATUS, _ERROR_COMMENT, _SOP_INSTANCE = 0x0800, 0x0900, 0x0902, 0x1000
_MOVE_ORIGINATOR, _MOVE_MESSAGE_ID = 0x1030, 0x1031
_NO_DATA_SET, _RESPONSE = 0x0101, 0x8000

_PREAMBLE = bytes(128) + b"DICM"
_META_VERSION = struct.pack("<HH2s2xI2B", 2, 1, b"OB", 2, 0, 1)
_US, _UL = struct.Struct("<H"), struct.Struct("<I")

ASSOCIATE_RQ, DATA_TF, RELEASE_RQ = 0x01, 0x04, 0x05
IS_COMMAND, IS_LAST = 0b01, 0b10  # a fragment's first byte: PS3.8 E.2
MAX_COMMAND_BYTES = 2048
CLOSE_WAIT_S = 2.0

PDU_HEADER = struct.Struct(">BxI")  # its type, and the length of the rest
VALUE_HEADER = struct.Struct(">IB")  # the length of the rest, and its presentation context's ID

Fragment = tuple[int, memoryview]  # a presentation context's ID, and a presentation data value


class ProtocolError(Exception):
    """The caller aborted, disconnected, timed out, or broke the protocol. A disk error is an OSError."""


@dataclass(frozen=True)
class Request:
    context_id: int
    command: Command
    data: Iterator[memoryview] | None  # read from the connection as it is iterated


class PduStream:
    def __init__(self, connection: socket.socket, address: str) -> None:
        self.connection, self.address = connection, address
        self.disconnect_reason: str | None = None
        self._reader = Reader()

    def peek(self) -> int | None:
        """The first byte, if the caller sends one."""
        with suppress(OSError):
            return next(iter(self.connection.recv(1, socket.MSG_PEEK)), None)
        return None

    def start_tls(self, context: ssl.SSLContext) -> None:
        """Raises OSError if the handshake fails."""
        self.connection = context.wrap_socket(
            self.connection, server_side=True, do_handshake_on_connect=False
        )
        self.connection.do_handshake()

    def read_pdu(self) -> tuple[int, memoryview]:
        """Its type, and what follows its length. The next call overwrites those bytes."""
        kind, length = PDU_HEADER.unpack(self._read(PDU_HEADER.size))
        return kind, self._read(length)

    def send(self, pdu: bytes) -> None:
        try:
            self.connection.sendall(pdu)
        except OSError as error:
            raise ProtocolError(error.strerror or str(error)) from error

    def requests(self) -> Iterator[Request]:
        """Ends when the caller asks for a release. What is left unread of a data set is read and dropped."""
        fragments = self._fragments()
        for first in fragments:
            context_id = first[0]
            command = _command(_pieces(chain([first], fragments), context_id, IS_COMMAND))
            request = Request(
                context_id, command, _pieces(fragments, context_id, 0) if command.has_data else None
            )
            yield request
            discard(request)

    def respond(self, request: Request, status: int, comment: str | None = None) -> None:
        value = bytes([IS_COMMAND | IS_LAST]) + request.command.response(status, comment)
        item = VALUE_HEADER.pack(1 + len(value), request.context_id) + value
        self.send(PDU_HEADER.pack(DATA_TF, len(item)) + item)

    def reject(self, result: int, source: int, reason: int) -> None:
        pdu = A_ASSOCIATE_RJ()
        pdu.result, pdu.source, pdu.reason_diagnostic = result, source, reason
        self.send(pdu.encode())

    def abort(self) -> None:
        pdu = A_ABORT_RQ()
        pdu.source = pdu.reason_diagnostic = 0
        with suppress(ProtocolError):
            self.connection.settimeout(CLOSE_WAIT_S)
            self.send(pdu.encode())

    def wait_for_close(self) -> None:
        """The caller should close first. Otherwise some callers lose our last PDU, and the reason in it."""
        with suppress(OSError):
            self.connection.settimeout(CLOSE_WAIT_S)
            self.connection.recv(1)

    def disconnect(self, reason: str | None = None) -> None:
        self.disconnect_reason = reason
        disconnect(self.connection)

    def close(self) -> None:
        self.connection.close()
        # A database error's traceback may refer to this stream until the next full garbage collection.
        self._reader = Reader()

    def _read(self, count: int) -> memoryview:
        try:
            content = self._reader.read(self.connection, count)
        except OSError as error:
            raise ProtocolError(error.strerror or str(error)) from error
        if len(content) != count:
            raise ProtocolError("The connection was closed")
        return content

    def _fragments(self) -> Iterator[Fragment]:
        while True:
            kind, content = self.read_pdu()
            if kind == RELEASE_RQ:
                return
            if kind != DATA_TF:
                raise ProtocolError("The caller aborted")
            yield from _values(content)


def discard(request: Request) -> None:
    for _ in request.data or ():
        pass


def _values(rest: memoryview) -> Iterator[Fragment]:
    """The presentation data values of one P-DATA-TF. pynetdicom would copy each several times."""
    while rest:
        length, context_id = VALUE_HEADER.unpack_from(rest) if len(rest) >= VALUE_HEADER.size else (0, 0)
        end = VALUE_HEADER.size + length - 1
        if not length or end > len(rest):
            raise ProtocolError("A PDU is malformed")
        yield context_id, rest[VALUE_HEADER.size : end]
        rest = rest[end:]


def _pieces(fragments: Iterator[Fragment], context_id: int, kind: int) -> Iterator[memoryview]:
    """The bytes of one command, or of one data set."""
    for its_context_id, value in fragments:
        if its_context_id != context_id or not value or value[0] & IS_COMMAND != kind:
            break
        yield value[1:]
        if value[0] & IS_LAST:
            return
    raise ProtocolError("A message was cut short")


def _command(pieces: Iterator[memoryview]) -> Command:
    content = b""
    for piece in pieces:
        content += piece
        if len(content) > MAX_COMMAND_BYTES:
            raise ProtocolError(f"A command is longer than {MAX_COMMAND_BYTES} bytes")
    try:
        return Command.decode(content)
    except ValueError as error:
        raise ProtocolError(str(error)) from error


@dataclass(frozen=True)
class Command:
    operation: int
    message_id: int
    sop_class_uid: str
    sop_instance_uid: str
    has_data: bool
    move_originator: str = ""  # for a sub-operation of a C-MOVE: the AE title that asked, and its Message ID
    move_message_id: int = 0

    @staticmethod
    def decode(content: bytes) -> Command:
        """Raises ValueError if it lacks what any request has."""
        values = {tag: content[start : start + length] for tag, start, length, _ in walk(content, 0)}

        def number(tag: int) -> int:
            if len(value := values.get(tag, b"")) < _US.size:
                raise ValueError(f"A command has no element (0000,{tag:04X})")
            return int(_US.unpack_from(value)[0])

        def text(tag: int) -> str:
            return values.get(tag, b"").decode("latin-1").strip(" \0")

        has_data = number(_DATA_SET_TYPE) != _NO_DATA_SET
        return Command(
            number(_OPERATION),
            number(_MESSAGE_ID),
            text(_SOP_CLASS),
            text(_SOP_INSTANCE),
            has_data,
            text(_MOVE_ORIGINATOR),
            int.from_bytes(values.get(_MOVE_MESSAGE_ID, b"")[:2], "little"),
        )

    def response(self, status: int, comment: str | None = None) -> bytes:
        values = {
            _SOP_CLASS: _padded(self.sop_class_uid),
            _OPERATION: _US.pack(self.operation | _RESPONSE),
            _RESPONDED_TO: _US.pack(self.message_id),
            _DATA_SET_TYPE: _US.pack(_NO_DATA_SET),
            _STATUS: _US.pack(status),
        }
        if comment:
            values[_ERROR_COMMENT] = _padded(comment[:64], " ")
        if self.sop_instance_uid:
            values[_SOP_INSTANCE] = _padded(self.sop_instance_uid)
        body = b"".join(_command_element(tag, value) for tag, value in values.items())
        return _command_element(_GROUP_LENGTH, _UL.pack(len(body))) + body


def file_header(sop_class_uid: str, sop_instance_uid: str, syntax: str) -> bytes:
    """All that comes before the data set: PS3.10 7.1."""
    body = (
        _META_VERSION
        + _meta_element(0x0002, b"UI", _padded(sop_class_uid))
        + _meta_element(0x0003, b"UI", _padded(sop_instance_uid))
        + _meta_element(0x0010, b"UI", _padded(syntax))
        + _meta_element(0x0012, b"UI", _padded(IMPLEMENTATION_CLASS_UID))
        + _meta_element(0x0013, b"SH", _padded(IMPLEMENTATION_VERSION_NAME, " "))
    )
    return _PREAMBLE + _meta_element(_GROUP_LENGTH, b"UL", _UL.pack(len(body))) + body


def _command_element(number: int, value: bytes) -> bytes:
    return struct.pack("<HHI", 0, number, len(value)) + value


def _meta_element(number: int, vr: bytes, value: bytes) -> bytes:
    return struct.pack("<HH2sH", 2, number, vr, len(value)) + value


def _padded(text: str, padding: str = "\0") -> bytes:
    return (text + padding * (len(text) % 2)).encode("latin-1", "replace")
