"""Sends a message over MLLP, on a connection of its own, and classifies its acknowledgement."""

from __future__ import annotations

import re
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from kubnode.config import Config, ConfigError
from kubnode.dicom.net import tls
from kubnode.dicom.net.requestor import CONNECT_TIMEOUT_S, PeerTls, Unreachable
from kubnode.dicom.net.scu import StoreOutcome, StoreResponse
from kubnode.dicom.net.sockets import disconnect

START, END = b"\x0b", b"\x1c\r"
ACK_TIMEOUT_S = 30.0
MAX_ACK_BYTES = 2**20
ALERT_WAIT_S = 0.5

# HL7 v2.5, 2.9.2 and 2.9.3. The same message will fail again after AE or CR, but may pass after AR or CE.
ACKNOWLEDGEMENTS = {
    "AA": (StoreOutcome.STORED, "application accept"),
    "CA": (StoreOutcome.STORED, "commit accept"),
    "AE": (StoreOutcome.REFUSED, "application error"),
    "CR": (StoreOutcome.REFUSED, "commit reject"),
    "AR": (StoreOutcome.LATER, "application reject"),
    "CE": (StoreOutcome.LATER, "commit error"),
}
UNSUPPORTED = {"200", "201", "202", "203"}  # table 0357: the message type, event, processing ID or version


class Unanswered(StoreResponse):
    """The message was sent and not acknowledged, so the peer may hold it."""


class MllpSender:
    """Not thread-safe, except for `interrupt`."""

    def __init__(self, host: str, port: int, tls_settings: PeerTls | None = None) -> None:
        self._host, self._port, self._tls = host, port, tls_settings
        self._lock = threading.Lock()
        self._connection: socket.socket | None = None
        self._is_interrupted = False

    @classmethod
    def for_peer(cls, config: Config, name: str) -> MllpSender:
        peer = config.peers[name]
        host, port = peer.hl7_address
        return cls(host, port, PeerTls(config.tls, peer.tls_name or host) if peer.tls else None)

    def send(self, message: str, control_id: str) -> StoreResponse:
        try:
            with self._connected() as connection:
                connection.sendall(START + message.encode() + END)
                return read_acknowledgement(_receive(connection), control_id)
        except Unreachable as error:
            return StoreResponse(StoreOutcome.UNREACHABLE, str(error))
        except TimeoutError:
            return Unanswered(StoreOutcome.LATER, f"The peer sent no ACK within {ACK_TIMEOUT_S:g} s.")
        except ssl.SSLError as error:
            return Unanswered(StoreOutcome.LATER, tls.explain(error))
        except OSError:
            return Unanswered(StoreOutcome.LATER, "The connection was lost before the peer's ACK.")

    def probe(self) -> str | None:
        """Why it cannot be reached, if so. HL7 has no echo, so nothing is sent."""
        try:
            with self._connected() as connection, suppress(TimeoutError):
                if self._tls:  # TLS 1.3 refuses our certificate only after the handshake
                    connection.settimeout(ALERT_WAIT_S)
                    if not connection.recv(1):
                        raise ConnectionError
        except Unreachable as error:
            return str(error)
        except OSError as error:
            return tls.explain(error)
        return None

    def interrupt(self) -> None:
        """From another thread: end a `send` that is under way, and any later one."""
        with self._lock:
            self._is_interrupted = True
            if self._connection:
                disconnect(self._connection)

    @contextmanager
    def _connected(self) -> Iterator[socket.socket]:
        try:
            context = tls.client_context(self._tls.settings) if self._tls else None
            connection = socket.create_connection((self._host, self._port), CONNECT_TIMEOUT_S)
            if context and self._tls:
                connection = context.wrap_socket(
                    connection, server_hostname=self._tls.name, do_handshake_on_connect=False
                )
        except ConfigError as error:
            raise Unreachable(f"{error}.") from error
        except OSError as error:
            place = f"{self._host}:{self._port}"
            raise Unreachable(f"Cannot connect to {place}. Check its address, and any firewall.") from error
        with connection:
            with self._lock:
                self._connection = connection
                if self._is_interrupted:
                    raise Unreachable("The node is stopping.")
            try:
                if isinstance(connection, ssl.SSLSocket):
                    connection.do_handshake()
            except OSError as error:
                raise Unreachable(tls.explain(error)) from error
            connection.settimeout(ACK_TIMEOUT_S)
            yield connection


def _receive(connection: socket.socket) -> bytes:
    """One block, in however many pieces it comes. Empty if it is too long to be an ACK."""
    deadline, received = monotonic() + ACK_TIMEOUT_S, b""
    while END[:1] not in received:
        if len(received) > MAX_ACK_BYTES:
            return b""
        if (left_s := deadline - monotonic()) <= 0:
            raise TimeoutError
        connection.settimeout(left_s)
        if not (piece := connection.recv(2**16)):
            raise ConnectionError
        received += piece
    return received.partition(END[:1])[0].rpartition(START)[2]


def read_acknowledgement(block: bytes, control_id: str) -> StoreResponse:
    """The peer's own words may name the patient, so only its codes are kept."""
    text = block.decode("latin-1").strip()
    lines = re.split("[\r\n]+", text) if re.match("MSH..", text) else []
    segments = {line[:3]: [*line.split(text[3]), "", "", ""] for line in reversed(lines)}
    code, answered_id = (each.strip() for each in segments.get("MSA", [""] * 3)[1:3])
    if code not in ACKNOWLEDGEMENTS:
        return Unanswered(StoreOutcome.LATER, "The peer's answer is not an HL7 ACK. Check its port.")
    outcome, meaning = ACKNOWLEDGEMENTS[code]
    # A peer that could not parse the message cannot name it.
    if answered_id != control_id and (answered_id or outcome is StoreOutcome.STORED):
        return Unanswered(StoreOutcome.LATER, "The peer's ACK has the control ID of another message.")
    if outcome is StoreOutcome.STORED:
        return StoreResponse(outcome)
    error = segments.get("ERR", [""] * 4)[3].partition(text[4])[0]
    detail = f"The peer answered {code} ({meaning})"
    detail += f", with error {error}" if re.fullmatch("[0-9]{3}", error) else ""
    outcome = StoreOutcome.REFUSED if error in UNSUPPORTED else outcome
    return StoreResponse(outcome, f"{detail}. See message {control_id} in its log.")
