"""The `Archive` of a peer. Over DIMSE it is searched by C-FIND, and fetched from by C-MOVE or C-GET."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from uuid import uuid4

from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.uid import UID, SecondaryCaptureImageStorage, generate_uid
from pynetdicom import _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE as C_STORE_REQUEST
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import code_to_category

from kubnode.config import Config
from kubnode.dicom.net.ingest import AssociationInfo, BadObject, Caller, ReceivedInstance
from kubnode.dicom.net.query import (
    Archive,
    ArchiveError,
    ArchiveUnavailable,
    Level,
    Matches,
    Retrieval,
    Series,
    StudyQuery,
    UnknownDestination,
)
from kubnode.dicom.net.requestor import Requestor, Unreachable, how_to_call
from kubnode.dicom.net.scp.acceptor import (
    C_STORE,
    MIB,
    SUCCESS,
    failure_status,
    hand_over,
    size_limit_mib,
    write_instance,
)
from kubnode.dicom.net.scp.negotiation import AcceptedContext
from kubnode.dicom.net.scp.pdu import Command, Request
from kubnode.dicom.net.scu import SYNTAXES
from kubnode.dicom.net.web.archive import WebArchive
from kubnode.dicom.syntaxes import CT_CLASSES, RADIOGRAPH_CLASSES, decodable_syntaxes

# To log an identifier, pynetdicom would also decode it, and lose bytes that do not fit its character set.
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False

# The Study Root model: PS3.4 C.6.2
SERVICES = {
    "C-FIND": UID("1.2.840.10008.5.1.4.1.2.2.1"),
    "C-MOVE": UID("1.2.840.10008.5.1.4.1.2.2.2"),
    "C-GET": UID("1.2.840.10008.5.1.4.1.2.2.3"),
}
DESTINATION_UNKNOWN = 0xA801
LOW_PRIORITY = 2
MAX_CONTEXTS = 128
RETRIEVAL_SILENCE_S = 600.0  # an archive need not answer until it has moved the whole series


def archive_for(config: Config, name: str) -> Archive:
    """Raises ConfigError if the peer cannot be called."""
    return WebArchive(config, name) if config.peers[name].url else DimseArchive(config, name)


class DimseArchive:
    def __init__(self, config: Config, name: str) -> None:
        self._config, self._name, self._peer = config, name, config.peers[name]
        self._requestor = Requestor(**how_to_call(config, name))

    def find(self, level: Level, keys: Mapping[str, str]) -> Matches:
        with self._association("C-FIND") as association:
            responses = list(association.send_c_find(_identifier(level, keys), SERVICES["C-FIND"]))
        status, answers = responses[-1][0].get("Status"), [each for _, each in responses if each is not None]
        if status is None:
            raise ArchiveUnavailable(
                "The archive ended the association instead of answering a C-FIND. "
                f'It may not know the AE title "{self._config.node.ae_title}"; ask its admin to add it.'
            )
        # Archives end a capped answer with a cancel, a warning or "out of resources".
        if status and not answers and code_to_category(status) == "Failure" and status >> 8 != 0xA7:
            raise ArchiveError(f"The archive answered a C-FIND with {status:04X}.")
        return Matches(answers, is_capped=status != SUCCESS)

    def fetch(self, series: Series, retrieval: Retrieval) -> None:
        keys = {"StudyInstanceUID": series.study_uid, "SeriesInstanceUID": series.uid}
        if self._peer.retrieve == "get":
            self._get(_identifier("SERIES", keys), _storage_contexts(series.modality), retrieval)
            return
        responses = self._move(_identifier("SERIES", keys), retrieval.number)
        if (fault := _retrieval_fault("C-MOVE", responses[-1])) is None:
            return
        # Not every archive has a status of its own for an unknown destination.
        has_sent = any(each.get("NumberOfCompletedSuboperations") for each in responses)
        raise ArchiveError(fault if has_sent else f"{fault} It may not know this node. {self._advice()}")

    def probe(self) -> str | None:
        """It asks for a study that does not exist, which many archives answer with a failure."""
        absent = generate_uid(prefix=None)
        try:
            self.find("STUDY", StudyQuery(study_uid=absent).keys())
            if self._peer.retrieve == "get":
                with self._association("C-GET"):
                    return None
            if "Status" not in self._move(_identifier("STUDY", {"StudyInstanceUID": absent}), 1)[-1]:
                return f"The archive ended the association instead of answering a C-MOVE. {self._advice()}"
        except ArchiveError as error:
            return str(error)
        return None

    def interrupt(self) -> None:
        self._requestor.interrupt()

    @contextmanager
    def _association(
        self, service: str, storage: list[PresentationContext] | None = None
    ) -> Iterator[Association]:
        contexts = [build_context(SERVICES[service], SYNTAXES), *(storage or ())]
        as_scp = {each.abstract_syntax for each in contexts[1:] if each.abstract_syntax}
        try:
            with self._requestor.association(contexts, as_scp=as_scp) as association:
                if all(each.abstract_syntax != SERVICES[service] for each in association.accepted_contexts):
                    other = {"C-MOVE": "get", "C-GET": "move"}.get(service)
                    advice = f', or set retrieve = "{other}" under [peers.{self._name}]' if other else ""
                    raise ArchiveUnavailable(
                        f"The archive does not accept {service}. Ask its admin to allow it{advice}."
                    )
                if service != "C-FIND":
                    association.dimse_timeout = RETRIEVAL_SILENCE_S
                yield association
        except Unreachable as error:
            raise ArchiveUnavailable(str(error)) from error
        except (RuntimeError, ConnectionError) as error:  # it ended before the request was sent
            raise ArchiveUnavailable(f"The association was lost before a {service} was sent.") from error

    def _move(self, identifier: Dataset, number: int) -> list[Dataset]:
        """Returns the responses. The last is empty if the association was lost."""
        title = self._config.node.ae_title
        with self._association("C-MOVE") as association:
            moving = association.send_c_move(identifier, title, SERVICES["C-MOVE"], number, LOW_PRIORITY)
            responses = [response for response, _ in moving]
        if responses[-1].get("Status") == DESTINATION_UNKNOWN:
            raise UnknownDestination(
                f'The archive does not know the AE title "{title}" as a destination. {self._advice()}'
            )
        return responses

    def _advice(self) -> str:
        node = self._config.node
        return (
            f'Ask its admin to add the AE title "{node.ae_title}" as a C-MOVE destination, at this '
            f'machine\'s address and port {node.port}; or set retrieve = "get" under [peers.{self._name}].'
        )

    def _get(self, identifier: Dataset, storage: list[PresentationContext], retrieval: Retrieval) -> None:
        caller = Caller(self._name, self._peer.title, self._peer.host or "")
        limit_mib = size_limit_mib(self._config.limits, storage[0].abstract_syntax)
        receiver = GetReceiver(self._requestor, retrieval, AssociationInfo(uuid4().hex, caller), limit_mib)
        with self._association("C-GET", storage) as association:
            association.bind(evt.EVT_DATA_RECV, receiver.count)
            association.bind(evt.EVT_C_STORE, receiver.store)
            *_, (response, _) = association.send_c_get(
                identifier, SERVICES["C-GET"], retrieval.number, LOW_PRIORITY
            )
        if receiver.refusal:
            raise ArchiveError(f"This node refused an image: {receiver.refusal}.")
        if fault := _retrieval_fault("C-GET", response):
            raise ArchiveError(fault)


class GetReceiver:
    """Takes the C-STORE sub-operations of one C-GET. pynetdicom holds each object in memory."""

    def __init__(
        self, requestor: Requestor, retrieval: Retrieval, association: AssociationInfo, limit_mib: int
    ) -> None:
        self._requestor, self._retrieval, self._association = requestor, retrieval, association
        self._limit_mib, self._arrived_bytes = limit_mib, 0
        self.refusal: str | None = None

    def count(self, event: evt.Event) -> None:
        self._arrived_bytes += len(event.data)
        if self._arrived_bytes > (self._limit_mib + 1) * MIB:  # the margin is for the PDUs' headers
            self.refusal = f"The object is larger than {self._limit_mib} MiB"
            self._requestor.disconnect()

    def store(self, event: evt.Event) -> int:
        self._arrived_bytes, ingest = 0, self._retrieval.ingest
        assert isinstance(event.request, C_STORE_REQUEST)
        sop_class, uid = event.context.abstract_syntax, str(event.request.AffectedSOPInstanceUID or "")
        data = iter([memoryview(event.encoded_dataset(include_meta=False))])
        request = Request(event.context.context_id, Command(C_STORE, 0, sop_class, uid, True), data)
        context = AcceptedContext(sop_class, event.context.transfer_syntax)
        try:
            file = write_instance(request, context, ingest, self._limit_mib)
            hand_over(
                ingest, ReceivedInstance(file, self._association, sop_class, uid, self._retrieval.number)
            )
        except (OSError, BadObject) as error:
            status, self.refusal = failure_status(error)
            return status
        return SUCCESS


def _identifier(level: Level, keys: Mapping[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not all(value.isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        identifier.add(DataElement(keyword, dictionary_VR(keyword), value or None, validation_mode=IGNORE))
    return identifier


def _storage_contexts(modality: str) -> list[PresentationContext]:
    """One for each syntax, so that an archive which cannot transcode can send each image as it is stored."""
    classes = [*CT_CLASSES, SecondaryCaptureImageStorage] if modality == "CT" else list(RADIOGRAPH_CLASSES)
    if not modality:
        classes = [*CT_CLASSES, *classes]
    pairs = list(product(decodable_syntaxes(), classes))[: MAX_CONTEXTS - 1]
    return [build_context(sop_class, syntax) for syntax, sop_class in pairs]


def _retrieval_fault(service: str, response: Dataset) -> str | None:
    """A peer's own comment is left out, since it may name the patient."""
    if (status := response.get("Status")) is None:
        return f"The association was lost during a {service}."
    if failed := response.get("NumberOfFailedSuboperations"):
        return f"The archive failed to send {failed} of the series' images (status {status:04X})."
    if code_to_category(status) in ("Success", "Warning"):
        return None
    return f"The archive answered a {service} with {status:04X}."
