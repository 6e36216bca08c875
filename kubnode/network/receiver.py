"""The SCP: answers C-ECHO, and turns each C-STORE of a radiograph into a file that it hands on."""

from __future__ import annotations

import errno
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from socketserver import BaseServer
from typing import cast
from weakref import WeakKeyDictionary

import structlog
from pydicom.dataset import Dataset
from pydicom.uid import UID, ExplicitVRLittleEndian
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from kubnode.config import Config, ConfigError
from kubnode.imaging.syntaxes import RADIOGRAPH_CLASSES, decodable_syntaxes
from kubnode.network.admission import Caller, Rejected, admit, choose_syntax
from kubnode.network.incoming import BadObject, Incoming
from kubnode.network.transport import MAX_PDU_BYTES, SILENCE_S, VERIFICATION, Connections

MAX_ASSOCIATIONS = 32
REQUEST_TIMEOUT_S = 10.0  # from connecting to asking for an association
A_ASSOCIATE_RQ = b"\x01"

SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000

log = structlog.get_logger()


@dataclass(frozen=True)
class Arrival:
    file: Path
    caller: Caller
    sop_class_uid: str
    sop_instance_uid: str


class Receiver:
    """Holds the port from the moment it is made, and answers from `start` on.

    `new_path` says where an image is to be written. Success is answered once `keep` has returned.
    Either may raise OSError, which tells the sender to try later.
    """

    def __init__(self, config: Config, new_path: Callable[[], Path], keep: Callable[[Arrival], None]) -> None:
        self._config, self._new_path, self._keep = config, new_path, keep
        self._decodable = frozenset(decodable_syntaxes())
        self._callers: WeakKeyDictionary[Association, Caller] = WeakKeyDictionary()
        self._connections = Connections()
        self._server = self._bind()
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.25,), name="receiver")

    def start(self) -> None:
        self._thread.start()

    def stop(self, grace_s: float) -> None:
        """Take no more callers. Those still here after the grace send again what was not answered."""
        if self._thread.is_alive():
            BaseServer.shutdown(self._server)  # pynetdicom's own knows only servers that it started
        self._server.server_close()
        self._connections.wait_until_closed(grace_s)
        self._connections.cut()

    def _bind(self) -> ThreadedAssociationServer:
        node = self._config.node
        entity = AE(node.ae_title)
        entity.add_supported_context(VERIFICATION)  # the others are made for each caller
        entity.maximum_associations = MAX_ASSOCIATIONS
        entity.maximum_pdu_size = MAX_PDU_BYTES
        entity.acse_timeout = REQUEST_TIMEOUT_S
        entity.network_timeout = SILENCE_S
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_REQUESTED, self._negotiate),
            (evt.EVT_REJECTED, _log_busy),
            (evt.EVT_PDU_RECV, self._expect_message),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_CONN_CLOSE, _discard_unfinished),
            *self._connections.handlers,
        ]
        try:
            return entity.make_server(
                (node.host, node.port), evt_handlers=handlers, server_class=_Server, request_handler=_Handler
            )
        except OSError as error:
            key = "port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "host"
            raise ConfigError(
                f"node.{key}: cannot listen on {node.host}:{node.port}: {error.strerror}"
            ) from error

    def _negotiate(self, event: evt.Event) -> None:
        association = event.assoc
        request = cast(A_ASSOCIATE, association.requestor.primitive)
        titles = {"calling_ae": request.calling_ae_title, "called_ae": request.called_ae_title}
        address = association.requestor.address
        try:
            self._callers[association] = admit(self._config, address=address, **titles)
        except Rejected as rejection:
            log.warning("caller rejected", **titles, address=address, reason=str(rejection))
            association.acse.send_reject(*rejection.code)
            association.kill()
            return
        # Only now does it support more than C-ECHO, so a fault above can let no image in.
        association.acceptor.supported_contexts = self._contexts(request.presentation_context_definition_list)

    def _contexts(self, proposed: list[PresentationContext]) -> list[PresentationContext]:
        """Narrows each proposal to one syntax, as pynetdicom would choose by our order and not theirs."""
        chosen: dict[UID, list[UID]] = {}
        for context in proposed:
            sop_class, offered = context.abstract_syntax, context.transfer_syntax
            if sop_class is None or not _is_served(sop_class):
                continue
            if sop_class in RADIOGRAPH_CLASSES:
                offered = [syntax for syntax in offered if syntax in self._decodable]
            syntaxes = chosen.setdefault(sop_class, [])
            if offered:
                context.transfer_syntax = [choose_syntax(offered)]
                syntaxes += context.transfer_syntax
        # With none chosen, the plain syntax stands in, so that the refusal names the syntax as its cause.
        return [build_context(uid, [*syntaxes] or ExplicitVRLittleEndian) for uid, syntaxes in chosen.items()]

    def _expect_message(self, event: evt.Event) -> None:
        dimse = event.assoc.dimse
        if isinstance(event.pdu, P_DATA_TF) and dimse.message is None:
            dimse.message = DIMSEMessage()
            dimse.message.data_set = Incoming(event.assoc, dimse.message, self._new_path)

    def _store(self, event: evt.Event) -> int | Dataset:
        request, caller = cast(C_STORE, event.request), self._callers[event.assoc]
        incoming, sop_class = cast(Incoming, request.DataSet), event.context.abstract_syntax
        try:
            if (file := incoming.finish()) is None:
                log.info("dropped: not a radiograph", calling_ae=caller.ae_title, sop_class=sop_class.name)
            else:
                self._keep(Arrival(file, caller, sop_class, str(request.AffectedSOPInstanceUID)))
        except (OSError, BadObject) as fault:
            incoming.discard()
            return _refuse(caller, fault)
        except Exception as error:  # pynetdicom answers C211, but its own log is switched off
            log.error("image refused", calling_ae=caller.ae_title, status="C211", reason=type(error).__name__)
            raise
        return SUCCESS


def _is_served(sop_class: UID) -> bool:
    """Every storage class is, since a PACS that routes whole studies would block on a refusal."""
    return sop_class == VERIFICATION or uid_to_service_class(sop_class) is StorageServiceClass


def _refuse(caller: Caller, fault: OSError | BadObject) -> Dataset:
    status = OUT_OF_RESOURCES if isinstance(fault, OSError) else CANNOT_UNDERSTAND
    reason = getattr(fault, "strerror", None) or str(fault)
    log.error("image refused", calling_ae=caller.ae_title, status=f"{status:04X}", reason=reason)
    answer = Dataset()
    answer.Status, answer.ErrorComment = status, reason[:64]
    return answer


def _log_busy(event: evt.Event) -> None:
    caller = event.assoc.requestor
    reason = f"{MAX_ASSOCIATIONS} associations are open."
    log.warning("caller told to try later", calling_ae=caller.ae_title, address=caller.address, reason=reason)


def _discard_unfinished(event: evt.Event) -> None:
    message = event.assoc.dimse.message
    if message is not None and isinstance(message.data_set, Incoming):
        message.data_set.discard()


class _Server(ThreadedAssociationServer):
    request_queue_size = 128
    daemon_threads = True


class _Handler(RequestHandler):
    def handle(self) -> None:
        """A health check, or a connection that says nothing, never gets an association's slot."""
        connection = cast(socket.socket, self.request)
        connection.settimeout(REQUEST_TIMEOUT_S)
        try:
            speaks_dicom = connection.recv(1, socket.MSG_PEEK) == A_ASSOCIATE_RQ
        except OSError:
            speaks_dicom = False
        if speaks_dicom:
            super().handle()
        else:
            connection.close()
