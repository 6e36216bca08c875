"""One caller's connection, read as PDUs (PS3.8 9.3) and as DIMSE requests (PS3.7 6.3).

pynetdicom encodes and decodes both, but its acceptor is not used: that polls from two threads every
millisecond, gives any connection a slot, and can neither bound nor refuse an object that is still arriving.
"""

from __future__ import annotations

import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import chain

from pydicom import Dataset
from pynetdicom.dsutils import decode, encode
from pynetdicom.pdu import A_ABORT_RQ, A_ASSOCIATE_RJ, P_DATA_TF, PDU
from pynetdicom.pdu_primitives import P_DATA

from kubnode.imaging import tags
from kubnode.network.transport import cut, read

ASSOCIATE_RQ, DATA_TF, RELEASE_RQ = 0x01, 0x04, 0x05
IS_COMMAND, IS_LAST = 0b01, 0b10  # a fragment's first byte: PS3.8 E.2
NO_DATA_SET, RESPONSE = 0x0101, 0x8000
MAX_COMMAND_BYTES = 2048
LINGER_S = 2.0

UNPARSABLE = (*tags.MALFORMED, AssertionError)  # pynetdicom checks lengths with `assert`

Fragment = tuple[int, bytes]  # a presentation context's ID, and a presentation data value


class Broken(Exception):
    """The caller aborted, went away, fell silent, or broke the protocol. Unlike OSError, never the disk."""


@dataclass(frozen=True)
class Request:
    context_id: int
    operation: int
    message_id: int
    sop_class_uid: str
    sop_instance_uid: str
    data: Iterator[memoryview] | None  # read from the connection as it is iterated


class Link:
    def __init__(self, connection: socket.socket, address: str) -> None:
        self.connection, self.address = connection, address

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

    def read_pdu(self) -> bytes:
        try:
            header = read(self.connection, 6)
            length = int.from_bytes(header[2:])
            pdu = b"".join((header, read(self.connection, length)))
        except OSError as error:
            raise Broken(error.strerror or str(error)) from error
        if len(pdu) != 6 + length:
            raise Broken("The connection was closed")
        return pdu

    def send(self, pdu: PDU) -> None:
        try:
            self.connection.sendall(pdu.encode())
        except OSError as error:
            raise Broken(error.strerror or str(error)) from error

    def requests(self) -> Iterator[Request]:
        """Ends when the caller asks for a release. What is left unread of a data set is read and dropped."""
        fragments = self._fragments()
        for first in fragments:
            command = _command(_pieces(chain([first], fragments), first[0], IS_COMMAND))
            has_data = _number(command, "CommandDataSetType") != NO_DATA_SET
            request = Request(
                context_id=first[0],
                operation=_number(command, "CommandField"),
                message_id=_number(command, "MessageID"),
                sop_class_uid=tags.text(command, "AffectedSOPClassUID"),
                sop_instance_uid=tags.text(command, "AffectedSOPInstanceUID"),
                data=_pieces(fragments, first[0], 0) if has_data else None,
            )
            yield request
            pass_over(request)

    def answer(self, request: Request, status: int, comment: str | None = None) -> None:
        response = Dataset()
        response.AffectedSOPClassUID = request.sop_class_uid
        response.CommandField = request.operation | RESPONSE
        response.MessageIDBeingRespondedTo = request.message_id
        response.CommandDataSetType = NO_DATA_SET
        response.Status = status
        if comment:
            response.ErrorComment = comment[:64]
        if request.sop_instance_uid:
            response.AffectedSOPInstanceUID = request.sop_instance_uid
        body = _encode(response)
        length = Dataset()
        length.CommandGroupLength = len(body)
        data = P_DATA()
        value = bytes([IS_COMMAND | IS_LAST]) + _encode(length) + body
        data.presentation_data_value_list.append((request.context_id, value))
        self.send(P_DATA_TF(data))

    def reject(self, result: int, source: int, reason: int) -> None:
        pdu = A_ASSOCIATE_RJ()
        pdu.result, pdu.source, pdu.reason_diagnostic = result, source, reason
        self.send(pdu)

    def abort(self) -> None:
        pdu = A_ABORT_RQ()
        pdu.source = pdu.reason_diagnostic = 0
        with suppress(Broken):
            self.connection.settimeout(LINGER_S)
            self.send(pdu)

    def linger(self) -> None:
        """The caller is to hang up first. If we do, some lose our last PDU, and with it the reason."""
        with suppress(OSError):
            self.connection.settimeout(LINGER_S)
            self.connection.recv(1)

    def cut(self) -> None:
        cut(self.connection)

    def _fragments(self) -> Iterator[Fragment]:
        while (content := self.read_pdu())[0] == DATA_TF:
            pdu = P_DATA_TF()
            try:
                pdu.decode(content)
            except UNPARSABLE as error:
                raise Broken("A PDU is malformed") from error
            yield from pdu.to_primitive().presentation_data_value_list
        if content[0] != RELEASE_RQ:
            raise Broken("The caller aborted")


def pass_over(request: Request) -> None:
    for _ in request.data or ():
        pass


def _pieces(fragments: Iterator[Fragment], context_id: int, kind: int) -> Iterator[memoryview]:
    """The bytes of one command, or of one data set."""
    for its_context_id, value in fragments:
        if its_context_id != context_id or not value or value[0] & IS_COMMAND != kind:
            break
        yield memoryview(value)[1:]
        if value[0] & IS_LAST:
            return
    raise Broken("A message was cut short")


def _command(pieces: Iterator[memoryview]) -> Dataset:
    content = BytesIO()
    for piece in pieces:
        content.write(piece)
        if content.tell() > MAX_COMMAND_BYTES:
            raise Broken(f"A command is longer than {MAX_COMMAND_BYTES} bytes")
    try:
        return decode(content, is_implicit_vr=True, is_little_endian=True)
    except UNPARSABLE as error:
        raise Broken("A command is malformed") from error


def _number(command: Dataset, keyword: str) -> int:
    if (number := tags.number(command, keyword)) is None:
        raise Broken(f"A command has no {keyword}")
    return int(number)


def _encode(command: Dataset) -> bytes:
    if (content := encode(command, is_implicit_vr=True, is_little_endian=True)) is None:
        raise Broken("A command holds text that cannot be answered")
    return content
