"""Adding, editing, pausing, testing and removing a peer.

Each change goes to the settings file and the audit trail, and returns a message for the user.
A change that cannot be made raises ConfigError, and changes nothing.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from sqlalchemy import Connection, select

from kubnode.admin.audit import audited
from kubnode.admin.checks import CheckResult
from kubnode.admin.wording import counted
from kubnode.config import RESULTS_FOLDER, Config, ConfigError, Peer, Rules, edit, load_config
from kubnode.queue.deliveries import Waiting, cancel_for_peer, make_due, waiting_for
from kubnode.store import audit, tables
from kubnode.store.contacts import forget_contact, record_call
from kubnode.store.database import Store

ADDED, REMOVED = "peer added", "peer removed"  # in the audit trail
ADDRESS_KEYS = frozenset({"ae_title", "host", "port", "url", "hl7"})
SECRET_KEYS = ("token", "password", "client_secret", "sender_token")
LOGIN_SECRETS = ("token", "token_file", "password", "client_secret")
RULE_KEYS = tuple(f"{rule}.{key}" for rule in ("skip", "only") for key in Rules.model_fields)
DOUBLE_CLICK_S = 10

# The second request of a double click must see what the first one did.
_adding_or_removing = threading.Lock()


class EditConflict(ConfigError):
    """The peer was changed after the user read its settings."""


class MoveNotConfirmed(ConfigError):
    """The new address would receive what was meant for the old one."""


@dataclass(frozen=True)
class Removal:
    cancelled: Waiting
    message: str


def add(
    store: Store,
    config: Config,
    name: str,
    values: edit.Values,
    actor: str,
    *,
    listen: str | None = None,
    clicked: bool = False,
) -> str:
    """`listen` also sets node.host. If it was `clicked`, an immediate repeat gets the same answer."""
    key, message = name.lower(), f"Added {name} to {config.file}."
    with _adding_or_removing, store.engine.begin() as connection:
        is_repeat = clicked and _just_done(connection, ADDED, key, actor) is not None
        if is_repeat and edit.has_peer(config.file, name, values):
            saved = load_config(config.file)
        else:
            saved = edit.add_peer(config.file, name, values, listen=listen)
            audit.record(connection, ADDED, actor, peer=key)
    if saved.peers[key].hl7:
        message += f" It gets the results of images from {', '.join(saved.senders_to(key)) or 'nobody yet'}."
    elif not saved.routes(key):
        message += " The results of its images go to nobody yet."
    if listen and saved.node.host != config.node.host:
        message += f"\nThe node will listen on {saved.node.host}. If it is running, restart it."
    return message


def version(peer: Peer) -> str:
    """Changes when the peer is edited. A pause is no edit, and secrets count only as set or not."""
    return audit.digest(peer.model_dump_json(exclude={"paused"}))


def update(
    store: Store,
    config: Config,
    name: str,
    changes: edit.Values,
    actor: str,
    *,
    seen: str | None = None,
    same_system: bool = False,
) -> str:
    """`changes` has only the keys that were edited, and `seen` the `version` that the user edited."""
    waiting = read_waiting(store, name)

    def check(peer: Peer) -> None:
        if seen not in (None, version(peer)):
            raise EditConflict(f"Peer {name} was changed after this form was opened.")
        _keep_login_at_its_host(name, peer, changes)
        if not waiting or not peer.can_receive or ADDRESS_KEYS.isdisjoint(changes):
            return
        needed = ["hl7"] if peer.hl7 else ["url", "port"] if peer.url else ["port", "url"]
        if not any(changes.get(key, getattr(peer, key)) for key in needed):
            raise ConfigError(
                f"peers.{name}.{needed[0]}: it is needed for {in_words(waiting)}. "
                "Wait until they are sent, or remove the peer to cancel them."
            )
        if not same_system:
            raise MoveNotConfirmed(
                f"The new address would receive {in_words(waiting)}. "
                "Confirm that it is the same system. Add another system as a new peer."
            )

    if changes:
        with audited(store, "peer edited", actor, peer=name):
            edit.update_peer(config.file, name, changes, check=check)
    return f"Saved {name}. The change applies now."


def set_paused(store: Store, config: Config, name: str, paused: bool, actor: str) -> str:
    with audited(store, "peer paused" if paused else "peer resumed", actor, peer=name):
        edit.update_peer(config.file, name, {"paused": paused or None})
    if paused:
        return f"Peer {name} is paused. Its results wait, and it can still send images."
    return f"Peer {name} is resumed. Its waiting results will be sent now."


def send_now(store: Store, config: Config, name: str, actor: str) -> str:
    """Ends the peer's back-off, whichever process sends to it."""
    if config.node.silent:
        raise ConfigError("The node is in a silent trial, and sends nothing.")
    if name != RESULTS_FOLDER:
        if (peer := config.peers.get(name)) is None or not peer.can_receive:
            raise ConfigError(f"Peer {name} has no address in the settings, so nothing can be sent to it.")
        if peer.paused:
            raise ConfigError(f"Peer {name} is paused. Resume it to send its results.")
    make_due(store, name)
    with store.engine.begin() as connection:
        audit.record(connection, "send now", actor, peer=name)
    return f"The results that wait for {name} are being tried now."


