"""The list of results at a peer that are replaced or possibly misfiled, and an admin's marks on it."""

from __future__ import annotations

from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, exists, func, select, update

from kubnode.admin.jobs import ActionError
from kubnode.queue.withdrawal import (
    AT_THE_PEER,
    ONCE_REPLACED,
    POSSIBLY_MISFILED,
    REFILED,
    REPLACED,
    VALID_AGAIN,
    SentResult,
    job_ids,
    read_results,
)
from kubnode.store import audit
from kubnode.store.database import Store
from kubnode.store.tables import HL7_MESSAGE, UNSENT, DeliveryState, Now, deliveries

_REMOVED = deliveries.c.removed_at.is_not(None)
_KEPT = deliveries.c.kept_at.is_not(None)
_MARKED = ONCE_REPLACED & _REMOVED & ~VALID_AGAIN, REFILED & (_REMOVED | _KEPT)
_BY_AN_ADMIN = deliveries.c.checked_at.is_(None)  # and not by the node, on the peer's word


class ResultAtPeer(SentResult):
    """As the console and the command show it."""

    @staticmethod
    def series_uid(delivery: RowMapping) -> str | None:
        from kubnode.dicom.write.series_uid import series_uid_of  # pydicom would slow the other commands

        return series_uid_of(delivery["result_key"], delivery["kind"], delivery["sop_instance_uid"])

    @property
    def withdrawal(self) -> str | None:
        """What became of its rejection note or HL7 withdrawal, if it has one."""
        note = "withdrawal" if self.objects[0]["kind"] == HL7_MESSAGE else "rejection note"
        states = {each["note_state"]: each["note_reason"] for each in self.objects}
        if DeliveryState.REFUSED in states:
            return f"The peer refused the {note}. {states[DeliveryState.REFUSED] or ''}".strip()
        if states.keys() & set(UNSENT):
            return f"A {note} is waiting to be sent."
        if DeliveryState.SENT in states:
            return f"The peer stored a {note}, but the node has not seen the objects go."
        return None

    def as_json(self) -> dict[str, Any]:
        return {
            "job_id": self.job["id"],
            "status": "possibly_misfiled" if self.possibly_misfiled else "replaced",
            "later_job_id": self.later_job,
            "peer": self.peer,
            **{key: self.job[key] for key in ("patient_id", "patient_name", "accession_number", "study_uid")},
            "withdrawal": self.withdrawal,
            "objects": [
                {key: each[key] for key in ("kind", "state", "sop_instance_uid")}
                | {"series_uid": self.series_uid(each)}
                for each in self.objects
            ],
        }


def count_replaced(connection: Connection, *, possibly_misfiled: bool = False) -> int:
    """Jobs, not objects."""
    theirs = select(deliveries.c.job_id).where(_listed(possibly_misfiled)).subquery()
    return connection.execute(select(func.count(theirs.c.job_id.distinct()))).scalar_one()


def list_replaced(
    connection: Connection, limit: int | None = None, before: int | None = None, *, marked: bool = False
) -> list[ResultAtPeer]:
    """Of the newest `limit` jobs, or of those before the job with that number.

    The `marked` are those that have left the list, as removed or as rightly filed.
    """
    replaced, refiled = _MARKED if marked else (REPLACED, POSSIBLY_MISFILED)
    ids = [each for each in job_ids(connection, replaced, refiled) if before is None or each < before]
    return [ResultAtPeer(**vars(each)) for each in read_results(connection, ids[:limit], replaced | refiled)]


def note_removed(store: Store, job_id: int, peer: str, actor: str, *, possibly_misfiled: bool = False) -> int:
    """Someone has removed them at the peer. Returns how many objects that was.

    One that has yet to be sent stays listed.
    """
    gone = _listed(possibly_misfiled) & AT_THE_PEER & (deliveries.c.state != DeliveryState.PENDING)
    return _mark(store, job_id, peer, actor, "marked as removed at the peer", gone, removed_at=Now())


def note_kept(store: Store, job_id: int, peer: str, actor: str) -> int:
    """Someone has found that possibly misfiled objects are rightly filed. Returns how many."""
    return _mark(store, job_id, peer, actor, "marked as rightly filed", POSSIBLY_MISFILED, kept_at=Now())


def mark_removed(store: Store, job_id: int, peer: str, actor: str, *, possibly_misfiled: bool = False) -> str:
    """Doing it twice is no error. Raises ActionError if the list has changed."""
    if not note_removed(store, job_id, peer, actor, possibly_misfiled=possibly_misfiled):
        if _has(store, job_id, peer, ONCE_REPLACED & VALID_AGAIN):
            raise ActionError(
                f"Nothing was marked: the result of job {job_id} is valid again, as its correction was "
                f"undone. Keep it at {peer}. If you have removed it, send the newest job's results again."
            )
        _check_is_marked(store, job_id, peer, _REMOVED & (REFILED if possibly_misfiled else ONCE_REPLACED))
    return f"The results of job {job_id} are marked as removed from {peer}."


def mark_kept(store: Store, job_id: int, peer: str, actor: str) -> str:
    if not note_kept(store, job_id, peer, actor):
        _check_is_marked(store, job_id, peer, REFILED & _KEPT)
    return f"The results of job {job_id} are marked as rightly filed at {peer}."


def unmark(store: Store, job_id: int, peer: str, actor: str, *, possibly_misfiled: bool = False) -> str:
    marked = _MARKED[possibly_misfiled] & _BY_AN_ADMIN
    _mark(store, job_id, peer, actor, "unmarked", marked, removed_at=None, kept_at=None)
    if not _has(store, job_id, peer, _listed(possibly_misfiled)):
        raise ActionError(f"Job {job_id} has no mark at {peer} that can be undone.")
    return f"The results of job {job_id} at {peer} are listed again."


def renew_note(store: Store, job_id: int, peer: str, actor: str) -> str:
    """The node writes a new rejection note for objects whose note was refused."""
    note = deliveries.alias("note")
    refused = exists().where(note.c.id == deliveries.c.note_id, note.c.state == DeliveryState.REFUSED)
    if not _mark(
        store, job_id, peer, actor, "new rejection note asked for", REPLACED & refused, note_id=None
    ):
        raise ActionError(f"Job {job_id} has no rejection note that {peer} refused.")
    return f"A new rejection note for job {job_id} will be sent to {peer}."


def _listed(possibly_misfiled: bool) -> ColumnElement[bool]:
    return POSSIBLY_MISFILED if possibly_misfiled else REPLACED


def _theirs(job_id: int, peer: str) -> ColumnElement[bool]:
    return (deliveries.c.job_id == job_id) & (deliveries.c.peer == peer)


def _has(store: Store, job_id: int, peer: str, where: ColumnElement[bool]) -> bool:
    with store.reading() as connection:
        return bool(connection.scalar(select(deliveries.c.id).where(_theirs(job_id, peer), where).limit(1)))


def _check_is_marked(store: Store, job_id: int, peer: str, mark: ColumnElement[bool]) -> None:
    if not _has(store, job_id, peer, mark):
        raise ActionError(
            f"Nothing was marked: the result of job {job_id} at {peer} is still to be sent, or is no "
            "longer listed in that way."
        )


def _mark(
    store: Store,
    job_id: int,
    peer: str,
    actor: str,
    action: str,
    where: ColumnElement[bool],
    **values: object,
) -> int:
    theirs = update(deliveries).where(_theirs(job_id, peer), where)
    with store.engine.begin() as connection:
        if count := connection.execute(theirs.values(checked_at=None, **values)).rowcount:
            audit.record(connection, action, actor, peer=peer, job_id=job_id)
    return count
