"""One call from start to end: TLS, admission, negotiation, its requests, and how it ended."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from uuid import uuid4

import structlog
from pynetdicom.pdu import A_RELEASE_RP

from kubnode.config import Config, ConfigError
from kubnode.imaging.syntaxes import CT_CLASSES
from kubnode.network import tls
from kubnode.network.admission import LOCAL_LIMIT_EXCEEDED, Call, Rejected, admit
from kubnode.network.desk import Arrival, BadObject, Desk, Ending, Rejection, Visit
from kubnode.network.incoming import receive
from kubnode.network.link import ASSOCIATE_RQ, Broken, Link, Request, pass_over
from kubnode.network.negotiation import KEPT_CLASSES, Context, Terms, negotiate, read_titles
from kubnode.network.slots import Slot, Slots
from kubnode.network.transport import SILENCE_S, VERIFICATION

C_STORE, C_ECHO = 0x0001, 0x0030

SUCCESS = 0x0000
UNRECOGNISED_OPERATION = 0x0211
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
INTERNAL_FAULT = 0xC211

log = structlog.get_logger()


class Reception:
    def __init__(self, link: Link, config: Callable[[], Config], desk: Desk, slots: Slots) -> None:
        self._link, self._config, self._desk, self._slots = link, config, desk, slots
        self._admitted_by = config()
        self._call = Call("", "", link.address)
        self._has_refused = False

    def run(self) -> None:
        """A health check, or a connection that says nothing, is passed over in silence."""
        first = self._link.peek()
        if first == ASSOCIATE_RQ or (first == tls.HANDSHAKE and self._secure()):
            with suppress(Broken):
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
        self._call = Call(*read_titles(request), self._link.address, is_certified)
        try:
            visit = Visit(uuid4().hex, admit(self._admitted_by, self._call))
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
                    self._desk.closed(visit, Ending.REFUSED)
            self._link.reject(*rejection.code)
        else:
            self._link.send(A_RELEASE_RP().encode())

    def _host(self, visit: Visit, terms: Terms, slot: Slot) -> None:
        self._desk.opened(visit)
        ending = Ending.ABORTED
        try:
            self._serve(visit, terms, slot)
            ending = Ending.RELEASED
        finally:
            with surviving():
                self._desk.closed(visit, Ending.REFUSED if self._has_refused else ending)

    def _serve(self, visit: Visit, terms: Terms, slot: Slot | None = None) -> None:
        """Returns when the caller asks for a release."""
        self._link.connection.settimeout(SILENCE_S)
        self._link.send(terms.acceptance)
        try:
            for request in self._link.requests():
                if (context := terms.contexts.get(request.context_id)) is None:
                    raise Broken("A request came on a context that was not accepted")
                with slot.storing() if slot and request.command.operation == C_STORE else nullcontext():
                    self._link.answer(request, *self._perform(visit, request, context))
        except Broken as error:
            if terms.allow_storage:
                reason = self._link.why_cut or str(error)
                log.warning("association lost", calling_ae=visit.caller.ae_title, reason=reason)
            self._link.abort()
            raise

    def _perform(self, visit: Visit, request: Request, context: Context) -> tuple[int, str | None]:
        """A refusal is answered at once, while the object may still be arriving: PS3.7 9.3.1.3."""
        if request.command.operation == C_ECHO:
            return SUCCESS, None
        if request.command.operation != C_STORE or context.sop_class == VERIFICATION:
            return UNRECOGNISED_OPERATION, None
        try:
            self._store(visit, request, context)
        except Broken:
            raise
        except Exception as fault:  # noqa: BLE001 - the caller gets an answer, whatever it was
            self._has_refused = True
            status, reason = _refusal(fault)
            log.error(
                "image refused", calling_ae=self._call.calling_ae, status=f"{status:04X}", reason=reason
            )
            return status, reason
        return SUCCESS, None

    def _store(self, visit: Visit, request: Request, context: Context) -> None:
        limits = self._readmit(visit).limits
        if context.sop_class not in KEPT_CLASSES:
            if request.command.sop_class_uid in KEPT_CLASSES:  # dropping it would lose an image
                raise BadObject("The image came on another class's presentation context")
            pass_over(request)
            self._desk.dropped(visit, context.sop_class)
            name = context.sop_class.name
            log.info("dropped: not a radiograph or CT", calling_ae=visit.caller.ae_title, sop_class=name)
            return
        limit_mib = limits.ct_mib if context.sop_class in CT_CLASSES else limits.radiograph_mib
        file = receive(request, context, self._desk, limit_mib)
        try:
            self._desk.keep(Arrival(file, visit, context.sop_class, request.command.sop_instance_uid))
        except (OSError, BadObject):
            file.unlink(missing_ok=True)
            raise

    def _readmit(self, visit: Visit) -> Config:
        """A PACS may keep one association open for days, and an edit of the peers holds for it too."""
        if (config := self._config()) is not self._admitted_by:
            with suppress(Rejected):
                if admit(config, self._call) == visit.caller:
                    self._admitted_by = config
            if config is not self._admitted_by:
                raise Broken("Its peer was changed or removed")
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
