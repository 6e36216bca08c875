"""Opens associations to one peer, over TLS if it is configured, and explains a failure.

Some of pynetdicom's methods are replaced. tests/unit/dicom/net/test_pynetdicom.py lists and pins them all.
"""

from __future__ import annotations

import socket
import ssl
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydicom.uid import UID
from pynetdicom import AE, build_role, evt
from pynetdicom.association import Association
from pynetdicom.pdu import A_ASSOCIATE_RJ
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AddressInformation

from kubnode.config import Config, ConfigError, TlsSettings
from kubnode.dicom.net import tls
from kubnode.dicom.net.scp.negotiation import NO_REASON_GIVEN, normalise_acceptance
from kubnode.dicom.net.scp.pdu import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME, PDU_HEADER
from kubnode.dicom.net.sockets import SILENCE_S, disconnect, prepare, read, tune

CONNECT_TIMEOUT_S = 10.0
QUEUED_BYTES = 2**21  # of an object, between its file and the socket
ASSOCIATE_AC, ASSOCIATE_RJ, ABORT = 0x02, 0x03, 0x07


class Unreachable(Exception):
    pass


@dataclass(frozen=True)
class PeerTls:
    settings: TlsSettings
    name: str  # the name that the peer's certificate must have


def how_to_call(config: Config, name: str) -> dict[str, Any]:
    """The arguments of a `Requestor` for that peer."""
    peer = config.peers[name]
    if peer.host is None or peer.port is None:
        raise ConfigError(f"peers.{name}: it has no host and port, so it cannot be called")
    return {
        "calling_ae": config.node.ae_title,
        "called_ae": peer.ae_title,
        "host": peer.host,
        "port": peer.port,
        "tls_settings": PeerTls(config.tls, peer.tls_name or peer.host) if peer.tls else None,
    }


