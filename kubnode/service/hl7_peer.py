"""Delivers results to a RIS by HL7, and corrects or withdraws those that are replaced.

A RIS may keep only the latest result for an order. So each message is written when it is sent, and holds
all the results of that study that stand at the peer.
"""

from __future__ import annotations

from uuid import uuid4

from pydicom import Dataset
from sqlalchemy import RowMapping, select, union

from kubnode.config import Config
from kubnode.dicom.net.scu import StoreOutcome, StoreResponse
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.hl7.message import CannotBeFiled, Order, encode_message
from kubnode.hl7.mllp import MllpSender
from kubnode.queue import withdrawal
from kubnode.queue.deliveries import Batch, BatchItem
from kubnode.queue.replacement import STANDS
from kubnode.store import audit, tables
from kubnode.store.database import Store
from kubnode.store.spool import result_file
from kubnode.store.tables import HL7_MESSAGE, REJECTION_NOTE, UNSENT, DeliveryState, deliveries, jobs

CONTROL_ID_LENGTH = 20  # the most that MSH-10 holds

_WAS_REPLACED_THERE = withdrawal.ONCE_REPLACED & (withdrawal.AT_THE_PEER | (deliveries.c.removed_at > 0))


class Hl7Peer:
    def __init__(self, config: Config, name: str, store: Store) -> None:
        self.party = config.peers[name].in_words
        self._name, self._store, self._title = name, store, config.node.ae_title
        self._sender = MllpSender.for_peer(config, name)

    def deliver(self, batch: Batch) -> list[StoreResponse]:
        return [self._send(batch.job_id, delivery) for delivery in batch.deliveries]

    def check(self) -> str | None:
        return self._sender.probe()

    def interrupt(self) -> None:
        self._sender.interrupt()

    def _send(self, job_id: int, delivery: BatchItem) -> StoreResponse:
        with self._store.reading() as connection:
            job = connection.execute(select(jobs).where(jobs.c.id == job_id)).mappings().one()
        same_order = _messages_for_order(self._store, self._name, job)
        # Not those still to be sent: if one were then cancelled, nothing would withdraw it.
        standing = {row["id"]: row for row in same_order if row["is_held"] and row["summary"]}
        if not (withdraws := delivery.kind == REJECTION_NOTE):
            standing[job_id] = job
        elif standing:
            job = standing[max(standing)]
        if (header := _capture(self._store, job)) is None:
            return StoreResponse(StoreOutcome.REFUSED, "The job's files are missing or damaged.")
        told = [row for _, row in sorted(standing.items()) if row["filing"] == job["filing"]]
        corrects = withdraws or any(row["was_replaced"] for row in same_order)
        # The same for a retry, by which the peer can drop a repeat, and new if the content has changed.
        facts = (delivery.id, delivery.sop_instance_uid, corrects, [row["result_key"] for row in told])
        control_id = audit.digest(repr(facts))[:CONTROL_ID_LENGTH]
        entries = [row["summary"] for row in told]
        try:
            text = encode_message(
                header, entries, sender=self._title, control_id=control_id, corrects=corrects
            )
        except CannotBeFiled as error:
            return StoreResponse(StoreOutcome.REFUSED, str(error))
        return self._sender.send(text, control_id)


def settle_replaced(store: Store, peer: str) -> bool:
    """Queue a withdrawal for each replaced result that no later message corrects. True if any was queued.

    One whose files are gone cannot be addressed, and stays on the list for an admin.
    """
    with store.reading() as connection:
        results = withdrawal.unsettled_at(connection, peer)
    is_queued = False
    for result in results:
        if result.possibly_misfiled:
            _follow_the_archive(store, result)
            continue
        notes = {each["note_state"] for each in result.objects}
        if result.job["purged_at"] and DeliveryState.SENT not in notes:
            continue
        if (notes | {each["state"] for each in result.objects}) & set(UNSENT):
            continue
        messages = _messages_for_order(store, peer, result.job)
        later = {row["delivered"] for row in messages if row["stands"] and row["id"] == result.later_job}
        if DeliveryState.SENT in later or notes == {DeliveryState.SENT}:
            with store.engine.begin() as connection:
                withdrawal.record_gone(connection, result)
        elif not later and result.without_note and result.job["folder"]:
            key, uid = uuid4().hex, result.objects[0]["sop_instance_uid"]
            with store.engine.begin() as connection:
                is_queued |= withdrawal.queue_note(connection, result.without_note, key, uid)
    return is_queued


def _follow_the_archive(store: Store, result: withdrawal.SentResult) -> None:
    """A RIS cannot be asked where an image is filed, so an archive's answer counts for it too."""
    if result.job["replaced_by"] != result.later_job:
        return
    entries = tables.audit.c
    found = select(entries.id).where(entries.job_id == result.job["id"], entries.action == "found misfiled")
    with store.reading() as connection:
        has_moved = connection.scalar(found.limit(1))
    if has_moved:
        with store.engine.begin() as connection:
            withdrawal.record_misfiled(connection, result)


def _messages_for_order(store: Store, peer: str, job: RowMapping) -> list[RowMapping]:
    """The jobs with a message that the peer files where it files this job's, and the state of each."""
    keys = [key for key in ("patient_id", "lineage") if job[key]]
    if not keys:
        return []
    near = union(*(select(jobs.c.id).where(jobs.c[key] == job[key]).correlate(None) for key in keys))
    is_held = (STANDS & withdrawal.AT_THE_PEER).label("is_held")
    states = STANDS.label("stands"), is_held, _WAS_REPLACED_THERE.label("was_replaced")
    messages = select(jobs, deliveries.c.state.label("delivered"), *states).join_from(deliveries, jobs)
    theirs = deliveries.c.job_id.in_(near), deliveries.c.peer + "" == peer, deliveries.c.kind == HL7_MESSAGE
    with store.reading() as connection:
        rows = connection.execute(messages.where(*theirs)).mappings().all()
    return [row for row in rows if _is_same_order(store, job, row)]


def _is_same_order(store: Store, job: RowMapping, other: RowMapping) -> bool:
    if other["purged_at"]:
        return bool(job["filing"] == other["filing"])
    if job["accession_number"] != other["accession_number"]:
        return False
    if job["filing"] == other["filing"]:
        return True
    one, another = _capture(store, job), _capture(store, other)  # a corrected name is the same order
    return one is not None and another is not None and Order.of(one) == Order.of(another)


def _capture(store: Store, job: RowMapping) -> Dataset | None:
    """Its header has the patient and study, as the bytes that came."""
    if not job["folder"]:
        return None
    try:
        return read_file(result_file(store.spool.attempts / job["folder"], "sc"), header_only=True)
    except Unreadable:
        return None
