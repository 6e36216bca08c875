"""The latest association to and from each peer, and the callers that were rejected."""

from __future__ import annotations

from dataclasses import dataclass, fields

from sqlalchemy import Connection, case, delete, func, select, tuple_, update

from kubnode.config import Peer
from kubnode.store.audit import digest
from kubnode.store.database import upsert
from kubnode.store.tables import Now, contacts, rejections

MAX_REJECTIONS = 200


@dataclass(frozen=True)
class Contact:
    heard_at: float | None = None  # when it last called to store
    reached_at: float | None = None
    failed_at: float | None = None
    error: str | None = None  # of the last call, if that failed
    down_since: float | None = None  # the first of the calls in a row that it did not answer
    next_try_at: float | None = None  # while its deliveries back off


def endpoint(peer: Peer) -> str:
    """Equal for settings that reach the same system in the same way."""
    return digest(peer.ae_title, peer.address or peer.host, str(peer.tls), peer.tls_name)


def read_contact(connection: Connection, name: str, peer: Peer) -> Contact:
    """What is known of the peer at its present address, however that was edited."""
    # After a step back of the clock, a back-off would last for as long as the step.
    backs_off = (contacts.c.next_try_at > Now()) & (contacts.c.failed_at <= Now())
    columns = {field.name: contacts.c[field.name] for field in fields(Contact)}
    query = select(*(columns | {"next_try_at": case((backs_off, contacts.c.next_try_at))}).values())
    is_current = func.coalesce(contacts.c.endpoint, endpoint(peer)) == endpoint(peer)
    return Contact(*connection.execute(query.where(contacts.c.peer == name, is_current)).first() or ())


def record_address(connection: Connection, name: str, peer: Peer) -> None:
    """Forgets what was known of an earlier address."""
    moved = update(contacts).where(contacts.c.peer == name, contacts.c.endpoint != endpoint(peer))
    connection.execute(moved.values(**vars(Contact()), endpoint=endpoint(peer)))
    _update_contact(connection, name, endpoint=endpoint(peer))


def record_heard(connection: Connection, peer: str) -> None:
    _update_contact(connection, peer, heard_at=Now())


def record_call(
    connection: Connection,
    name: str,
    peer: Peer,
    error: str | None,
    *,
    answered: bool = False,
    wait_s: float = 0,
) -> None:
    """With an error, `answered` says that the peer is up, and `wait_s` how long its deliveries back off."""
    record_address(connection, name, peer)
    down_since = func.coalesce(contacts.c.down_since, Now()) if error and not answered else None
    values: dict[str, object] = {"error": error, "down_since": down_since}
    values["failed_at" if error else "reached_at"] = Now()
    if wait_s or not error:
        values["next_try_at"] = Now() + wait_s if wait_s else None
    connection.execute(update(contacts).where(contacts.c.peer == name).values(values))


def end_back_off(connection: Connection, name: str) -> None:
    connection.execute(update(contacts).where(contacts.c.peer == name).values(next_try_at=None))


def forget_contact(connection: Connection, name: str) -> None:
    connection.execute(delete(contacts).where(contacts.c.peer == name))


def record_rejection(
    connection: Connection,
    calling_ae: str,
    called_ae: str,
    address: str,
    reason: str,
    count: int = 1,
    *,
    is_certified: bool = False,
    by_settings: bool = False,
) -> None:
    """Only the latest callers are kept, so that unknown callers cannot fill the database."""
    caller = {"calling_ae": calling_ae, "called_ae": called_ae, "address": address}
    latest = {"reason": reason, "is_certified": is_certified, "by_settings": by_settings}
    again = {**latest, "count": rejections.c["count"] + count, "last_at": Now()}
    row = upsert(connection, rejections).values(**caller, **latest, count=count)
    connection.execute(row.on_conflict_do_update(index_elements=list(caller), set_=again))
    key = rejections.primary_key.columns
    oldest = select(*key).order_by(rejections.c.last_at.desc()).offset(MAX_REJECTIONS)
    connection.execute(delete(rejections).where(tuple_(*key).in_(oldest)))


def _update_contact(connection: Connection, peer: str, **values: object) -> None:
    row = upsert(connection, contacts).values(peer=peer, **values)
    connection.execute(row.on_conflict_do_update(index_elements=["peer"], set_=values))
