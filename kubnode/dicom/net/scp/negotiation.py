"""Who may call the node and what they may send: the reply to an A-ASSOCIATE-RQ (PS3.8 9.3.2 to 9.3.4)."""

from __future__ import annotations

import socket
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address

from pydicom import uid
from pydicom.uid import UID
from pynetdicom.pdu import A_ASSOCIATE_AC
from pynetdicom.pdu_items import PresentationContextItemRQ
from pynetdicom.pdu_primitives import A_ASSOCIATE, ImplementationVersionNameNotification
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from kubnode.config import Config, as_network
from kubnode.dicom import tags
from kubnode.dicom.net.ingest import Caller
from kubnode.dicom.net.scp.pdu import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from kubnode.dicom.net.sockets import MAX_PDU_BYTES, VERIFICATION
from kubnode.dicom.syntaxes import CT_CLASSES, RADIOGRAPH_CLASSES, decodable_syntaxes

# The result, source and reason of an A-ASSOCIATE-RJ: PS3.8 9.3.4.
NO_REASON_GIVEN = (1, 1, 1)
CALLING_AE_NOT_RECOGNISED = (1, 1, 3)
CALLED_AE_NOT_RECOGNISED = (1, 1, 7)
LOCAL_LIMIT_EXCEEDED = (2, 3, 2)

STORED_CLASSES = frozenset({*RADIOGRAPH_CLASSES, *CT_CLASSES})
APPLICATION_CONTEXT = UID("1.2.840.10008.3.1.1.1")
STORAGE_ROOT = "1.2.840.10008.5.1.4.1.1."
LOSSY_SYNTAXES = frozenset(
    {uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K}
)
ACCEPTANCE, CLASS_NOT_SUPPORTED, SYNTAXES_NOT_SUPPORTED = 0, 3, 4

# Offsets in the request, counted from the end of its type and length.
_CALLED, _CALLING, _FIRST_ITEM = slice(4, 20), slice(20, 36), 68
_APPLICATION_ITEM, _CONTEXT_ITEM, _RESULT_ITEM, _SYNTAX_ITEM = 0x10, 0x20, 0x21, 0x40
_USER_ITEM, _MAXIMUM_LENGTH_ITEM = 0x50, 0x51
_USUAL_PDU_BYTES = 16384  # for a peer that states no usable maximum
_UNPARSABLE = (*tags.MALFORMED, AssertionError)  # pynetdicom checks lengths with `assert`


class Rejected(Exception):
    def __init__(self, reason: str, code: tuple[int, int, int] = CALLING_AE_NOT_RECOGNISED) -> None:
        super().__init__(reason)
        self.code = code


class NotAdmitted(Rejected):
    """Other settings would admit the caller."""


@dataclass(frozen=True)
class AssociationRequest:
    calling_ae: str
    called_ae: str
    address: str
    is_certified: bool = False  # it came over TLS, with a certificate that we trust


def admit(config: Config, request: AssociationRequest) -> Caller:
    """Raises NotAdmitted, with every reason. Each names the setting to change."""
    source = ip_address(request.address)
    if isinstance(source, IPv6Address):
        source = source.ipv4_mapped or source
    if not config.peers:
        if not source.is_loopback:
            raise NotAdmitted("A node with no peers admits only callers on its own machine.")
        return Caller(None, request.calling_ae, request.address)
    with_title = [name for name, peer in config.peers.items() if peer.ae_title == request.calling_ae]
    with_address = [
        name for name in with_title if any(covers(entry, source) for entry in config.peers[name].sources)
    ]
    name = next(iter(with_address or with_title), None)
    reasons = {}  # each with its code
    if name is None:
        reasons[_unknown_title(config, request.calling_ae)] = CALLING_AE_NOT_RECOGNISED
    elif not with_address:
        reason = f"This address is not in peers.{name}.allow_from, which is its host by default."
        reasons[reason] = CALLING_AE_NOT_RECOGNISED
    elif len(with_address) > 1:
        reason = f"It could be peers.{name} or peers.{with_address[1]}; narrow their allow_from."
        reasons[reason] = CALLING_AE_NOT_RECOGNISED
    if name and config.peers[name].tls and not request.is_certified:
        reasons[f"It called without TLS, and peers.{name}.tls is true."] = NO_REASON_GIVEN
    if request.called_ae != config.node.ae_title:
        reasons[f"This node's AE title is {config.node.ae_title}."] = CALLED_AE_NOT_RECOGNISED
    if reasons:
        raise NotAdmitted(" ".join(reasons), next(iter(reasons.values())))
    return Caller(name, request.calling_ae, request.address)


def _unknown_title(config: Config, title: str) -> str:
    hints = [
        f' peers.{name} has "{peer.ae_title}", and case counts.'
        for name, peer in config.peers.items()
        if peer.ae_title and peer.ae_title.lower() == title.lower()
    ]
    return "".join(["No peer has this AE title.", *hints[:1]])


def covers(entry: str, source: IPv4Address | IPv6Address) -> bool:
    if (network := as_network(entry)) is not None:
        return source in network
    try:
        return any(ip_address(found[4][0]) == source for found in socket.getaddrinfo(entry, None))
    except socket.gaierror:
        return False


@dataclass(frozen=True)
class AcceptedContext:
    sop_class: UID
    syntax: UID


@dataclass(frozen=True)
class Negotiated:
    acceptance: bytes  # the A-ASSOCIATE-AC
    contexts: dict[int, AcceptedContext]  # those accepted, by ID

    @property
    def allows_storage(self) -> bool:
        return any(context.sop_class != VERIFICATION for context in self.contexts.values())


