"""Who may call the node."""

from __future__ import annotations

import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from kubnode.config import Config, as_network
from kubnode.network.desk import Caller

# The result, source and reason of an A-ASSOCIATE-RJ: PS3.8 9.3.4.
NO_REASON_GIVEN = (1, 1, 1)
CALLING_AE_NOT_RECOGNISED = (1, 1, 3)
CALLED_AE_NOT_RECOGNISED = (1, 1, 7)
LOCAL_LIMIT_EXCEEDED = (2, 3, 2)


class Rejected(Exception):
    def __init__(self, reason: str, code: tuple[int, int, int] = CALLING_AE_NOT_RECOGNISED) -> None:
        super().__init__(reason)
        self.code = code


@dataclass(frozen=True)
class Call:
    calling_ae: str
    called_ae: str
    address: str
    is_certified: bool = False  # it came over TLS, with a certificate that we trust


def admit(config: Config, call: Call) -> Caller:
    """Raises Rejected, with a reason that says which setting stands in the way."""
    source = ip_address(call.address)
    if isinstance(source, IPv6Address):
        source = source.ipv4_mapped or source
    if not config.peers:
        if not source.is_loopback:
            raise Rejected("A node with no peers admits only callers on its own machine.")
        return Caller(None, call.calling_ae, call.address)
    titled = [name for name, peer in config.peers.items() if peer.ae_title == call.calling_ae]
    if not titled:
        hints = [
            f' peers.{name} has "{peer.ae_title}", and case counts.'
            for name, peer in config.peers.items()
            if peer.ae_title.lower() == call.calling_ae.lower()
        ]
        raise Rejected("".join(["No peer has this AE title.", *hints[:1]]))
    placed = [name for name in titled if any(_covers(entry, source) for entry in config.peers[name].sources)]
    if not placed:
        raise Rejected(f"This address is not in peers.{titled[0]}.allow_from, which is its host by default.")
    if len(placed) > 1:
        raise Rejected(f"It could be peers.{placed[0]} or peers.{placed[1]}; narrow their allow_from.")
    if config.peers[placed[0]].tls and not call.is_certified:
        raise Rejected(f"It called without TLS, and peers.{placed[0]}.tls is true.", NO_REASON_GIVEN)
    if call.called_ae != config.node.ae_title:
        raise Rejected(f"This node's AE title is {config.node.ae_title}.", CALLED_AE_NOT_RECOGNISED)
    return Caller(placed[0], call.calling_ae, call.address)


def _covers(entry: str, source: IPv4Address | IPv6Address) -> bool:
    if (network := as_network(entry)) is not None:
        return source in network
    try:
        return any(ip_address(found[4][0]) == source for found in socket.getaddrinfo(entry, None))
    except socket.gaierror:
        return False