class Requestor:
    def __init__(
        self, calling_ae: str, called_ae: str, host: str, port: int, tls_settings: PeerTls | None
    ) -> None:
        self._called_ae, self._host, self._port, self._tls = called_ae, host, port, tls_settings
        self._ae = AE(calling_ae)
        self._ae.implementation_class_uid = IMPLEMENTATION_CLASS_UID
        self._ae.implementation_version_name = IMPLEMENTATION_VERSION_NAME
        self._ae.connection_timeout = CONNECT_TIMEOUT_S
        self._ae.dimse_timeout = SILENCE_S
        self._ae.network_timeout = None  # pynetdicom counts only what it receives, so not a long upload
        self._lock = threading.Lock()
        self._connection: socket.socket | None = None
        self._error: str | None = None
        self._is_interrupted = False

    @contextmanager
    def association(
        self, contexts: list[PresentationContext], *, as_scp: Collection[UID] = ()
    ) -> Iterator[Association]:
        """One at a time. It is not established if the peer took none of the contexts. Raises Unreachable.

        `as_scp` are the SOP classes for which the node proposes the SCP's role, as a C-GET needs.
        """
        try:
            association = self._associate(contexts, as_scp)
            try:
                yield association
            finally:
                association.release()
        finally:
            with self._lock:
                connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()  # pynetdicom leaves it open if the other side hung up first

    def interrupt(self) -> None:
        """From another thread: end the association that is open, and any later one."""
        with self._lock:
            self._is_interrupted = True
            self.disconnect()

    def disconnect(self) -> None:
        if (connection := self._connection) is not None:
            disconnect(connection)

    def drop(self, association: Association) -> None:
        """End it at once. An A-ABORT would wait behind all that is queued."""
        self.disconnect()
        association.kill()

    def _associate(self, contexts: list[PresentationContext], as_scp: Collection[UID]) -> Association:
        self._error, place = None, f"{self._host}:{self._port}"
        try:
            context = tls.client_context(self._tls.settings) if self._tls else None
            handlers: list[evt.EventHandlerType] = [(evt.EVT_CONN_OPEN, self._on_connected, [context])]
            peer = AddressInformation.from_addr_port(self._host, self._port)
            # Left to look this up, the C library would probe its routes with connect() for each association.
            ours = ("0.0.0.0" if peer.is_ipv4 else "::", 0)
            association = self._ae.associate(
                peer.address,
                peer.port,
                contexts,
                self._called_ae,
                ext_neg=[build_role(each, scp_role=True) for each in as_scp],
                bind_address=ours,
                evt_handlers=handlers,
            )
        except ConfigError as error:
            raise Unreachable(f"{error}.") from error
        except OSError as error:
            raise Unreachable(f"Cannot reach {self._host}: {error.strerror}.") from error
        for accepted in association.accepted_contexts:
            # The peer's reply on roles is not read, since some archives send none and then store anyway.
            accepted._as_scp = accepted.abstract_syntax in as_scp
        if association.accepted_contexts or association.rejected_contexts:
            return association
        if self._error is not None:
            raise Unreachable(self._error)
        if self._connection is None:
            raise Unreachable(f"Cannot connect to {place}. Check its host and port, and any firewall.")
        raise Unreachable(f"No DICOM answer from {place}. Check its port, and whether it needs TLS.")

    def _on_connected(self, event: evt.Event, context: ssl.SSLContext | None) -> None:
        """TLS starts here because pynetdicom's own would lose the reason for a failure."""
        transport = event.assoc.dul.socket
        assert transport is not None and transport.socket is not None
        # pynetdicom carries on after a handler's error, and must then have nothing to send on.
        connection, transport.socket = transport.socket, None
        try:
            with self._lock:
                if context is not None and self._tls is not None:
                    connection = context.wrap_socket(
                        connection, server_hostname=self._tls.name, do_handshake_on_connect=False
                    )
                self._connection = connection
                if self._is_interrupted:
                    disconnect(connection)
            if isinstance(connection, ssl.SSLSocket):
                prepare(connection, CONNECT_TIMEOUT_S)
                connection.do_handshake()
        except OSError as error:
            self._error = tls.explain(error)
            return
        transport.socket = connection
        tune(event)
        transport.recv = lambda nr_bytes: self._read(connection, nr_bytes)  # type: ignore[method-assign]
        self._read_tolerantly(event.assoc)
        _limit_send_queue(event.assoc)

    def _read_tolerantly(self, association: Association) -> None:
        decode = association.dul._decode_pdu
        proposed = {
            each.context_id: each.transfer_syntax[0] for each in association.requestor.requested_contexts
        }
        association.dul._decode_pdu = lambda pdu: decode(bytearray(self._normalise(bytes(pdu), proposed)))  # type: ignore[method-assign, assignment]

    def _normalise(self, pdu: bytes, proposed: Mapping[int | None, UID]) -> bytes:
        """Rewrite a PDU so pynetdicom can parse it. `_error` is reported only if no association results.

        pynetdicom loses the reason for a quick rejection, and an unknown reason code crashes its thread.
        """
        titles = f'We called "{self._called_ae}" as "{self._ae.ae_title}".'
        if pdu[0] == ASSOCIATE_AC:
            self._error = "The peer accepted the association, but its A-ASSOCIATE-AC is malformed."
            return normalise_acceptance(pdu, proposed)
        if pdu[0] == ASSOCIATE_RJ:
            self._error = f"The peer rejected the association: {_reason(pdu)}. {titles}"
            return PDU_HEADER.pack(ASSOCIATE_RJ, 4) + bytes([0, *NO_REASON_GIVEN])
        if pdu[0] == ABORT:
            self._error = f"The peer aborted the association; its own log may say why. {titles}"
            return PDU_HEADER.pack(ABORT, 4) + bytes(4)
        return pdu

    def _read(self, connection: socket.socket, nr_bytes: int) -> bytearray:
        try:
            return read(connection, nr_bytes)
        except ssl.SSLError as error:  # TLS 1.3 refuses our certificate only after the handshake
            self._error = self._error or tls.explain(error)
            raise


def _reason(pdu: bytes) -> str:
    rejection = A_ASSOCIATE_RJ()
    rejection.decode(pdu)
    try:
        return rejection.reason_str
    except ValueError:
        return f"source {rejection.source}, reason {rejection.reason_diagnostic}"


def _limit_send_queue(association: Association) -> None:
    """pynetdicom would read a whole file into its queue of PDUs, however slowly the peer takes them."""
    dul, send_pdu = association.dul, association.dul.send_pdu

    def send_when_queue_has_space(primitive: Any) -> None:
        if isinstance(primitive, P_DATA):
            most = QUEUED_BYTES // max(association.dimse.maximum_pdu_size, 4096)
            while dul.to_provider_queue.qsize() >= most:
                if not dul.is_alive():  # its thread ends with the connection, or when a write times out
                    raise ConnectionError
                time.sleep(0.001)
        send_pdu(primitive)

    dul.send_pdu = send_when_queue_has_space  # type: ignore[method-assign]
