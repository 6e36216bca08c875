"""Adding, editing, pausing, testing and removing a peer.

Each change goes to the settings file and the audit trail, and returns a message for the user.
A change that cannot be made raises ConfigError, and changes nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Connection

from kubnode.admin import status
from kubnode.admin.audit import audited
from kubnode.admin.checks import CheckResult
from kubnode.admin.wording import counted
from kubnode.config import Config, ConfigError, Peer, edit
from kubnode.queue.deliveries import cancel_for_peer, make_due
from kubnode.store import audit
from kubnode.store.contacts import record_call
from kubnode.store.database import Store

REMOVED = "peer removed"  # in the audit trail


@dataclass(frozen=True)
class Removal:
    cancelled: int
    message: str


def add(
    store: Store, config: Config, name: str, values: edit.Values, actor: str, *, listen: str | None = None
) -> str:
    """`listen` also sets node.host."""
    with audited(store, "peer added", actor, peer=name.lower()):
        host = edit.add_peer(config.file, name, values, listen=listen).node.host
    message = f"Added {name} to {config.file}."
    if listen and host != config.node.host:
        message += f"\nThe node will listen on {host}. If it is running, restart it."
    return message


def update(store: Store, config: Config, name: str, changes: edit.Values, actor: str) -> str:
    """`changes` has only the keys that were edited."""
    if len(changes.keys() & {"ae_title", "host", "port"}) > 1 and (waiting := count_waiting(store, name)):
        raise ConfigError(
            f"This looks like another system, and it would receive the {counted(waiting, 'object')} waiting "
            f"for {name}. Add it as a new peer. If it is the same system, "
            "change its AE title, host and port one at a time."
        )
    with audited(store, "peer edited", actor, peer=name):
        edit.update_peer(config.file, name, changes)
    return f"Saved {name}. The change applies now."


def set_paused(store: Store, config: Config, name: str, paused: bool, actor: str) -> str:
    with audited(store, "peer paused" if paused else "peer resumed", actor, peer=name):
        edit.update_peer(config.file, name, {"paused": paused or None})
    if paused:
        return f"Peer {name} is paused. Its results wait, and it can still send images."
    return f"Peer {name} is resumed. Its waiting results will be sent now."


def echo(config: Config, name: str | None = None) -> Iterator[CheckResult]:
    """Tests one peer, or every peer that has a port. It needs no database, and records nothing."""
    from kubnode.admin.checks.peers import check_peers  # pynetdicom is slow to import

    if name is not None and name.lower() not in config.peers:
        known = ", ".join(config.peers) or "none"
        raise ConfigError(f"there is no peer called {name!r}; the peers are: {known}")
    names = [name.lower()] if name else [each for each, peer in config.peers.items() if peer.port]
    if not names:
        raise ConfigError("no peer has a host and port to call; add one with `kubnode peers add`")
    if config.peers[names[0]].port is None:
        raise ConfigError(
            f"peers.{names[0]} only sends: it has no host and port to call. Send a C-ECHO from it instead."
        )
    return check_peers(config, names)


def echo_and_record(store: Store, config: Config, name: str) -> CheckResult:
    """Tests the peer and updates its status. If it answers, its waiting results are sent now."""
    from kubnode.admin.checks.peers import check_probe, probe_peer

    probe = probe_peer(config, name)
    with store.engine.begin() as connection:
        record_call(connection, name, probe.delivery_error)
    if probe.delivery_error is None:
        make_due(store, name)
    return check_probe(config, name, probe)


def removal_effects(store: Store, config: Config, name: str) -> list[str]:
    """What to tell the user before they confirm."""
    if name in config.peers and (reason := edit.why_needed(config, name)):
        raise ConfigError(reason)
    return [
        f"Its waiting results are cancelled: {counted(count_waiting(store, name), 'object')} at present. "
        "Images that are still to be analysed will send it no results either.",
        "It can no longer send to this node. To hold its results for a while instead, pause it.",
    ]


def remove(store: Store, config: Config, name: str, actor: str) -> Removal:
    """Also cancels its waiting results, even if the peer was already deleted from the file by hand."""
    key = name.lower()
    with store.engine.begin() as connection:
        cancelled = cancel_for_peer(connection, key)
        system = _system(config.peers[key]) if key in config.peers else ""
        audit.record(connection, REMOVED, actor, peer=key, detail=f"{system}{cancelled} results cancelled")
        if key in config.peers or not cancelled:
            edit.remove_peer(config.file, key)
    message = f"Removed {name}, and cancelled {counted(cancelled, 'waiting result')}."
    if list(config.peers) == [key]:
        message += " It was the last peer, so a running node keeps it until it is restarted."
    return Removal(cancelled, message)


def count_waiting(store: Store, name: str) -> int:
    """The objects that are still to be sent to this peer."""
    with store.reading() as connection:
        return status.unsent(connection).get(name, status.Backlog()).count


def reassigned_names(connection: Connection, config: Config, since: float) -> set[str]:
    """The peer names that meant another system at that time. The first removal since then says which."""
    return {
        name
        for name, detail in audit.first_details(connection, REMOVED, since=since).items()
        if name in config.peers and not detail.startswith(_system(config.peers[name]))
    }


def _system(peer: Peer) -> str:
    return f"{audit.party(peer.ae_title, peer.host or 'no host')}; "
