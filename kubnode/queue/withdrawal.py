"""The results at a peer that are replaced or possibly misfiled, and the notes that withdraw them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from sqlalchemy import ColumnElement, Connection, RowMapping, and_, exists, select, union_all, update

from kubnode.queue.leases import DELIVERIES, cancel_deliveries, cancel_replaced
from kubnode.store import audit, cases, tables
from kubnode.store.tables import (
    REJECTION_NOTE,
    SENT_OR_ON_ITS_WAY,
    UNSENT,
    DeliveryState,
    Now,
    deliveries,
    events,
    jobs,
)

_BATCH = 500  # jobs to a statement, which takes only so many parameters

# Read from the events: a delivery may have been sent, queued for a resend, and then cancelled.
_WAS_SENT = exists().where(
    events.c.job_id == deliveries.c.job_id,
    events.c.delivery_id == deliveries.c.id,
    events.c.state == DeliveryState.SENT,
)
# A correction that is undone gives the first result again, under the same UIDs unless it was withdrawn.
_again = deliveries.alias("again")
VALID_AGAIN = exists().where(
    _again.c.sop_instance_uid == deliveries.c.sop_instance_uid,
    # As expressions these have no index, which leaves the planner only the UID's few rows to read.
    _again.c.peer + "" == deliveries.c.peer,
    (_again.c.state + "").in_(SENT_OR_ON_ITS_WAY),
    _again.c.replaced_by.is_(None),
)
AT_THE_PEER = deliveries.c.removed_at.is_(None) & (_WAS_SENT | deliveries.c.unanswered)
ONCE_REPLACED = (deliveries.c.replaced_by > 0) & (deliveries.c.kind != REJECTION_NOTE)
REPLACED = and_(ONCE_REPLACED, AT_THE_PEER, ~VALID_AGAIN)
REFILED = (deliveries.c.refiled_by > 0) & deliveries.c.replaced_by.is_(None)
POSSIBLY_MISFILED = and_(
    REFILED, deliveries.c.kept_at.is_(None), AT_THE_PEER | (deliveries.c.state + "").in_(UNSENT)
)
# A correction often copies the image first and deletes it later, so the peer is asked until the purge.
_FOUND_RIGHTLY_FILED = and_(
    REFILED,
    deliveries.c.checked_at.is_not(None),
    AT_THE_PEER,
    exists().where(jobs.c.id == deliveries.c.job_id, jobs.c.purged_at.is_(None)),
)
_IS_NOTE = (deliveries.c.replaced_by > 0) & (deliveries.c.kind == REJECTION_NOTE)


@dataclass(frozen=True)
class SentResult:
    """What one peer holds of one job."""

    job: RowMapping
    peer: str
    possibly_misfiled: bool  # someone has to look at it. Otherwise it is replaced, and is to be removed
    objects: tuple[RowMapping, ...]  # deliveries, each with its note's `note_state` and `note_reason`

    @property
    def later_job(self) -> int:
        return int(self.objects[0]["refiled_by" if self.possibly_misfiled else "replaced_by"])

    @property
    def without_note(self) -> list[RowMapping]:
        return [each for each in self.objects if each["note_state"] in (None, DeliveryState.CANCELLED)]


def job_ids(connection: Connection, *any_of: ColumnElement[bool]) -> list[int]:
    """The jobs with such a delivery, newest first. Each condition has an index of its own."""
    listed = union_all(*(select(deliveries.c.job_id).where(each) for each in any_of))
    return sorted(set(connection.scalars(listed)), reverse=True)


def read_results(connection: Connection, ids: Sequence[int], which: ColumnElement[bool]) -> list[SentResult]:
    note, results = deliveries.alias("note"), []
    order = deliveries.c.job_id.desc(), deliveries.c.peer, deliveries.c.replaced_by.is_(None), deliveries.c.id
    objects = select(deliveries, note.c.state.label("note_state"), note.c.reason.label("note_reason"))
    objects = objects.outerjoin_from(deliveries, note, note.c.id == deliveries.c.note_id).order_by(*order)
    for batch in (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH)):
        found = connection.execute(select(jobs).where(jobs.c.id.in_(batch))).mappings()
        by_id = {row["id"]: row for row in found}
        rows = connection.execute(objects.where(deliveries.c.job_id.in_(batch), which)).mappings()
        groups = groupby(rows, lambda row: (row["job_id"], row["peer"], row["replaced_by"] is None))
        results += [
            SentResult(by_id[number], peer, misfiled, tuple(theirs))
            for (number, peer, misfiled), theirs in groups
        ]
    return results


def unsettled_at(connection: Connection, peer: str) -> list[SentResult]:
    """Leaves out what went to an earlier peer of that name, which may have been another system."""
    entries = tables.audit.c
    removal = select(entries.at).where(entries.action == "peer removed", entries.peer == peer)
    since = connection.scalar(removal.order_by(entries.at.desc()).limit(1)) or 0
    theirs = (deliveries.c.peer + "" == peer) & (deliveries.c.created_at > since)
    misfiled = POSSIBLY_MISFILED | _FOUND_RIGHTLY_FILED
    ids = job_ids(connection, REPLACED & theirs, (deliveries.c.refiled_by > 0) & misfiled & theirs)
    return read_results(connection, ids, (REPLACED | misfiled) & theirs)


def queue_note(connection: Connection, objects: Sequence[RowMapping], key: str, uid: str) -> bool:
    """False if any of the objects has changed since it was read, as when another process was first."""
    ids = [each["id"] for each in objects]
    current = select(deliveries.c.id, deliveries.c.note_id).where(deliveries.c.id.in_(ids), REPLACED)
    notes = dict(connection.execute(current.order_by(deliveries.c.id).with_for_update(of=deliveries)).all())
    if notes != {each["id"]: each["note_id"] for each in objects}:
        return False
    values = {name: objects[0][name] for name in ("job_id", "peer", "replaced_by")}
    note_id = DELIVERIES.add(connection, kind=REJECTION_NOTE, result_key=key, sop_instance_uid=uid, **values)
    connection.execute(update(deliveries).where(deliveries.c.id.in_(ids)).values(note_id=note_id))
    return True


def withdrawn_keys(connection: Connection, ids: Sequence[int]) -> frozenset[str]:
    """Of these jobs' results that a note rejects."""
    noted = select(deliveries.c.result_key).where(deliveries.c.job_id.in_(ids), deliveries.c.note_id > 0)
    return frozenset(connection.scalars(noted))