def echo(config: Config, name: str | None = None) -> Iterator[CheckResult]:
    """Tests one peer, or every peer that can be called. It needs no database, and records nothing."""
    from kubnode.admin.checks.peers import check_peers  # pynetdicom is slow to import

    if name is not None and name.lower() not in config.peers:
        known = ", ".join(config.peers) or "none"
        raise ConfigError(f"there is no peer called {name!r}; the peers are: {known}")
    names = [name.lower()] if name else [each for each, peer in config.peers.items() if peer.can_receive]
    if not names:
        raise ConfigError("no peer has a host and port, or a url, to call; add one with `kubnode peers add`")
    if not config.peers[names[0]].can_receive:
        raise ConfigError(
            f"peers.{names[0]} only sends: it has no host and port to call. Send a C-ECHO from it instead."
        )
    return check_peers(config, names)


def echo_and_record(store: Store, config: Config, name: str) -> list[CheckResult]:
    """Tests the peer and updates its status. If it answers, its waiting results are sent now."""
    from kubnode.admin.checks.peers import check_services, probe_peer

    probe = probe_peer(config, name)
    with store.engine.begin() as connection:
        record_call(connection, name, config.peers[name], probe.delivery_error)
    if probe.delivery_error is None:
        make_due(store, name)
    return list(check_services(config, name, probe))


def removal_effects(store: Store, config: Config, name: str) -> list[str]:
    """What to tell the user before they confirm."""
    if name in config.peers and (reason := edit.why_needed(config, name)):
        raise ConfigError(reason)
    waiting = read_waiting(store, name)
    return [
        f"This cancels {in_words(waiting)}." if waiting else "No result waits for it at present.",
        "It can no longer send to this node. To hold its results for a while instead, pause it.",
    ]


