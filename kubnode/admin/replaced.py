"""Results at a peer that have been replaced, or are possibly misfiled. C-STORE cannot withdraw them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, and_, exists, func, select, union_all, update

from kubnode.store import audit
from kubnode.store.database import Store
from kubnode.store.tables import SENT_OR_ON_ITS_WAY, UNSENT, DeliveryState, Now, deliveries, events, jobs

_BATCH = 500  # jobs to a statement, which takes only so many parameters

# Read from the events: a delivery may have been sent, queued for a resend, and then cancelled.
_WAS_SENT = exists().where(
    events.c.job_id == deliveries.c.job_id,
    events.c.delivery_id == deliveries.c.id,
    events.c.state == DeliveryState.SENT,
)
# A correction that is undone gives the first result again, under the same UIDs.
_again = deliveries.alias("again")
_VALID_AGAIN = exists().where(
    _again.c.sop_instance_uid == deliveries.c.sop_instance_uid,
    # As expressions these have no index, which leaves the planner only the UID's few rows to read.
    _again.c.peer + "" == deliveries.c.peer,
    (_again.c.state + "").in_(SENT_OR_ON_ITS_WAY),
    _again.c.replaced_by.is_(None),
)
_AT_THE_PEER = deliveries.c.removed_at.is_(None) & (_WAS_SENT | deliveries.c.unanswered)
_REPLACED = and_(deliveries.c.replaced_by > 0, _AT_THE_PEER, ~_VALID_AGAIN)
_POSSIBLY_MISFILED = and_(
    deliveries.c.refiled_by > 0,
    deliveries.c.replaced_by.is_(None),
    deliveries.c.kept_at.is_(None),
    _AT_THE_PEER | (deliveries.c.state + "").in_(UNSENT),
)


@dataclass(frozen=True)
class ResultAtPeer:
    """What one peer holds of one job."""

    job: RowMapping
    peer: str
    possibly_misfiled: bool  # someone has to look at it. Otherwise it is replaced, and is to be removed
    objects: tuple[RowMapping, ...]

    @property
    def later_job(self) -> int:
        return int(self.objects[0]["refiled_by" if self.possibly_misfiled else "replaced_by"])

    def as_json(self) -> dict[str, Any]:
        return {
            "job_id": self.job["id"],
            "status": "possibly_misfiled" if self.possibly_misfiled else "replaced",
            "later_job_id": self.later_job,
            "peer": self.peer,
            **{key: self.job[key] for key in ("patient_id", "patient_name", "accession_number", "study_uid")},
            "objects": [
                {key: each[key] for key in ("kind", "state", "sop_instance_uid")} for each in self.objects
            ],
        }


def count_replaced(connection: Connection, *, possibly_misfiled: bool = False) -> int:
    """Jobs, not objects."""
    theirs = select(deliveries.c.job_id).where(_listed(possibly_misfiled)).subquery()
    return connection.execute(select(func.count(theirs.c.job_id.distinct()))).scalar_one()


def list_replaced(
    connection: Connection, limit: int | None = None, before: int | None = None
) -> list[ResultAtPeer]:
    """Of the newest `limit` jobs, or of those before the job with that number."""
    listed = union_all(*(select(deliveries.c.job_id).where(each) for each in (_REPLACED, _POSSIBLY_MISFILED)))
    ids = set(connection.scalars(listed))
    shown = sorted((number for number in ids if before is None or number < before), reverse=True)[:limit]
    batches = (shown[start : start + _BATCH] for start in range(0, len(shown), _BATCH))
    return [result for batch in batches for result in _read(connection, batch)]


def note_removed(store: Store, job_id: int, peer: str, actor: str, *, possibly_misfiled: bool = False) -> int:
    """Someone has removed them at the peer. Returns how many objects that was.

    One that has yet to be sent stays listed.
    """
    gone = _listed(possibly_misfiled) & _AT_THE_PEER & (deliveries.c.state != DeliveryState.PENDING)
    return _mark(store, job_id, peer, actor, "marked as removed at the peer", gone, removed_at=Now())


def note_kept(store: Store, job_id: int, peer: str, actor: str) -> int:
    """Someone has found that possibly misfiled objects are rightly filed. Returns how many."""
    return _mark(store, job_id, peer, actor, "marked as rightly filed", _POSSIBLY_MISFILED, kept_at=Now())


def _listed(possibly_misfiled: bool) -> ColumnElement[bool]:
    return _POSSIBLY_MISFILED if possibly_misfiled else _REPLACED


def _read(connection: Connection, ids: list[int]) -> list[ResultAtPeer]:
    found = {row["id"]: row for row in connection.execute(select(jobs).where(jobs.c.id.in_(ids))).mappings()}
    objects = select(deliveries).where(deliveries.c.job_id.in_(ids), _REPLACED | _POSSIBLY_MISFILED)
    order = deliveries.c.job_id.desc(), deliveries.c.peer, deliveries.c.replaced_by.is_(None), deliveries.c.id
    rows = connection.execute(objects.order_by(*order)).mappings()
    groups = groupby(rows, lambda row: (row["job_id"], row["peer"], row["replaced_by"] is None))
    return [
        ResultAtPeer(found[number], peer, misfiled, tuple(theirs))
        for (number, peer, misfiled), theirs in groups
    ]


def _mark(
    store: Store,
    job_id: int,
    peer: str,
    actor: str,
    action: str,
    where: ColumnElement[bool],
    **values: object,
) -> int:
    theirs = update(deliveries).where(deliveries.c.job_id == job_id, deliveries.c.peer == peer, where)
    with store.engine.begin() as connection:
        if count := connection.execute(theirs.values(values)).rowcount:
            audit.record(connection, action, actor, peer=peer, job_id=job_id)
    return count
