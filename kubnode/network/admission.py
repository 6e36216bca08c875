"""Who may call the node, and what they may send."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from pydicom.uid import (
    HTJ2K,
    JPEG2000,
    UID,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    JPEGBaseline8Bit,
    JPEGExtended12Bit,
    JPEGLSNearLossless,
)

from kubnode.config import Config, as_network

# The result, source and reason of an A-ASSOCIATE-RJ: PS3.8 9.3.4.
CALLING_AE_NOT_RECOGNISED = (1, 1, 3)
CALLED_AE_NOT_RECOGNISED = (1, 1, 7)

MAY_LOSE = frozenset({JPEGBaseline8Bit, JPEGExtended12Bit, JPEGLSNearLossless, JPEG2000, HTJ2K})


class Rejected(Exception):
    def __init__(self, reason: str, code: tuple[int, int, int] = CALLING_AE_NOT_RECOGNISED) -> None:
        super().__init__(reason)
        self.code = code


@dataclass(frozen=True)
class Caller:
    peer: str | None  # None on a node with no peers
    ae_title: str
    address: str


def admit(config: Config, calling_ae: str, called_ae: str, address: str) -> Caller:
    """Raises Rejected, with a reason for the log that says which setting stands in the way."""
    source = ip_address(address)
    if isinstance(source, IPv6Address):
        source = source.ipv4_mapped or source
    if not config.peers:
        if not source.is_loopback:
            raise Rejected("A node with no peers admits only callers on its own machine.")
        return Caller(None, calling_ae, address)
    titled = [name for name, peer in config.peers.items() if peer.ae_title == calling_ae]
    if not titled:
        raise Rejected("No peer has this AE title.")
    placed = [name for name in titled if any(_covers(entry, source) for entry in config.peers[name].sources)]
    if not placed:
        raise Rejected(f"This address is not in peers.{titled[0]}.allow_from, which is its host by default.")
    if len(placed) > 1:
        raise Rejected(f"It could be peers.{placed[0]} or peers.{placed[1]}; narrow their allow_from.")
    if called_ae != config.node.ae_title:
        raise Rejected(f"This node's AE title is {config.node.ae_title}.", CALLED_AE_NOT_RECOGNISED)
    return Caller(placed[0], calling_ae, address)


def choose_syntax(offered: Sequence[UID]) -> UID:
    """The caller's first choice, which is most likely how it holds the image, with two exceptions.

    It is never asked to compress with loss, nor to drop the value representations.
    """
    first = next((syntax for syntax in offered if syntax not in MAY_LOSE), offered[0])
    if first in (ImplicitVRLittleEndian, ExplicitVRBigEndian) and ExplicitVRLittleEndian in offered:
        return ExplicitVRLittleEndian
    return first


def _covers(entry: str, source: IPv4Address | IPv6Address) -> bool:
    if (network := as_network(entry)) is not None:
        return source in network
    try:
        return any(ip_address(found[4][0]) == source for found in socket.getaddrinfo(entry, None))
    except socket.gaierror:
        return False
