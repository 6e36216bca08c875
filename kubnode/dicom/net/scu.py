"""The SCU: stores files at a peer, and classifies each response as stored, refused or to be retried."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from pydicom import uid
from pydicom.errors import InvalidDicomError
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32
from pynetdicom import _config, build_context
from pynetdicom.association import Association
from pynetdicom.dsutils import split_dataset
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from kubnode.config import Config, ResultKind
from kubnode.dicom import tags
from kubnode.dicom.net.requestor import PeerTls, Requestor, Unreachable, how_to_call
from kubnode.dicom.net.scp.pdu import file_header
from kubnode.dicom.net.sockets import VERIFICATION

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

PIECE_BYTES = 2**20

_ITEM, _ITEM_END, _SEQUENCE_END = b"\xfe\xff\x00\xe0", b"\xfe\xff\x0d\xe0", b"\xfe\xff\xdd\xe0"
_UNDEFINED = 0xFFFFFFFF
_LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}


class StoreOutcome(Enum):
    STORED = auto()
    LATER = auto()  # the peer could not take this object now
    REFUSED = auto()  # the peer will never take this object
    UNREACHABLE = auto()  # there was no association
    UNTRIED = auto()  # the association was lost on an earlier object


@dataclass(frozen=True)
class StoreResponse:
    outcome: StoreOutcome
    detail: str | None = None


@dataclass(frozen=True)
class Probe:
    fault: str | None  # why the C-ECHO failed
    accepts: frozenset[ResultKind] = frozenset()

    @property
    def delivery_error(self) -> str | None:
        """Why results would not reach the peer. Some archives accept C-STORE but not C-ECHO."""
        return None if self.accepts and self.fault == NO_ECHO else self.fault


class StorageScu:
    """Not thread-safe, except for `interrupt`."""

    def __init__(
        self, *, calling_ae: str, called_ae: str, host: str, port: int, tls_settings: PeerTls | None = None
    ) -> None:
        self._requestor = Requestor(calling_ae, called_ae, host, port, tls_settings)

    @classmethod
    def for_peer(cls, config: Config, name: str) -> StorageScu:
        return cls(**how_to_call(config, name))

    def echo(self) -> bool:
        return self._probe([VERIFICATION]).fault is None

    def probe(self) -> Probe:
        """A C-ECHO, on an association that also offers each kind of result. Nothing is stored."""
        return self._probe([VERIFICATION, *RESULT_CLASSES.values()])

    def _probe(self, sop_classes: list[UID]) -> Probe:
        try:
            with self._requestor.association(
                [build_context(each, SYNTAXES) for each in sop_classes]
            ) as association:
                accepts = frozenset(
                    kind for kind in RESULT_CLASSES if _accepts(association, RESULT_CLASSES[kind])
                )
                return Probe(_echo(association), accepts)
        except Unreachable as error:
            return Probe(str(error))

    def store(self, files: Sequence[Path]) -> list[StoreResponse]:
        """Sends them in order, on one association."""
        return store_files(files, self._store_all)

    def interrupt(self) -> None:
        """From another thread: end a `store` that is under way, and any later one."""
        self._requestor.interrupt()

    def _store_all(self, objects: list[OutgoingObject]) -> list[StoreResponse]:
        responses: list[StoreResponse] = []
        try:
            with self._requestor.association(_contexts(objects)) as association:
                was_established = association.is_established
                for each in objects:
                    try:
                        responses.append(self._store(association, each))
                    except Exception as error:  # noqa: BLE001 - the other objects must still be sent
                        responses.append(local_failure(error))
                    if responses[-1] is LOST or (was_established and not association.is_established):
                        break
        except Unreachable as error:
            return [StoreResponse(StoreOutcome.UNREACHABLE, str(error))] * len(objects)
        return responses + [StoreResponse(StoreOutcome.UNTRIED, LOST.detail)] * (
            len(objects) - len(responses)
        )

    def _store(self, association: Association, outgoing: OutgoingObject) -> StoreResponse:
        accepted = {(each.abstract_syntax, each.transfer_syntax[0]) for each in association.accepted_contexts}
        syntax = next((each for each in outgoing.syntaxes if (outgoing.sop_class, each) in accepted), None)
        if syntax is None:
            return StoreResponse(StoreOutcome.REFUSED, f"The peer does not accept {outgoing.sop_class.name}.")
        with outgoing.encoded(syntax) as file:
            try:
                response = association.send_c_store(file)
            except BaseException as error:
                self._requestor.drop(association)  # nothing can follow half a message
                if isinstance(error, RuntimeError | ConnectionError):  # the association had ended
                    return LOST
                raise
        return read_status(response.Status) if "Status" in response else LOST


LOST = StoreResponse(StoreOutcome.LATER, "The association was lost before the peer answered.")


def store_files(
    files: Sequence[Path], store_all: Callable[[list[OutgoingObject]], list[StoreResponse]]
) -> list[StoreResponse]:
    """A response for each file. `store_all` is given those that can be read."""
    responses: dict[int, StoreResponse] = {}
    objects: dict[int, OutgoingObject] = {}
    for index, file in enumerate(files):
        try:
            objects[index] = OutgoingObject.read(file)
        except Exception as error:  # noqa: BLE001 - the other objects must still be sent
            responses[index] = local_failure(error)
    if objects:
        responses |= zip(objects, store_all(list(objects.values())), strict=True)
    return [responses[index] for index in range(len(files))]


def local_failure(error: Exception) -> StoreResponse:
    """For an object that failed on this side. A message might quote a header, so only the type is given."""
    if isinstance(error, FileNotFoundError | InvalidDicomError):
        return StoreResponse(StoreOutcome.REFUSED, "Its file is missing or damaged.")
    if isinstance(error, MemoryError):
        return StoreResponse(StoreOutcome.LATER, "This node had too little memory to send it.")
    cause = error.strerror if isinstance(error, OSError) else None
    return StoreResponse(StoreOutcome.LATER, f"This node could not send it: {cause or type(error).__name__}.")


def read_status(status: int) -> StoreResponse:
    if status == 0:
        return StoreResponse(StoreOutcome.STORED)
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))[1]
    detail = f"The peer answered {status:04X}{f' ({meaning})' if meaning else ''}."
    if code_to_category(status) == "Warning" or status == DUPLICATE_SOP_INSTANCE:
        return StoreResponse(StoreOutcome.STORED, detail)
    if status >> 8 == 0xA7 or status in (PROCESSING_FAILURE, RESOURCE_LIMITATION):
        return StoreResponse(StoreOutcome.LATER, detail)
    return StoreResponse(StoreOutcome.REFUSED, detail)


def _contexts(objects: list[OutgoingObject]) -> list[PresentationContext]:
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


@dataclass(frozen=True)
class OutgoingObject:
    file: Path
    sop_class: UID
    sop_instance: UID
    syntax: UID
    start: int  # of its data set

    @staticmethod
    def read(file: Path) -> OutgoingObject:
        """Only its meta header. Raises InvalidDicomError if that is damaged."""
        try:
            meta, start = split_dataset(file)
            uids = meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID, meta.TransferSyntaxUID
        except (OSError, MemoryError):
            raise
        except (*tags.MALFORMED, AttributeError) as error:
            raise InvalidDicomError from error
        if not all(isinstance(each, UID) and each.isascii() and 0 < len(each) <= 64 for each in uids):
            raise InvalidDicomError
        return OutgoingObject(file, *uids, start)

    @property
    def syntaxes(self) -> list[UID]:
        """The transfer syntaxes in which it can be sent, the best first."""
        return [self.syntax, *([ImplicitVRLittleEndian] if self.syntax == ExplicitVRLittleEndian else [])]

    @contextmanager
    def encoded(self, syntax: UID) -> Iterator[Path]:
        """A file in that syntax. A copy is made beside it: a temp folder may be in RAM, or public."""
        if syntax == self.syntax:
            yield self.file
            return
        with NamedTemporaryFile(dir=self.file.parent, suffix=".part") as copy:
            copy.write(file_header(self.sop_class, self.sop_instance, syntax))
            with self.file.open("rb") as source:
                source.seek(self.start)
                _copy_as_implicit(source, copy, self.file.stat().st_size)
            copy.flush()
            yield Path(copy.name)


def _copy_as_implicit(source: IO[bytes], target: IO[bytes], end: float, *, has_vrs: bool = True) -> None:
    """Up to `end` or a delimiter. pydicom would load the pixels, and re-encode the patient's name."""
    while source.tell() < end:
        tag = _read(source, 4)
        vr = _read(source, 2) if has_vrs and tag[:2] != _ITEM[:2] else None
        field = _read(source, 6)[2:] if vr in _LONG_VRS else _read(source, 2 if vr else 4)
        length = int.from_bytes(field, "little")
        if tag in (_ITEM_END, _SEQUENCE_END):
            return
        if tag == _ITEM or vr == b"SQ" or length == _UNDEFINED:
            # Its length changes with the headers inside it, so a delimiter ends it: PS3.5 7.5.
            target.write(tag + _UNDEFINED.to_bytes(4))
            its_end = math.inf if length == _UNDEFINED else source.tell() + length
            _copy_as_implicit(source, target, its_end, has_vrs=has_vrs and vr != b"UN")
            target.write((_ITEM_END if tag == _ITEM else _SEQUENCE_END) + bytes(4))
        else:
            target.write(tag + length.to_bytes(4, "little"))
            for done in range(0, length, PIECE_BYTES):
                target.write(_read(source, min(PIECE_BYTES, length - done)))


def _read(source: IO[bytes], count: int) -> bytes:
    if len(content := source.read(count)) < count:
        raise InvalidDicomError
    return content