def remove(store: Store, config: Config, name: str, actor: str, *, clicked: bool = False) -> Removal:
    """Also cancels its waiting results, even if the peer was already deleted from the file by hand.

    If it was `clicked`, an immediate repeat gets the same answer, from the counts in the audit trail.
    """
    key = name.lower()
    with _adding_or_removing, store.engine.begin() as connection:
        is_in_file = key in load_config(config.file).peers
        if clicked and not is_in_file and (detail := _just_done(connection, REMOVED, key, actor)):
            cancelled = Waiting(*map(int, re.findall(r"\d+", detail.rpartition("; ")[2])))
        else:
            cancelled = cancel_for_peer(connection, key)
            forget_contact(connection, key)
            detail = _system(config.peers[key]) if key in config.peers else ""
            detail += f"{cancelled.objects} results cancelled, {cancelled.being_sent} being sent, "
            detail += f"{cancelled.jobs} jobs not yet analysed"
            audit.record(connection, REMOVED, actor, peer=key, detail=detail)
            if is_in_file or not cancelled:
                edit.remove_peer(config.file, key)
    message = f"Removed {name}, and cancelled {counted(cancelled.objects, 'waiting result')}."
    if cancelled.jobs:
        message += f" {counted(cancelled.jobs, 'job')} still to be analysed will send it nothing."
    if cancelled.being_sent:
        message += f" {counted(cancelled.being_sent, 'result')} already being sent may still arrive."
    if list(config.peers) == [key]:
        message += " It was the last peer, so a running node keeps it until it is restarted."
    return Removal(cancelled, message)


def read_waiting(store: Store, name: str) -> Waiting:
    with store.reading() as connection:
        return waiting_for(connection, name)


def in_words(waiting: Waiting) -> str:
    objects = waiting.objects + waiting.being_sent
    parts = (
        objects and counted(objects, "waiting result"),
        waiting.jobs and f"the results of {counted(waiting.jobs, 'job')} still to be analysed",
    )
    return " and ".join(part for part in parts if part)


def rules_in_words(peer: Peer) -> list[str]:
    """Its rules and options that differ from the defaults. No secret is among them."""
    rules = {key: attrgetter(key)(peer) for key in RULE_KEYS}
    words = [
        f"{key.replace('.', ' ').replace('_', ' ')} {', '.join(rules[key])}" for key in rules if rules[key]
    ]
    options = {
        "positives only": peer.send == "positive",
        "withdraws": peer.withdraw,
        "compares with priors": peer.priors,
        f"results from {', '.join(peer.results_from or ()) or 'nobody'}": peer.results_from is not None,
        "C-GET": peer.retrieve == "get",
        "logs in by token": peer.token or peer.token_file,
        "logs in by password": peer.password,
        "logs in by OAuth": peer.oauth_url,
        "sends by STOW-RS": peer.sender_token,
    }
    return words + [word for word, applies in options.items() if applies]


def reassigned_names(connection: Connection, config: Config, since: float) -> set[str]:
    """The peer names that meant another system at that time. The first removal since then says which."""
    return {
        name
        for name, detail in audit.first_details(connection, REMOVED, since=since).items()
        if name in config.peers and not detail.startswith(_system(config.peers[name]))
    }


def _keep_login_at_its_host(name: str, peer: Peer, changes: edit.Values) -> None:
    """A saved secret cannot be read in the console, so it must not be sent to a new host from there."""
    kept = [key for key in LOGIN_SECRETS if getattr(peer, key) and key not in changes]
    for key in ("url", "oauth_url"):
        old, new = getattr(peer, key), changes.get(key)
        if kept and old and new and _host(old) != _host(str(new)):
            advice = "Edit the settings file" if peer.token_file else "Type the secret again, or remove it"
            raise ConfigError(f"peers.{name}.{key}: the saved login is for another host. {advice}.")


def _host(url: str) -> str:
    return url.partition("://")[2].partition("/")[0].lower()


def _just_done(connection: Connection, action: str, name: str, actor: str) -> str | None:
    """The detail of the peer's latest addition or removal, if that is this action by this user just now."""
    entry = tables.audit.c
    recent = select(entry.action, entry.party, entry.detail).where(
        entry.at > tables.Now() - DOUBLE_CLICK_S, entry.peer == name, entry.action.in_((ADDED, REMOVED))
    )
    latest = connection.execute(recent.order_by(entry.id.desc()).limit(1)).first()
    return latest.detail or "" if latest and (latest.action, latest.party) == (action, actor) else None


def _system(peer: Peer) -> str:
    return f"{audit.party(peer.title, peer.url or peer.hl7 or peer.host or 'no host')}; "