def cancel_needless_notes(connection: Connection, withdrawing_peers: Collection[str]) -> None:
    pending = _IS_NOTE & (deliveries.c.state + "" == DeliveryState.PENDING)
    turned_off = deliveries.c.peer.not_in(withdrawing_peers)
    cancel_deliveries(connection, "The peer no longer has withdraw set.", pending, turned_off)
    settled = select(deliveries.c.note_id).where(ONCE_REPLACED, deliveries.c.note_id > 0, ~REPLACED)
    needless = deliveries.c.id.in_(settled.correlate(None))
    cancel_deliveries(connection, "Its result is valid again, or has been removed.", pending, needless)


def record_gone(connection: Connection, result: SentResult) -> None:
    _record(connection, result, "found removed at the peer", AT_THE_PEER, removed_at=Now())


def record_rightly_filed(connection: Connection, result: SentResult) -> None:
    _record(connection, result, "found rightly filed", POSSIBLY_MISFILED, kept_at=Now())


def record_misfiled(connection: Connection, result: SentResult) -> None:
    """From now on it is a replaced result, unless an admin has just said that it is rightly filed."""
    unsettled = POSSIBLY_MISFILED | _FOUND_RIGHTLY_FILED
    values = {"replaced_by": result.later_job, "kept_at": None, "checked_at": None}
    if _record(connection, result, "found misfiled", unsettled, **values):
        unmarked = update(jobs).where(jobs.c.id == result.job["id"], jobs.c.replaced_by.is_(None))
        connection.execute(unmarked.values(replaced_by=result.later_job))
        cases.follow_replacements(connection, [result.job["id"]])
        cancel_replaced(connection, deliveries.c.job_id == result.job["id"], reason="Its image has moved.")


def _record(
    connection: Connection, result: SentResult, action: str, still: ColumnElement[bool], **values: object
) -> bool:
    theirs = update(deliveries).where(deliveries.c.id.in_([each["id"] for each in result.objects]), still)
    if changed := connection.execute(theirs.values({"checked_at": Now()} | values)).rowcount:
        audit.record(connection, action, "the node", peer=result.peer, job_id=result.job["id"])
    return bool(changed)
