"""Reading the audit trail, and recording what leaves no other trace in the database."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import select, union

from kubnode.store.audit import digest, record
from kubnode.store.database import Store
from kubnode.store.tables import Now, audit, deliveries, instances, job_instances

OPENED = "opened"
OPENED_AGAIN_S = 600  # an open page refreshes itself, and that is not a new look


@dataclass(frozen=True)
class AuditEntry:
    id: int
    at: float
    action: str
    party: str  # who did it, or to whom an object was sent
    peer: str | None
    job_id: int | None
    detail: str | None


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
        query = query.where(audit.c.peer == peer.lower())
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


@contextmanager
def audited(store: Store, action: str, actor: str, *, peer: str | None = None) -> Iterator[None]:
    """Records the action unless the block raises. The block does not run if the database is down."""
    with store.engine.begin() as connection:
        yield
        record(connection, action, actor, peer=peer)


def record_opened(store: Store, job_ids: Collection[int], actor: str) -> None:
    """Someone has opened a page that shows these jobs of a patient."""
    theirs = select(audit.c.job_id).where(audit.c.job_id.in_(job_ids), audit.c.party == actor)
    # As expressions these have no index, which leaves the planner only the job's few rows to read.
    recent = theirs.where(audit.c.action + "" == OPENED, audit.c.at + OPENED_AGAIN_S > Now())
    with store.reading() as connection:
        new = set(job_ids).difference(connection.scalars(recent))
    if new:
        with store.engine.begin() as connection:
            for job_id in sorted(new):
                record(connection, OPENED, actor, job_id=job_id)
