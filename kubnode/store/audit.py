"""The audit trail: who sent what, where it went, and what people did. No entry names a patient."""

from __future__ import annotations

import hashlib
import json

from sqlalchemy import Connection, insert, select

from kubnode.store.tables import audit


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


def first_details(connection: Connection, action: str, since: float) -> dict[str, str]:
    """For each peer, the detail of its first such entry from that time on."""
    entries = select(audit.c.peer, audit.c.detail).where(audit.c.action == action, audit.c.at >= since)
    return dict(connection.execute(entries.order_by(audit.c.at.desc())).all())


def digest(*facts: str | None) -> str:
    """A hash by which a UID or an identity can be recognised after retention has removed it."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def party(ae_title: str, address: str) -> str:
    return f"{ae_title} at {address}"
