"""The latest association to and from each peer, and the callers that were rejected."""

from __future__ import annotations

from sqlalchemy import Connection, delete, select, tuple_

from kubnode.store.database import upsert
from kubnode.store.tables import Now, contacts, rejections

MAX_REJECTIONS = 200


def record_heard(connection: Connection, peer: str) -> None:
    _update_contact(connection, peer, heard_at=Now())


def record_call(connection: Connection, peer: str, error: str | None) -> None:
    _update_contact(connection, peer, error=error, **{"failed_at" if error else "reached_at": Now()})


def record_rejection(
    connection: Connection, calling_ae: str, called_ae: str, address: str, reason: str, count: int = 1
) -> None:
    """Only the latest callers are kept, so that unknown callers cannot fill the database."""
    caller = {"calling_ae": calling_ae, "called_ae": called_ae, "address": address}
    again = {"reason": reason, "count": rejections.c["count"] + count, "last_at": Now()}
    row = upsert(connection, rejections).values(**caller, reason=reason, count=count)
    connection.execute(row.on_conflict_do_update(index_elements=list(caller), set_=again))
    key = rejections.primary_key.columns
    oldest = select(*key).order_by(rejections.c.last_at.desc()).offset(MAX_REJECTIONS)
    connection.execute(delete(rejections).where(tuple_(*key).in_(oldest)))


def _update_contact(connection: Connection, peer: str, **values: object) -> None:
    row = upsert(connection, contacts).values(peer=peer, **values)
    connection.execute(row.on_conflict_do_update(index_elements=["peer"], set_=values))
