"""The audit trail: who sent what, where it went, and what people did. No entry names a patient."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Connection, insert, select, union

from kubnode.store.database import Store
from kubnode.store.tables import audit, deliveries, instances, job_instances


@dataclass(frozen=True)
class AuditEntry:
    id: int
    at: float
    action: str
    party: str
    peer: str | None
    job_id: int | None
    detail: str | None


def record(
    connection: Connection,
    action: str,
    party: str,
    *,
    peer: str | None = None,
    job_id: int | None = None,
    detail: str | None = None,
) -> None:
    """Call it in the action's own transaction. `party` is who did it, or to whom an object was sent."""
    connection.execute(
        insert(audit), {"action": action, "party": party, "peer": peer, "job_id": job_id, "detail": detail}
    )


def trail(
    store: Store,
    *,
    job_id: int | None = None,
    uid: str | None = None,
    peer: str | None = None,
    since: float | None = None,
    until: float | None = None,
) -> Iterator[AuditEntry]:
    """Oldest first. `uid` is an image's or a result's SOP Instance UID, and is found after retention too."""
    query = select(audit).order_by(audit.c.id)
    if job_id is not None:
        query = query.where(audit.c.job_id == job_id)
    if uid is not None:
        images = select(job_instances.c.job_id).join(instances).where(instances.c.uid_digest == digest(uid))
        results = select(deliveries.c.job_id).where(deliveries.c.sop_instance_uid == uid)
        query = query.where(audit.c.job_id.in_(union(images, results)))
    if peer is not None:
        query = query.where(audit.c.peer == peer)
    if since is not None:
        query = query.where(audit.c.at >= since)
    if until is not None:
        query = query.where(audit.c.at < until)
    last = 0
    while True:  # in pages, as an open read would keep purged rows in SQLite's journal
        with store.reading() as connection:
            rows = connection.execute(query.where(audit.c.id > last).limit(1000)).mappings().all()
        if not rows:
            return
        yield from (AuditEntry(**row) for row in rows)
        last = rows[-1]["id"]


def first_details(connection: Connection, action: str, since: float) -> dict[str, str]:
    """For each peer, the detail of its first such entry from that time on."""
    entries = select(audit.c.peer, audit.c.detail).where(audit.c.action == action, audit.c.at >= since)
    return dict(connection.execute(entries.order_by(audit.c.at.desc())).all())


def digest(*facts: str | None) -> str:
    """A hash by which a UID or an identity can be recognised after retention has removed it."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def party(ae_title: str, address: str) -> str:
    return f"{ae_title} at {address}"
