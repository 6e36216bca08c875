"""Results that a peer holds, or may hold, and that a later one has replaced. C-STORE takes none back."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from sqlalchemy import Connection, RowMapping, and_, exists, func, select, update

from kubnode.jobs import audit
from kubnode.jobs.store import Store
from kubnode.jobs.tables import SENT_OR_ON_ITS_WAY, DeliveryState, Now, deliveries, events, jobs

# By its events, as one that was sent and then due to go again has been cancelled since.
_WAS_SENT = exists().where(
    events.c.job_id == deliveries.c.job_id,
    events.c.delivery_id == deliveries.c.id,
    events.c.state == DeliveryState.SENT,
)
# A correction that is undone gives the first result again, under the same UIDs.
_again = deliveries.alias("again")
_STANDS_AGAIN = exists().where(
    _again.c.sop_instance_uid == deliveries.c.sop_instance_uid,
    # As expressions these have no index, which leaves the planner only the UID's few rows to read.
    _again.c.peer + "" == deliveries.c.peer,
    (_again.c.state + "").in_(SENT_OR_ON_ITS_WAY),
    _again.c.replaced_by.is_(None),
)
_AT_THE_PEER = and_(
    deliveries.c.replaced_by > 0,
    deliveries.c.removed_at.is_(None),
    _WAS_SENT | deliveries.c.unanswered,
    ~_STANDS_AGAIN,
)


@dataclass(frozen=True)
class Stale:
    """What one peer still holds of one job."""

    job: RowMapping
    peer: str
    objects: tuple[RowMapping, ...]


def count_stale(connection: Connection) -> int:
    """Jobs, not objects."""
    theirs = select(deliveries.c.job_id).where(_AT_THE_PEER).subquery()
    return connection.execute(select(func.count(theirs.c.job_id.distinct()))).scalar_one()


def list_stale(connection: Connection, limit: int, before: int | None = None) -> list[Stale]:
    """Of the newest `limit` jobs, or of those before the job with that number."""
    ids = set(connection.scalars(select(deliveries.c.job_id).where(_AT_THE_PEER)))
    shown = sorted((number for number in ids if before is None or number < before), reverse=True)[:limit]
    found = {
        row["id"]: row for row in connection.execute(select(jobs).where(jobs.c.id.in_(shown))).mappings()
    }
    objects = select(deliveries).where(deliveries.c.job_id.in_(shown), _AT_THE_PEER)
    rows = connection.execute(
        objects.order_by(deliveries.c.job_id.desc(), deliveries.c.peer, deliveries.c.id)
    )
    groups = groupby(rows.mappings(), lambda row: (row["job_id"], row["peer"]))
    return [Stale(found[number], peer, tuple(theirs)) for (number, peer), theirs in groups]


def note_removed(store: Store, job_id: int, peer: str, party: str) -> int:
    """Someone has removed them at the peer. Returns how many objects that was."""
    theirs = update(deliveries).where(deliveries.c.job_id == job_id, deliveries.c.peer == peer, _AT_THE_PEER)
    with store.engine.begin() as connection:
        if count := connection.execute(theirs.values(removed_at=Now())).rowcount:
            audit.record(connection, "marked as removed at the peer", party, peer=peer, job_id=job_id)
    return count
