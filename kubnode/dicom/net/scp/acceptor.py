"""The SCP: from a TCP connection to a file that is handed to `Ingest`.

`Acceptor` gives each connection a thread. In it, `Association` does TLS, negotiation and the DIMSE requests.
`write_instance` writes each C-STORE's data set to a file while it arrives.
"""

from __future__ import annotations

import os
import socket
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any, BinaryIO
from uuid import uuid4

import structlog
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian
from pynetdicom.pdu import A_RELEASE_RP
from pynetdicom.transport import AddressInformation

from kubnode.config import Config, ConfigError, LimitSettings
from kubnode.dicom.net import tls
from kubnode.dicom.net.ingest import (
    AssociationEnd,
    AssociationInfo,
    BadObject,
    Ingest,
    ReceivedInstance,
    Rejection,
)
from kubnode.dicom.net.scp.negotiation import (
    LOCAL_LIMIT_EXCEEDED,
    STORED_CLASSES,
    AcceptedContext,
    AssociationRequest,
    Negotiated,
    NotAdmitted,
    Rejected,
    admit,
    negotiate,
    read_titles,
)
from kubnode.dicom.net.scp.pdu import ASSOCIATE_RQ, PduStream, ProtocolError, Request, discard, file_header
from kubnode.dicom.net.scp.slots import Slot, Slots
from kubnode.dicom.net.sockets import SILENCE_S, VERIFICATION, prepare, why_not_listening
from kubnode.dicom.syntaxes import CT_CLASSES

C_STORE, C_ECHO = 0x0001, 0x0030

SUCCESS = 0x0000
UNRECOGNISED_OPERATION = 0x0211
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
INTERNAL_FAULT = 0xC211

REQUEST_TIMEOUT_S = 10.0  # from the TCP connection to the A-ASSOCIATE-RQ
CLEANUP_S = 2.0  # at shutdown, for a disconnected association to tell `Ingest` how it ended

MIB = 2**20
CHUNK_BYTES = 4 * MIB  # after each chunk, free space is checked and writeback is started

log = structlog.get_logger()


