"""One association from start to end: TLS, negotiation, and each object written to a file as it arrives."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import structlog
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian
from pynetdicom.pdu import A_RELEASE_RP

from kubnode.config import Config, ConfigError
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
    KEPT_CLASSES,
    LOCAL_LIMIT_EXCEEDED,
    AcceptedContext,
    AssociationRequest,
    Negotiated,
    Rejected,
    admit,
    negotiate,
    read_titles,
)
from kubnode.dicom.net.scp.pdu import ASSOCIATE_RQ, PduStream, ProtocolError, Request, discard, file_header
from kubnode.dicom.net.scp.slots import Slot, Slots
from kubnode.dicom.net.sockets import SILENCE_S, VERIFICATION
from kubnode.dicom.syntaxes import CT_CLASSES

C_STORE, C_ECHO = 0x0001, 0x0030

SUCCESS = 0x0000
UNRECOGNISED_OPERATION = 0x0211
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
INTERNAL_FAULT = 0xC211

MIB = 2**20
STRETCH_BYTES = 4 * MIB  # after each, room is checked and the disk is set to work

log = structlog.get_logger()


class Association:
    def __init__(self, link: PduStream, config: Callable[[], Config], desk: Ingest, slots: Slots) -> None:
        self._link, self._config, self._desk, self._slots = link, config, desk, slots
        self._admitted_by = config()
        self._call = AssociationRequest("", "", link.address)
        self._has_refused = False

    def run(self) -> None:
        """A health check, or a connection that says nothing, is passed over in silence."""
        first = self._link.peek()
        if first == ASSOCIATE_RQ or (first == tls.HANDSHAKE and self._secure()):
            with suppress(ProtocolError):
                self._converse(is_certified=first == tls.HANDSHAKE)
                self._link.linger()

    def _secure(self) -> bool:
        try:
            self._link.secure(tls.server_context(self._admitted_by.tls))
        except ConfigError as error:
            self._report(f"It called with TLS. {error}")
        except OSError as error:
            self._report(tls.explain(error))
        else:
            return True
        return False

    def _converse(self, *, is_certified: bool) -> None:
        kind, content = self._link.read_pdu()
        if kind != ASSOCIATE_RQ:
            return
        request = bytes(content)
        self._call = AssociationRequest(*read_titles(request), self._link.address, is_certified)
        try:
            visit = AssociationInfo(uuid4().hex, admit(self._admitted_by, self._call))
            terms = negotiate(request)
            if terms.allow_storage:
                peer = visit.caller.peer or visit.caller.ae_title
                with self._slots.seated(self._link, peer, self._admitted_by.limits.associations) as slot:
                    self._host(visit, terms, slot)
            else:
                self._serve(visit, terms)
        except Rejected as rejection:
            self._report(str(rejection))
            if rejection.code == LOCAL_LIMIT_EXCEEDED:  # it may be in the middle of a CT study
                with surviving():
                    self._desk.closed(visit, AssociationEnd.REFUSED)
            self._link.reject(*rejection.code)
        else:
            self._link.send(A_RELEASE_RP().encode())

    def _host(self, visit: AssociationInfo, terms: Negotiated, slot: Slot) -> None:
        self._desk.opened(visit)
        ending = AssociationEnd.ABORTED
        try:
            self._serve(visit, terms, slot)
            ending = AssociationEnd.RELEASED
        finally:
            with surviving():
                self._desk.closed(visit, AssociationEnd.REFUSED if self._has_refused else ending)

    def _serve(self, visit: AssociationInfo, terms: Negotiated, slot: Slot | None = None) -> None:
        """Returns when the caller asks for a release."""
        self._link.connection.settimeout(SILENCE_S)
        self._link.send(terms.acceptance)
        try:
            for request in self._link.requests():
                if (context := terms.contexts.get(request.context_id)) is None:
                    raise ProtocolError("A request came on a context that was not accepted")
                with slot.storing() if slot and request.command.operation == C_STORE else nullcontext():
                    self._link.answer(request, *self._perform(visit, request, context))
        except ProtocolError as error:
            if terms.allow_storage:
                reason = self._link.why_cut or str(error)
                log.warning("association lost", calling_ae=visit.caller.ae_title, reason=reason)
            self._link.abort()
            raise

    def _perform(
        self, visit: AssociationInfo, request: Request, context: AcceptedContext
    ) -> tuple[int, str | None]:
        """A refusal is answered at once, while the object may still be arriving: PS3.7 9.3.1.3."""
        if request.command.operation == C_ECHO:
            return SUCCESS, None
        if request.command.operation != C_STORE or context.sop_class == VERIFICATION:
            return UNRECOGNISED_OPERATION, None
        try:
            self._store(visit, request, context)
        except ProtocolError:
            raise
        except Exception as fault:  # noqa: BLE001 - the caller gets an answer, whatever it was
            self._has_refused = True
            status, reason = _refusal(fault)
            log.error(
                "image refused", calling_ae=self._call.calling_ae, status=f"{status:04X}", reason=reason
            )
            return status, reason
        return SUCCESS, None

    def _store(self, visit: AssociationInfo, request: Request, context: AcceptedContext) -> None:
        limits = self._readmit(visit).limits
        if context.sop_class not in KEPT_CLASSES:
            if request.command.sop_class_uid in KEPT_CLASSES:  # dropping it would lose an image
                raise BadObject("The image came on another class's presentation context")
            discard(request)
            self._desk.dropped(visit, context.sop_class)
            name = context.sop_class.name
            log.info("dropped: not a radiograph or CT", calling_ae=visit.caller.ae_title, sop_class=name)
            return
        limit_mib = limits.ct_mib if context.sop_class in CT_CLASSES else limits.radiograph_mib
        file = receive(request, context, self._desk, limit_mib)
        try:
            self._desk.keep(
                ReceivedInstance(file, visit, context.sop_class, request.command.sop_instance_uid)
            )
        except (OSError, BadObject):
            file.unlink(missing_ok=True)
            raise

    def _readmit(self, visit: AssociationInfo) -> Config:
        """A PACS may keep one association open for days, and an edit of the peers holds for it too."""
        if (config := self._config()) is not self._admitted_by:
            with suppress(Rejected):
                if admit(config, self._call) == visit.caller:
                    self._admitted_by = config
            if config is not self._admitted_by:
                raise ProtocolError("Its peer was changed or removed")
        return config

    def _report(self, reason: str) -> None:
        rejection = Rejection(self._call.calling_ae, self._call.called_ae, self._call.address, reason)
        log.warning("caller rejected", **vars(rejection))
        with surviving():
            self._desk.rejected(rejection)


@contextmanager
def surviving() -> Iterator[None]:
    """The edge of a caller's thread. A message might quote a header, so only the type is logged."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        log.error("unexpected fault", task="receiver", error=type(error).__name__)


