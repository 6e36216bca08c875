"""The SCU: stores files at a peer, and says for each what the peer's answer means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from pydicom import dcmread
from pydicom.dataset import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.pdu import A_ASSOCIATE_RJ
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from kubnode.network.transport import SILENCE_S, VERIFICATION, Connections

CONNECT_TIMEOUT_S = 10.0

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


class Unreachable(Exception):
    pass


class Sender:
    def __init__(self, *, calling_ae: str, called_ae: str, host: str, port: int) -> None:
        self._called_ae, self._host, self._port = called_ae, host, port
        self._connections = Connections()
        self._entity = AE(calling_ae)
        self._entity.connection_timeout = CONNECT_TIMEOUT_S
        self._entity.dimse_timeout = SILENCE_S
        self._entity.network_timeout = None  # pynetdicom counts only what it receives, so not a long upload

    def echo(self) -> bool:
        try:
            association = self._associate([build_context(VERIFICATION)])
        except Unreachable:
            return False
        try:
            return association.is_established and association.send_c_echo().get("Status") == 0
        finally:
            association.release()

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
        self._connections.cut()

    def _store_all(self, objects: list[Dataset]) -> list[Answer]:
        try:
            association = self._associate(_contexts(objects))
        except Unreachable as error:
            return [Answer(Verdict.UNREACHABLE, str(error))] * len(objects)
        answers: list[Answer] = []
        try:
            for dataset in objects:
                answers.append(_store(association, dataset))
                if answers[-1] is LOST:
                    break
        finally:
            association.release()
        return answers + [Answer(Verdict.UNTRIED, LOST.detail)] * (len(objects) - len(answers))

    def _associate(self, contexts: list[PresentationContext]) -> Association:
        """The association is not established if the peer took none of the contexts."""
        rejections: list[str] = []

        def note_rejection(event: evt.Event) -> None:
            # pynetdicom takes a quick rejection for a failure to connect, and loses the reason.
            if isinstance(event.pdu, A_ASSOCIATE_RJ):
                rejections.append(event.pdu.reason_str)

        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_PDU_RECV, note_rejection),
            *self._connections.handlers,
        ]
        try:
            association = self._entity.associate(
                self._host, self._port, contexts, self._called_ae, evt_handlers=handlers
            )
        except OSError as error:
            raise Unreachable(f"Cannot reach {self._host}: {error.strerror}.") from error
        if rejections:
            raise Unreachable(f"The peer rejected the association: {rejections[0]}.")
        if not association.accepted_contexts and not association.rejected_contexts:
            raise Unreachable(f"No DICOM answer from {self._host}:{self._port}.")
        return association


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
    pairs += [(uid, ImplicitVRLittleEndian) for uid, syntax in pairs if syntax == ExplicitVRLittleEndian]
    return [build_context(*pair) for pair in dict.fromkeys(pairs)]


def _store(association: Association, dataset: Dataset) -> Answer:
    if all(context.abstract_syntax != dataset.SOPClassUID for context in association.accepted_contexts):
        return Answer(Verdict.REFUSED, f"The peer does not accept {dataset.SOPClassUID.name}.")
    try:
        response = association.send_c_store(dataset)
    except RuntimeError:  # the association has ended since the last object
        return LOST
    return read_status(response.Status) if "Status" in response else LOST
