"""One caller's connection, read as PDUs (PS3.8 9.3) and as DIMSE requests (PS3.7 6.3).

pynetdicom's acceptor is not used: that polls from two threads every millisecond, gives any connection a slot,
and can neither bound nor refuse an object that is still arriving.
"""

from __future__ import annotations

import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from pynetdicom.pdu import A_ABORT_RQ, A_ASSOCIATE_RJ

from kubnode.network.elements import Command
from kubnode.network.transport import cut, read

ASSOCIATE_RQ, DATA_TF, RELEASE_RQ = 0x01, 0x04, 0x05
IS_COMMAND, IS_LAST = 0b01, 0b10  # a fragment's first byte: PS3.8 E.2
MAX_COMMAND_BYTES = 2048
LINGER_S = 2.0

PDU_HEADER = struct.Struct(">BxI")  # its type, and the length of the rest
VALUE_HEADER = struct.Struct(">IB")  # the length of the rest, and its presentation context's ID

Fragment = tuple[int, memoryview]  # a presentation context's ID, and a presentation data value


class Broken(Exception):
    """The caller aborted, went away, fell silent, or broke the protocol. Unlike OSError, never the disk."""


@dataclass(frozen=True)
class Request:
    context_id: int
    command: Command
    data: Iterator[memoryview] | None  # read from the connection as it is iterated


class Link:
    def __init__(self, connection: socket.socket, address: str) -> None:
        self.connection, self.address = connection, address
        self.why_cut: str | None = None

    def peek(self) -> int | None:
        """The first byte, if the caller sends one."""
        with suppress(OSError):
            return next(iter(self.connection.recv(1, socket.MSG_PEEK)), None)
        return None

    def secure(self, context: ssl.SSLContext) -> None:
        """Raises OSError if the handshake fails."""
        self.connection = context.wrap_socket(
            self.connection, server_side=True, do_handshake_on_connect=False
        )
        self.connection.do_handshake()

    def read_pdu(self) -> tuple[int, bytearray]:
        """Its type, and what follows its length."""
        kind, length = PDU_HEADER.unpack(self._read(PDU_HEADER.size))
        return kind, self._read(length)

    def send(self, pdu: bytes) -> None:
        try:
            self.connection.sendall(pdu)
        except OSError as error:
            raise Broken(error.strerror or str(error)) from error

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
            pass_over(request)

    def answer(self, request: Request, status: int, comment: str | None = None) -> None:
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
        with suppress(Broken):
            self.connection.settimeout(LINGER_S)
            self.send(pdu.encode())

    def linger(self) -> None:
        """The caller is to hang up first. If we do, some lose our last PDU, and with it the reason."""
        with suppress(OSError):
            self.connection.settimeout(LINGER_S)
            self.connection.recv(1)

    def cut(self, reason: str | None = None) -> None:
        self.why_cut = reason
        cut(self.connection)

    def _read(self, count: int) -> bytearray:
        try:
            content = read(self.connection, count)
        except OSError as error:
            raise Broken(error.strerror or str(error)) from error
        if len(content) != count:
            raise Broken("The connection was closed")
        return content

    def _fragments(self) -> Iterator[Fragment]:
        while True:
            kind, content = self.read_pdu()
            if kind == RELEASE_RQ:
                return
            if kind != DATA_TF:
                raise Broken("The caller aborted")
            yield from _values(memoryview(content))


def pass_over(request: Request) -> None:
    for _ in request.data or ():
        pass


def _values(rest: memoryview) -> Iterator[Fragment]:
    """Those of one P-DATA-TF. pynetdicom would copy each several times."""
    while rest:
        length, context_id = VALUE_HEADER.unpack_from(rest) if len(rest) >= VALUE_HEADER.size else (0, 0)
        end = VALUE_HEADER.size + length - 1
        if not length or end > len(rest):
            raise Broken("A PDU is malformed")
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
    raise Broken("A message was cut short")


def _command(pieces: Iterator[memoryview]) -> Command:
    content = b""
    for piece in pieces:
        content += piece
        if len(content) > MAX_COMMAND_BYTES:
            raise Broken(f"A command is longer than {MAX_COMMAND_BYTES} bytes")
    try:
        return Command.decode(content)
    except ValueError as error:
        raise Broken(str(error)) from error