class Acceptor(ThreadingTCPServer):
    """Binds the port when it is created, and accepts connections after `start`.

    `config` is called for each association and each object, so an edit of the peers applies at once.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(self, config: Callable[[], Config], ingest: Ingest) -> None:
        self._config, self._ingest, self._slots = config, ingest, Slots()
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
        """Stop accepting. After `grace_s`, disconnect all callers; they resend what got no response."""
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()
        self._slots.close(grace_s, CLEANUP_S)

    def finish_request(
        self, request: socket.socket | tuple[bytes, socket.socket], client_address: Any
    ) -> None:
        assert isinstance(request, socket.socket)
        stream = PduStream(request, client_address[0])
        with _logging_errors(), self._slots.connected(stream):
            prepare(request, REQUEST_TIMEOUT_S)
            Association(stream, self._config, self._ingest, self._slots).run()
        stream.close()


class Association:
    """One connection, from its first byte to its release or abort."""

    def __init__(self, stream: PduStream, config: Callable[[], Config], ingest: Ingest, slots: Slots) -> None:
        self._stream, self._config, self._ingest, self._slots = stream, config, ingest, slots
        self._admitted_config = config()
        self._request = AssociationRequest("", "", stream.address)
        self._has_refused = False

    def run(self) -> None:
        """A connection that starts with neither DICOM nor TLS, such as a health check, is not logged."""
        first = self._stream.peek()
        if first == ASSOCIATE_RQ or (first == tls.HANDSHAKE and self._start_tls()):
            with suppress(ProtocolError):
                self._associate(is_certified=first == tls.HANDSHAKE)
                self._stream.wait_for_close()

    def _start_tls(self) -> bool:
        try:
            self._stream.start_tls(tls.server_context(self._admitted_config.tls))
        except ConfigError as error:
            self._log_rejection(f"It called with TLS. {error}")
        except OSError as error:
            self._log_rejection(tls.explain(error))
        else:
            return True
        return False

    def _associate(self, *, is_certified: bool) -> None:
        kind, content = self._stream.read_pdu()
        if kind != ASSOCIATE_RQ:
            return
        request = bytes(content)
        self._request = AssociationRequest(*read_titles(request), self._stream.address, is_certified)
        try:
            association = AssociationInfo(uuid4().hex, admit(self._admitted_config, self._request))
            negotiated = negotiate(request)
            if negotiated.allows_storage:
                peer = association.caller.peer or association.caller.ae_title
                limit = self._admitted_config.limits.associations
                with self._slots.acquire(self._stream, peer, limit) as slot:
                    self._serve_storage(association, negotiated, slot)
            else:
                self._serve_requests(association, negotiated)
        except Rejected as rejection:
            self._log_rejection(str(rejection), by_settings=isinstance(rejection, NotAdmitted))
            if rejection.code == LOCAL_LIMIT_EXCEEDED:  # its CT studies must wait for its next try
                with _logging_errors():
                    self._ingest.closed(association, AssociationEnd.REFUSED)
            self._stream.reject(*rejection.code)
        else:
            self._stream.send(A_RELEASE_RP().encode())

    def _serve_storage(self, association: AssociationInfo, negotiated: Negotiated, slot: Slot) -> None:
        self._ingest.opened(association)
        end = AssociationEnd.ABORTED
        try:
            self._serve_requests(association, negotiated, slot)
            end = AssociationEnd.RELEASED
        finally:
            with _logging_errors():
                self._ingest.closed(association, AssociationEnd.REFUSED if self._has_refused else end)

    def _serve_requests(
        self, association: AssociationInfo, negotiated: Negotiated, slot: Slot | None = None
    ) -> None:
        """Returns when the caller asks for a release."""
        self._stream.connection.settimeout(SILENCE_S)
        self._stream.send(negotiated.acceptance)
        try:
            for request in self._stream.requests():
                if (context := negotiated.contexts.get(request.context_id)) is None:
                    raise ProtocolError("A request came on a context that was not accepted")
                with slot.storing() if slot and request.command.operation == C_STORE else nullcontext():
                    self._stream.respond(request, *self._handle(association, request, context))
        except ProtocolError as error:
            if negotiated.allows_storage:
                reason = self._stream.disconnect_reason or str(error)
                log.warning("association lost", calling_ae=association.caller.ae_title, reason=reason)
            self._stream.abort()
            raise

    def _handle(
        self, association: AssociationInfo, request: Request, context: AcceptedContext
    ) -> tuple[int, str | None]:
        """The status and its comment. A failure may be sent before the object ends: PS3.7 9.3.1.3."""
        if request.command.operation == C_ECHO:
            return SUCCESS, None
        if request.command.operation != C_STORE or context.sop_class == VERIFICATION:
            return UNRECOGNISED_OPERATION, None
        try:
            self._store(association, request, context)
        except ProtocolError:
            raise
        except Exception as error:  # noqa: BLE001 - every request gets a response
            self._has_refused = True
            status, reason = failure_status(error)
            log.error(
                "image refused", calling_ae=self._request.calling_ae, status=f"{status:04X}", reason=reason
            )
            return status, reason
        return SUCCESS, None

    def _store(self, association: AssociationInfo, request: Request, context: AcceptedContext) -> None:
        config = self._check_still_admitted(association)
        if context.sop_class not in STORED_CLASSES:
            if request.command.sop_class_uid in STORED_CLASSES:  # dropping it would lose an image
                raise BadObject("The image came on another class's presentation context")
            discard(request)
            self._ingest.dropped(association, context.sop_class)
            name = context.sop_class.name
            log.info(
                "dropped: not a radiograph or CT", calling_ae=association.caller.ae_title, sop_class=name
            )
            return
        limit_mib = size_limit_mib(config.limits, context.sop_class)
        file = write_instance(request, context, self._ingest, limit_mib)
        command = request.command
        # Some archives name themselves as Move Originator.
        may_be_ours = command.move_originator in (config.node.ae_title, association.caller.ae_title)
        instance = ReceivedInstance(
            file,
            association,
            context.sop_class,
            command.sop_instance_uid,
            retrieval=command.move_message_id if may_be_ours else None,
            move_originator=command.move_originator,
        )
        hand_over(self._ingest, instance)

    def _check_still_admitted(self, association: AssociationInfo) -> Config:
        """A PACS may keep one association open for days, so check it again after the config changes."""
        if (config := self._config()) is not self._admitted_config:
            with suppress(Rejected):
                if admit(config, self._request) == association.caller:
                    self._admitted_config = config
            if config is not self._admitted_config:
                raise ProtocolError("Its peer was changed or removed")
        return config

    def _log_rejection(self, reason: str, *, by_settings: bool = False) -> None:
        rejection = Rejection(**vars(self._request), reason=reason, by_settings=by_settings)
        logged = ("calling_ae", "called_ae", "address", "reason")
        log.warning("caller rejected", **{name: getattr(rejection, name) for name in logged})
        with _logging_errors():
            self._ingest.rejected(rejection)


def hand_over(ingest: Ingest, instance: ReceivedInstance) -> None:
    try:
        ingest.store(instance)
    except (OSError, BadObject):
        instance.file.unlink(missing_ok=True)
        raise


def size_limit_mib(limits: LimitSettings, sop_class: UID | None) -> int:
    return limits.ct_mib if sop_class in CT_CLASSES else limits.radiograph_mib


def write_instance(request: Request, context: AcceptedContext, ingest: Ingest, limit_mib: int) -> Path:
    """Returns the path of the complete file. If it raises, no file is left."""
    if request.data is None:
        raise BadObject("The request has no data set")
    if not request.command.sop_instance_uid:
        raise BadObject("The request names no SOP instance")
    pieces: Iterable[bytes | memoryview] = request.data
    syntax = context.syntax
    if syntax == DeflatedExplicitVRLittleEndian:
        # Inflated here, where the limit holds. pydicom would do it all in memory, even for a header.
        pieces, syntax = _inflated(pieces), ExplicitVRLittleEndian
    ingest.check_free_space()
    path = ingest.new_path()
    try:
        with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(file_header(context.sop_class, request.command.sop_instance_uid, syntax))
            _write(file, pieces, ingest, limit_mib)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def _inflated(pieces: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for piece in pieces:
            # What follows the stream's end would pile up in the inflater.
            while not inflater.eof and (plain := inflater.decompress(piece, MIB)):
                yield plain
                piece = inflater.unconsumed_tail
    except zlib.error as error:
        raise BadObject("The deflated data set is corrupt") from error


def _write(file: BinaryIO, pieces: Iterable[bytes | memoryview], ingest: Ingest, limit_mib: int) -> None:
    start = chunk_start = end = file.tell()
    for piece in pieces:
        end += len(piece)
        if end - start > limit_mib * MIB:
            raise BadObject(f"The object is larger than {limit_mib} MiB")
        if end - chunk_start >= CHUNK_BYTES:
            ingest.check_free_space()
            chunk_start = _start_writeback(file, chunk_start)
        file.write(piece)


def _start_writeback(file: BinaryIO, start: int) -> int:
    """Start writing the bytes from `start` to disk, so the later fsync is shorter. Returns their end."""
    file.flush()
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # it is only advice
            # Linux begins to write such pages, and keeps them in its cache as they are not yet clean.
            os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)
    return file.tell()


@contextmanager
def _logging_errors() -> Iterator[None]:
    """Log an unexpected error and go on. Its message might quote a header, so only the type is logged."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        log.error("unexpected fault", task="receiver", error=type(error).__name__)


def failure_status(error: Exception) -> tuple[int, str]:
    if isinstance(error, OSError):
        return OUT_OF_RESOURCES, error.strerror or str(error)
    if isinstance(error, BadObject):
        return CANNOT_UNDERSTAND, str(error)
    return INTERNAL_FAULT, type(error).__name__
