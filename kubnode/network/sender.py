"""The SCU: stores files at a peer, and says for each what the peer's answer means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from pydicom import uid
from pydicom.errors import InvalidDicomError
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import _config, build_context
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from kubnode.config import Config, ConfigError, ResultKind
from kubnode.network.dialer import Dialer, Secured, Unreachable
from kubnode.network.outgoing import Outgoing
from kubnode.network.transport import VERIFICATION

_config.STORE_SEND_CHUNKED_DATASET = True  # given a path, pynetdicom then sends the file's bytes as they are

RESULT_CLASSES: dict[ResultKind, UID] = {
    "sc": uid.SecondaryCaptureImageStorage,
    "seg": uid.SegmentationStorage,
    "sr": uid.ComprehensiveSRStorage,
    "gsps": uid.GrayscaleSoftcopyPresentationStateStorage,
}
SYNTAXES: list[str | UID] = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]
NO_ECHO = "The peer does not accept C-ECHO. Ask its admin to allow Verification for this node."

# PS3.7 annex C
PROCESSING_FAILURE = 0x0110  # what many archives say while their own database is down
DUPLICATE_SOP_INSTANCE = 0x0111
RESOURCE_LIMITATION = 0x0213


class Verdict(Enum):
    STORED = auto()
    LATER = auto()  # the peer could not take this object now
    REFUSED = auto()  # the peer will never take this object
    UNREACHABLE = auto()  # there was no association
    UNTRIED = auto()  # the association was lost on an earlier object


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    detail: str | None = None


@dataclass(frozen=True)
class Probe:
    fault: str | None  # why there was no good answer to a C-ECHO
    accepts: frozenset[ResultKind] = frozenset()

    @property
    def obstacle(self) -> str | None:
        """Why results would not reach the peer. Some archives store, and yet take no C-ECHO."""
        return None if self.accepts and self.fault == NO_ECHO else self.fault


class Sender:
    """For one thread at a time, but for `cut`."""

    def __init__(
        self, *, calling_ae: str, called_ae: str, host: str, port: int, secured: Secured | None = None
    ) -> None:
        self._dialer = Dialer(calling_ae, called_ae, host, port, secured)

    @classmethod
    def for_peer(cls, config: Config, name: str) -> Sender:
        peer = config.peers[name]
        if peer.host is None or peer.port is None:
            raise ConfigError(f"peers.{name}: it has no host and port, so it cannot be called")
        return cls(
            calling_ae=config.node.ae_title,
            called_ae=peer.ae_title,
            host=peer.host,
            port=peer.port,
            secured=Secured(config.tls, peer.tls_name or peer.host) if peer.tls else None,
        )

    def echo(self) -> bool:
        return self._probe([VERIFICATION]).fault is None

    def probe(self) -> Probe:
        """A C-ECHO, on an association that also offers each kind of result. Nothing is stored."""
        return self._probe([VERIFICATION, *RESULT_CLASSES.values()])

    def _probe(self, sop_classes: list[UID]) -> Probe:
        try:
            with self._dialer.association(
                [build_context(each, SYNTAXES) for each in sop_classes]
            ) as association:
                accepts = frozenset(
                    kind for kind in RESULT_CLASSES if _accepts(association, RESULT_CLASSES[kind])
                )
                return Probe(_echo(association), accepts)
        except Unreachable as error:
            return Probe(str(error))

    def store(self, files: Sequence[Path]) -> list[Answer]:
        """Sends them in order, on one association."""
        answers: dict[int, Answer] = {}
        objects: dict[int, Outgoing] = {}
        for index, file in enumerate(files):
            try:
                objects[index] = Outgoing.read(file)
            except Exception as fault:  # noqa: BLE001 - it must hold up no other object
                answers[index] = own_fault(fault)
        if objects:
            answers |= zip(objects, self._store_all(list(objects.values())), strict=True)
        return [answers[index] for index in range(len(files))]

    def cut(self) -> None:
        """From another thread: end a `store` that is under way, and any later one."""
        self._dialer.cut()

    def _store_all(self, objects: list[Outgoing]) -> list[Answer]:
        answers: list[Answer] = []
        try:
            with self._dialer.association(_contexts(objects)) as association:
                was_established = association.is_established
                for each in objects:
                    try:
                        answers.append(self._store(association, each))
                    except Exception as fault:  # noqa: BLE001 - it must hold up no other object
                        answers.append(own_fault(fault))
                    if answers[-1] is LOST or (was_established and not association.is_established):
                        break
        except Unreachable as error:
            return [Answer(Verdict.UNREACHABLE, str(error))] * len(objects)
        return answers + [Answer(Verdict.UNTRIED, LOST.detail)] * (len(objects) - len(answers))

    def _store(self, association: Association, outgoing: Outgoing) -> Answer:
        accepted = {(each.abstract_syntax, each.transfer_syntax[0]) for each in association.accepted_contexts}
        syntax = next((each for each in outgoing.syntaxes if (outgoing.sop_class, each) in accepted), None)
        if syntax is None:
            return Answer(Verdict.REFUSED, f"The peer does not accept {outgoing.sop_class.name}.")
        with outgoing.encoded(syntax) as file:
            try:
                response = association.send_c_store(file)
            except BaseException as fault:
                self._dialer.hang_up(association)  # nothing can follow half a message
                if isinstance(fault, RuntimeError | ConnectionError):  # the association had ended
                    return LOST
                raise
        return read_status(response.Status) if "Status" in response else LOST


LOST = Answer(Verdict.LATER, "The association was lost before the peer answered.")


def own_fault(fault: Exception) -> Answer:
    """For an object that failed on this side. A message might quote a header, so only the type is given."""
    if isinstance(fault, FileNotFoundError | InvalidDicomError):
        return Answer(Verdict.REFUSED, "Its file is missing or damaged.")
    if isinstance(fault, MemoryError):
        return Answer(Verdict.LATER, "This node had too little memory to send it.")
    cause = fault.strerror if isinstance(fault, OSError) else None
    return Answer(Verdict.LATER, f"This node could not send it: {cause or type(fault).__name__}.")


def read_status(status: int) -> Answer:
    if status == 0:
        return Answer(Verdict.STORED)
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))[1]
    detail = f"The peer answered {status:04X}{f' ({meaning})' if meaning else ''}."
    if code_to_category(status) == "Warning" or status == DUPLICATE_SOP_INSTANCE:
        return Answer(Verdict.STORED, detail)
    if status >> 8 == 0xA7 or status in (PROCESSING_FAILURE, RESOURCE_LIMITATION):
        return Answer(Verdict.LATER, detail)
    return Answer(Verdict.REFUSED, detail)


def _contexts(objects: list[Outgoing]) -> list[PresentationContext]:
    """One for each syntax: given both in one, some peers choose Implicit VR."""
    pairs = [(each.sop_class, syntax) for each in objects for syntax in each.syntaxes]
    return [build_context(*pair) for pair in dict.fromkeys(pairs)]


def _accepts(association: Association, sop_class: UID) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


def _echo(association: Association) -> str | None:
    if not _accepts(association, VERIFICATION):
        return NO_ECHO
    try:
        status = association.send_c_echo().get("Status")
    except RuntimeError:  # the association has ended
        status = None
    if status is None:
        return f"{LOST.detail} Check that it knows this node's AE title."
    return f"The peer answered the C-ECHO with {status:04X}." if status else None
