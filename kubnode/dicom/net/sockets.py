"""Socket handling for the SCP and the SCU: listening, large reads and time-outs."""

from __future__ import annotations

import errno
import socket
from contextlib import suppress
from functools import partial

from pydicom.uid import UID
from pynetdicom import evt

VERIFICATION = UID("1.2.840.10008.1.1")
MAX_PDU_BYTES = 2**20  # a PDU is held in memory whole, so it needs a limit
SILENCE_S = 120.0  # the longest that either side may keep the other waiting


def prepare(connection: socket.socket, timeout_s: float) -> None:
    connection.settimeout(timeout_s)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def read(connection: socket.socket, nr_bytes: int) -> bytearray:
    """Fewer bytes mean a closed connection."""
    _check_size(nr_bytes)
    buffer = bytearray(nr_bytes)
    count = _fill(connection, memoryview(buffer), nr_bytes)
    return buffer if count == nr_bytes else buffer[:count]


class Reader:
    """As `read`, but it takes several PDUs with one system call, since each call may switch threads."""

    def __init__(self) -> None:
        self._buffer, self._start, self._end = memoryview(bytearray()), 0, 0  # the last two of what is unread

    def read(self, connection: socket.socket, nr_bytes: int) -> memoryview:
        """The next call overwrites these bytes."""
        if (lacking := self._start + nr_bytes - self._end) > 0:
            _check_size(nr_bytes)
            if self._start == self._end or self._start + nr_bytes > len(self._buffer):
                self._rewind(min(8 * nr_bytes, nr_bytes + MAX_PDU_BYTES))
            self._end += _fill(connection, self._buffer[self._end :], lacking)
        start, self._start = self._start, min(self._start + nr_bytes, self._end)
        return self._buffer[start : self._start]

    def _rewind(self, size: int) -> None:
        unread = self._buffer[self._start : self._end]
        if len(self._buffer) < size:
            self._buffer = memoryview(bytearray(size))
        self._buffer[: len(unread)] = unread
        self._start, self._end = 0, len(unread)


def _check_size(nr_bytes: int) -> None:
    if nr_bytes > 2 * MAX_PDU_BYTES:  # some toolkits leave the headers out of their count
        raise OSError(f"A PDU of {nr_bytes} bytes is past the agreed size")


def _fill(connection: socket.socket, buffer: memoryview, at_least: int) -> int:
    filled = 0
    while filled < at_least:
        if hasattr(socket, "TCP_QUICKACK"):
            # A sender with Nagle's algorithm would wait 40 ms for a delayed ACK. Linux resets the flag.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        if not (count := connection.recv_into(buffer[filled:])):
            break
        filled += count
    return filled


def disconnect(connection: socket.socket) -> None:
    """Called from another thread. Unlike an A-ABORT, this also ends a read or a write that is stuck."""
    with suppress(OSError):
        # SSLSocket's own method first drops TLS, and a write in that moment would go out in the clear.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def tune(event: evt.Event) -> None:
    """For one of pynetdicom's associations, on EVT_CONN_OPEN. Its own reads take 4 KB at a time."""
    transport, dimse = event.assoc.dul.socket, event.assoc.dimse
    assert transport is not None and transport.socket is not None
    prepare(transport.socket, SILENCE_S)
    transport.recv = partial(read, transport.socket)  # type: ignore[method-assign]
    if event.assoc.is_requestor:
        # pynetdicom's own thread polls the responses' queue for requests. On a busy machine it can miss its
        # pause and discard a response, and the C-STORE then hangs. Our SCU serves no requests.
        get_msg = dimse.get_msg
        dimse.get_msg = lambda block=False: get_msg(block) if block else (None, None)  # type: ignore[method-assign]


def listen(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def why_not_listening(table: str, host: str, port: int, error: OSError) -> str:
    if error.errno == errno.EADDRINUSE:
        return f"{table}.port: another program is using {port}. Stop it, or choose another port."
    if error.errno == errno.EACCES:
        return f"{table}.port: this user may not listen on {port}. Choose a port above 1023."
    return f'{table}.host: {host} is not an address of this machine. Use one that is, or "0.0.0.0" for all.'
