"""The SCU: stores files at a peer, and says for each what the peer's answer means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from pydicom import dcmread, uid
from pydicom.dataset import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from kubnode.config import Config, ConfigError, ResultKind
from kubnode.network.dialer import Dialer, Secured, Unreachable
from kubnode.network.transport import VERIFICATION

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
        objects: dict[int, Dataset] = {}
        for index, file in enumerate(files):
            try:
                objects[index] = dcmread(file)
            except (FileNotFoundError, InvalidDicomError):
                answers[index] = Answer(Verdict.REFUSED, "Its file is missing or damaged.")
        if objects:
            answers |= zip(objects, self._store_all(list(objects.values())), strict=True)
        return [answers[index] for index in range(len(files))]

    def cut(self) -> None:
        """From another thread: end a `store` that is under way, and any later one."""
        self._dialer.cut()

    def _store_all(self, objects: list[Dataset]) -> list[Answer]:
        answers: list[Answer] = []
        try:
            with self._dialer.association(_contexts(objects)) as association:
                for dataset in objects:
                    answers.append(_store(association, dataset))
                    if answers[-1] is LOST:
                        break
        except Unreachable as error:
            return [Answer(Verdict.UNREACHABLE, str(error))] * len(objects)
        return answers + [Answer(Verdict.UNTRIED, LOST.detail)] * (len(objects) - len(answers))


LOST = Answer(Verdict.LATER, "The association was lost before the peer answered.")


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


def _contexts(objects: list[Dataset]) -> list[PresentationContext]:
    """One for each syntax: given both in one, some peers choose Implicit VR."""
    pairs = [(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in objects]
    pairs += [(each, ImplicitVRLittleEndian) for each, syntax in pairs if syntax == ExplicitVRLittleEndian]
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


def _store(association: Association, dataset: Dataset) -> Answer:
    if not _accepts(association, dataset.SOPClassUID):
        return Answer(Verdict.REFUSED, f"The peer does not accept {dataset.SOPClassUID.name}.")
    try:
        response = association.send_c_store(dataset)
    except RuntimeError:  # the association has ended since the last object
        return LOST
    return read_status(response.Status) if "Status" in response else LOST