def _refusal(fault: Exception) -> tuple[int, str]:
    if isinstance(fault, OSError):
        return OUT_OF_RESOURCES, fault.strerror or str(fault)
    if isinstance(fault, BadObject):
        return CANNOT_UNDERSTAND, str(fault)
    return INTERNAL_FAULT, type(fault).__name__


def receive(request: Request, context: AcceptedContext, desk: Ingest, limit_mib: int) -> Path:
    """Returns the whole file. If it raises, nothing is left."""
    if request.data is None:
        raise BadObject("The request has no data set")
    if not request.command.sop_instance_uid:
        raise BadObject("The request names no SOP instance")
    pieces: Iterable[bytes | memoryview] = request.data
    syntax = context.syntax
    if syntax == DeflatedExplicitVRLittleEndian:
        # Inflated here, where the limit holds. pydicom would do it all in memory, even for a header.
        pieces, syntax = _inflated(pieces), ExplicitVRLittleEndian
    desk.check_room()
    path = desk.new_path()
    try:
        with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(file_header(context.sop_class, request.command.sop_instance_uid, syntax))
            _write(file, pieces, desk, limit_mib)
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


def _write(file: BinaryIO, pieces: Iterable[bytes | memoryview], desk: Ingest, limit_mib: int) -> None:
    start = stretch = end = file.tell()
    for piece in pieces:
        end += len(piece)
        if end - start > limit_mib * MIB:
            raise BadObject(f"The object is larger than {limit_mib} MiB")
        if end - stretch >= STRETCH_BYTES:
            desk.check_room()
            stretch = _write_behind(file, stretch)
        file.write(piece)
    _write_behind(file, stretch)


def _write_behind(file: BinaryIO, start: int) -> int:
    """Start the bytes from there on their way to the disk, so the fsync waits less. Returns their end."""
    file.flush()
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # it is only advice
            # Linux begins to write such pages, and keeps them in its cache as they are not yet clean.
            os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)
    return file.tell()
