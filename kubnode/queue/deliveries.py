"""The delivery queue. A batch is one job's deliveries that are due at one destination."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, RowMapping, bindparam, exists, insert, select, update

from kubnode.config import Routes
from kubnode.queue.leases import DELIVERIES, Lease, cancel_deliveries
from kubnode.store.contacts import end_back_off
from kubnode.store.database import Store
from kubnode.store.spool import result_file
from kubnode.store.tables import (
    HL7_MESSAGE,
    REJECTION_NOTE,
    SENT_OR_ON_ITS_WAY,
    UNFINISHED,
    UNSENT,
    DeliveryState,
    Now,
    deliveries,
    events,
    jobs,
    studies,
)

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


@dataclass(frozen=True)
class Waiting:
    """What is still to go to a peer."""

    objects: int
    being_sent: int  # more objects
    jobs: int  # still to be analysed; a CT study that is arriving counts as one

    def __bool__(self) -> bool:
        return any((self.objects, self.being_sent, self.jobs))


def claim_batch(
    store: Store, peer: str, *, retries: bool = True, if_due_after: float | None = None
) -> Batch | None:
    """Results that have never failed go first. Without `retries`, only those are claimed.

    With `if_due_after`, nothing is claimed unless a result has come due since that time.
    """
    any_due = _ANY_DUE if retries else _ANY_NEW
    if if_due_after is not None:
        any_due = any_due.where(deliveries.c.due_at > if_due_after)
    with store.reading() as connection:
        if connection.scalar(any_due, {"peer": peer}) is None:
            return None
    with store.engine.begin() as connection:
        lease = DELIVERIES.claim(connection, deliveries.c.peer == peer, _NEVER_FAILED)
        if lease is None and retries:
            lease = DELIVERIES.claim(connection, deliveries.c.peer == peer)
        if lease is None:
            return None
        job_id = lease.rows[0]["job_id"]
        name = connection.execute(select(jobs.c.folder).where(jobs.c.id == job_id)).scalar_one()

    def file_of(row: RowMapping) -> Path:
        if row["kind"] == REJECTION_NOTE:
            return result_file(store.spool.notes, row["sop_instance_uid"])
        return result_file(store.spool.attempts / name, row["kind"])

    due = [
        BatchItem(row["id"], row["kind"], row["sop_instance_uid"], row["failures"], file_of(row))
        for row in lease.rows
    ]
    return Batch(lease, job_id, tuple(due))


def make_due(store: Store, peer: str) -> None:
    """End the back-off of a peer's deliveries, in whichever process sends them."""
    waiting = update(deliveries).where(_PENDING, deliveries.c.peer == peer, deliveries.c.due_at > Now())
    with store.engine.begin() as connection:
        connection.execute(waiting.values(due_at=Now()))
        end_back_off(connection, peer)


def record_late_arrival(connection: Connection, delivery_id: int) -> None:
    """The peer has stored an object that was cancelled while it was being sent."""
    other = deliveries.alias()
    sent_by_another_job = exists().where(
        *(other.c[name] == deliveries.c[name] for name in ("result_key", "peer", "kind")),
        other.c.state.in_(SENT_OR_ON_ITS_WAY),
        other.c.replaced_by.is_(None),
    )
    cancelled = (deliveries.c.id == delivery_id, deliveries.c.state == DeliveryState.CANCELLED)
    reason = "It was already being sent when it was cancelled, and it arrived."
    values = {"state": DeliveryState.SENT, "reason": reason, "finished_at": Now()}
    DELIVERIES.change(connection, *cancelled, ~sent_by_another_job, **values)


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


def waiting_for(connection: Connection, peer: str) -> Waiting:
    requests = connection.scalars(select(studies.c.request).where(studies.c.due_at.is_not(None)))
    routes = [request["routes"] for request in requests if not request["silent"]]
    routes += connection.scalars(select(jobs.c.routes).where(jobs.c.state.in_(UNFINISHED), ~jobs.c.silent))
    theirs = select(deliveries.c.state).where(deliveries.c.peer == peer, deliveries.c.state.in_(UNSENT))
    states = Counter(connection.scalars(theirs))
    return Waiting(
        states[DeliveryState.PENDING], states[DeliveryState.SENDING], sum(peer in each for each in routes)
    )


def cancel_for_peer(connection: Connection, peer: str) -> Waiting:
    """Cancel a removed peer's deliveries, so a later peer of that name gets none. Returns what waited."""
    unanalysed = waiting_for(connection, peer).jobs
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
    theirs = deliveries.c.peer == peer
    objects = cancel_deliveries(connection, reason, theirs, _PENDING)
    reason += " The object was being sent, so it may have arrived."
    being_sent = cancel_deliveries(connection, reason, theirs, deliveries.c.state.in_(UNSENT))
    return Waiting(objects, being_sent, unanalysed)


def with_hl7_message(objects: dict[str, str], routes: Routes) -> dict[str, str]:
    """A job's objects, and its HL7 message if a peer takes one. Whatever gets a capture gets a message."""
    is_wanted = "sc" in objects and any(HL7_MESSAGE in kinds for kinds in routes.values())
    return objects | {HL7_MESSAGE: objects["sc"]} if is_wanted else objects