def read_titles(request: bytes) -> tuple[str, str]:
    """The calling and the called AE title. Their offsets are fixed, so admission parses nothing else."""
    return _title(request[_CALLING]), _title(request[_CALLED])


def negotiate(request: bytes) -> Negotiated:
    """Raises Rejected if the request is malformed."""
    with _lock_for(request):
        return _negotiate(request)


@lru_cache(maxsize=16)
def _lock_for(request: bytes) -> threading.Lock:
    """Simultaneous identical requests are negotiated once, without delaying different requests."""
    return threading.Lock()


@lru_cache(maxsize=16)
def _negotiate(request: bytes) -> Negotiated:
    """Cached: a device always sends the same request, and 100 contexts take as long as 10 CT slices."""
    try:
        results = [_set_result(context) for context in _proposed(request)]
        acceptance = _acceptance(request, results)
    except _UNPARSABLE as error:
        raise Rejected("Its association request is malformed.", NO_REASON_GIVEN) from error
    contexts = {
        each.context_id: AcceptedContext(each.abstract_syntax, each.transfer_syntax[0])
        for each in results
        if each.result == ACCEPTANCE and each.context_id and each.abstract_syntax
    }
    return Negotiated(acceptance, contexts)


def choose_syntax(offered: Sequence[UID]) -> UID:
    """The caller's first choice, which is most likely how it holds the image, with two exceptions.

    It is never asked to compress with loss, nor to drop the value representations.
    """
    first = next((syntax for syntax in offered if syntax not in LOSSY_SYNTAXES), offered[0])
    if (
        first in (uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian)
        and uid.ExplicitVRLittleEndian in offered
    ):
        return uid.ExplicitVRLittleEndian
    return first


def _title(field: bytes) -> str:
    return "".join(chr(byte) if 32 <= byte < 127 else "?" for byte in field.strip(b" \0"))


def _proposed(request: bytes) -> Iterator[PresentationContext]:
    for content in _items(request, _FIRST_ITEM, _CONTEXT_ITEM):
        item = PresentationContextItemRQ()
        item.decode(content)
        yield item.to_primitive()


def _items(content: bytes, start: int, kind: int) -> Iterator[bytes]:
    """The items of one type, each with its header."""
    while start < len(content):
        end = start + 4 + int.from_bytes(content[start + 2 : start + 4])
        if content[start] == kind:
            yield content[start:end]
        start = end


def _set_result(context: PresentationContext) -> PresentationContext:
    offered = context.transfer_syntax
    if context.abstract_syntax in STORED_CLASSES:
        offered = [syntax for syntax in offered if syntax in decodable_syntaxes()]
    if context.abstract_syntax is None or not _is_supported(context.abstract_syntax):
        context.result = CLASS_NOT_SUPPORTED
    else:
        context.result = ACCEPTANCE if offered else SYNTAXES_NOT_SUPPORTED
    context.transfer_syntax = [choose_syntax(offered or [uid.ImplicitVRLittleEndian])]
    return context


def _is_supported(sop_class: UID) -> bool:
    """All storage classes, private ones too: a PACS that routes whole studies blocks on a refusal."""
    return (
        sop_class == VERIFICATION
        or sop_class.startswith(STORAGE_ROOT)
        or sop_class.is_private
        or uid_to_service_class(sop_class) is StorageServiceClass
    )


def _acceptance(request: bytes, results: list[PresentationContext]) -> bytes:
    reply = A_ASSOCIATE()
    reply.application_context_name = APPLICATION_CONTEXT
    reply.calling_ae_title, reply.called_ae_title = read_titles(request)
    reply.presentation_context_definition_results_list = results
    reply.maximum_length_received = MAX_PDU_BYTES
    reply.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    version = ImplementationVersionNameNotification()
    version.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    reply.user_information.append(version)
    return A_ASSOCIATE_AC(reply).encode()


def normalise_acceptance(pdu: bytes, proposed: Mapping[int | None, UID]) -> bytes:
    """A peer's A-ASSOCIATE-AC with only its contexts' results and its largest PDU, for pynetdicom to read.

    `proposed` has our first syntax for each context's ID. Raises ValueError if none has a result.
    """
    body, results = pdu[6:], b""
    for item in _items(body, _FIRST_ITEM, _RESULT_ITEM):
        if len(item) >= 8 and item[4] in proposed:
            named = next(_items(item, 8, _SYNTAX_ITEM), b"")[4:].strip(b" \0")
            syntax = named if named and item[6] == ACCEPTANCE else proposed[item[4]].encode()
            results += _item(_RESULT_ITEM, item[4:8] + _item(_SYNTAX_ITEM, syntax))
    if not results:
        raise ValueError("It answers no presentation context")
    user = _item(_USER_ITEM, _item(_MAXIMUM_LENGTH_ITEM, _largest_pdu(body).to_bytes(4)))
    fixed = b"\0\1".ljust(_FIRST_ITEM, b"\0")
    body = fixed + _item(_APPLICATION_ITEM, APPLICATION_CONTEXT.encode()) + results + user
    return pdu[:2] + len(body).to_bytes(4) + body


def _largest_pdu(acceptance: bytes) -> int:
    """Never more than our own, as pynetdicom holds each in memory. Zero means that the peer has no limit."""
    user = next(_items(acceptance, _FIRST_ITEM, _USER_ITEM), b"")
    field = next(_items(user, 4, _MAXIMUM_LENGTH_ITEM), b"")[4:]
    stated = int.from_bytes(field) or MAX_PDU_BYTES
    return min(stated - stated % 2, MAX_PDU_BYTES) if field and stated >= 8 else _USUAL_PDU_BYTES


def _item(kind: int, content: bytes) -> bytes:
    return struct.pack(">BxH", kind, len(content)) + content
