"""The SCP's port. Each connection gets a thread, and in it an `Association`."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any

from pynetdicom.transport import AddressInformation

from kubnode.config import Config, ConfigError
from kubnode.dicom.net import tls
from kubnode.dicom.net.ingest import Ingest
from kubnode.dicom.net.scp.association import Association, surviving
from kubnode.dicom.net.scp.pdu import PduStream
from kubnode.dicom.net.scp.slots import Slots
from kubnode.dicom.net.sockets import prepare, why_not_listening

REQUEST_TIMEOUT_S = 10.0  # from connecting to asking for an association
WIND_UP_S = 2.0  # for an association that was cut to finish with the desk


class Acceptor(ThreadingTCPServer):
    """Holds the port from the moment it is made, and answers from `start` on.

    `config` is asked anew for each caller and each object, so an edit of the peers is in force at once.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(self, config: Callable[[], Config], desk: Ingest) -> None:
        self._config, self._desk, self._slots = config, desk, Slots()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.1,), name="receiver")
        tls.check(config().tls)
        node = config().node
        try:
            address = AddressInformation.from_addr_port(node.host, node.port)
            self.address_family = address.address_family
            super().__init__(address.as_tuple, BaseRequestHandler)
        except OSError as error:
            raise ConfigError(why_not_listening("node", node.host, node.port, error)) from error

    def start(self) -> None:
        self._thread.start()

    def stop(self, grace_s: float) -> None:
        """Take no more callers. Those still here after the grace send again what was not answered."""
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()
        self._slots.close(grace_s, WIND_UP_S)

    def finish_request(
        self, request: socket.socket | tuple[bytes, socket.socket], client_address: Any
    ) -> None:
        assert isinstance(request, socket.socket)
        link = PduStream(request, client_address[0])
        with surviving(), self._slots.connected(link):
            prepare(request, REQUEST_TIMEOUT_S)
            Association(link, self._config, self._desk, self._slots).run()
        link.connection.close()
