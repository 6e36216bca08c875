"""The delivery queue. A batch is one job's deliveries that are due at one destination."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, bindparam, insert, select, update

from kubnode.queue.leases import DELIVERIES, Lease, cancel_deliveries
from kubnode.store.database import Store
from kubnode.store.spool import result_file
from kubnode.store.tables import UNFINISHED, UNSENT, DeliveryState, Now, deliveries, events, jobs, studies

_PENDING = deliveries.c.state == DeliveryState.PENDING
_ANY_DUE = DELIVERIES.any_due(deliveries.c.peer == bindparam("peer"))
_NEVER_FAILED = deliveries.c.failures == 0
_ANY_NEW = _ANY_DUE.where(_NEVER_FAILED)


@dataclass(frozen=True)
class BatchItem:
    id: int
    kind: str
    sop_instance_uid: str
    failures: int
    file: Path


@dataclass(frozen=True)
class Batch:
    lease: Lease
    job_id: int
    deliveries: tuple[BatchItem, ...]


def claim_batch(store: Store, peer: str, *, retries: bool = True) -> Batch | None:
    """Results that have never failed go first. Without `retries`, only those are claimed."""
    with store.reading() as connection:
        if connection.scalar(_ANY_DUE if retries else _ANY_NEW, {"peer": peer}) is None:
            return None
    with store.engine.begin() as connection:
        lease = DELIVERIES.claim(connection, deliveries.c.peer == peer, _NEVER_FAILED)
        if lease is None and retries:
            lease = DELIVERIES.claim(connection, deliveries.c.peer == peer)
        if lease is None:
            return None
        job_id = lease.rows[0]["job_id"]
        name = connection.execute(select(jobs.c.folder).where(jobs.c.id == job_id)).scalar_one()
    folder = store.spool.attempts / name
    due = [
        BatchItem(
            row["id"], row["kind"], row["sop_instance_uid"], row["failures"], result_file(folder, row["kind"])
        )
        for row in lease.rows
    ]
    return Batch(lease, job_id, tuple(due))


def make_due(store: Store, peer: str) -> None:
    """End the back-off of a peer's deliveries, because it is reachable again or its settings changed."""
    waiting = update(deliveries).where(_PENDING, deliveries.c.peer == peer, deliveries.c.due_at > Now())
    with store.engine.begin() as connection:
        connection.execute(waiting.values(due_at=Now()))


def peers_with_unsent_results(store: Store) -> set[str]:
    """The peers that have results waiting for them."""
    with store.reading() as connection:
        return set(
            connection.scalars(select(deliveries.c.peer).where(deliveries.c.state.in_(UNSENT)).distinct())
        )


def cancel_for_trial(store: Store, older_than_s: float) -> int:
    """Cancel waiting deliveries, so that they are not sent when the silent trial ends."""
    old = deliveries.c.created_at <= Now() - older_than_s
    with store.engine.begin() as connection:
        return cancel_deliveries(connection, "A silent trial began.", _PENDING, old)


def cancel_for_peer(connection: Connection, peer: str) -> int:
    """Cancel a removed peer's deliveries, so a later peer of that name gets none. Returns how many."""
    reason = f"The peer {peer} was removed."
    # Studies, then jobs, then deliveries: work moves in that order, so none is missed while it moves.
    arriving = select(studies.c.id, studies.c.request).where(studies.c.due_at.is_not(None))
    for study_id, request in connection.execute(
        arriving.order_by(studies.c.id).with_for_update(key_share=True)
    ).all():
        if request["routes"].pop(peer, None) is not None:
            connection.execute(update(studies).where(studies.c.id == study_id).values(request=request))
    unfinished = select(jobs.c.id, jobs.c.state, jobs.c.routes).where(jobs.c.state.in_(UNFINISHED))
    for job_id, state, routes in connection.execute(
        unfinished.order_by(jobs.c.id).with_for_update(key_share=True)
    ).all():
        if routes.pop(peer, None) is not None:
            connection.execute(update(jobs).where(jobs.c.id == job_id).values(routes=routes))
            connection.execute(insert(events).values(job_id=job_id, state=state, reason=reason))
    return cancel_deliveries(connection, reason, deliveries.c.peer == peer, deliveries.c.state.in_(UNSENT))
