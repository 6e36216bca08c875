"""What pynetdicom's sockets lack: large reads, time-outs, no Nagle stalls, and a way to cut them."""

from __future__ import annotations

import socket
import threading
from contextlib import suppress
from functools import partial

from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.association import Association

VERIFICATION = UID("1.2.840.10008.1.1")
MAX_PDU_BYTES = 2**20  # a PDU is held in memory whole, so it needs a limit
SILENCE_S = 120.0  # the longest that either side may keep the other waiting


class Connections:
    """The open connections of one application entity. Bind `handlers` to its associations."""

    def __init__(self) -> None:
        self._sockets: dict[Association, socket.socket] = {}
        self._changed = threading.Condition()
        self._is_cut = False

    @property
    def handlers(self) -> list[evt.EventHandlerType]:
        return [(evt.EVT_CONN_OPEN, self._opened), (evt.EVT_CONN_CLOSE, self._closed)]

    def wait_until_closed(self, timeout_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._sockets, timeout_s)

    def cut(self) -> None:
        """Unlike an A-ABORT, this also ends a read or a write that is stuck. It holds for later ones too."""
        with self._changed:
            self._is_cut = True
            for connection in self._sockets.values():
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _opened(self, event: evt.Event) -> None:
        transport = event.assoc.dul.socket
        assert transport is not None and transport.socket is not None
        connection = transport.socket
        connection.settimeout(SILENCE_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport.recv = partial(_read, connection)  # type: ignore[method-assign]
        if event.assoc.is_requestor:
            _reserve_responses(event.assoc)
        with self._changed:
            self._sockets[event.assoc] = connection
            if self._is_cut:
                self.cut()

    def _closed(self, event: evt.Event) -> None:
        with self._changed:
            connection = self._sockets.pop(event.assoc, None)
            self._changed.notify_all()
        if connection is not None:
            connection.close()  # pynetdicom leaves it open if the other side hung up first


def _reserve_responses(association: Association) -> None:
    """Keep each response for the thread that waits for it.

    pynetdicom's own thread polls the same queue for requests. On a busy machine it can slip past its pause
    and throw a response away, and the C-STORE then hangs until its time-out. Our SCU serves no requests.
    """
    get_msg = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: get_msg(block) if block else (None, None)  # type: ignore[method-assign]


def _read(connection: socket.socket, nr_bytes: int) -> bytearray:
    """In place of pynetdicom's, which reads 4 KB at a time. Fewer bytes mean a closed connection."""
    if nr_bytes > 2 * MAX_PDU_BYTES:  # some toolkits leave the headers out of their count
        raise OSError(f"A PDU of {nr_bytes} bytes is past the agreed size")
    buffer = bytearray(nr_bytes)
    rest = memoryview(buffer)
    while rest:
        if hasattr(socket, "TCP_QUICKACK"):
            # A sender with Nagle's algorithm would wait 40 ms for a delayed ACK. Linux resets the flag.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        if not (count := connection.recv_into(rest)):
            return buffer[: nr_bytes - len(rest)]
        rest = rest[count:]
    return buffer
