"""Retrying, resending and deleting jobs. `actor` is who did it, for the audit trail."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, exists, select

from kubnode.admin.peers import reassigned_names
from kubnode.admin.records import Delivery, Job
from kubnode.admin.search import read_jobs
from kubnode.config import RESULTS_FOLDER, Config
from kubnode.queue.leases import DELIVERIES, JOBS, cancel_deliveries
from kubnode.store import audit, retention
from kubnode.store.database import Store
from kubnode.store.tables import (
    SENT_OR_ON_ITS_WAY,
    UNFINISHED,
    UNSENT,
    DeliveryState,
    JobState,
    Now,
    deliveries,
    jobs,
)

ENDED = (DeliveryState.SENT, DeliveryState.REFUSED, DeliveryState.CANCELLED)


class ActionError(Exception):
    """It was not done. The message says why, and names no patient."""


def why_no_retry(job: Job) -> str | None:
    if job.state not in (JobState.FAILED, JobState.SKIPPED):
        return f"It is {job.state}, and only a failed or skipped job can be retried."
    if job.study_id is not None and job.related is None:
        # Its result could take the place of that of the series which was chosen.
        return "It is not a series that the node would choose to analyse."
    return _why_unavailable(job)


def retry(store: Store, config: Config, number: int, actor: str) -> None:
    """Analyse it again. Its results go where they were to go when it arrived, except to removed peers."""
    with store.engine.begin() as connection:
        job = _locked(connection, number)
        if reason := why_no_retry(job):
            raise ActionError(reason)
        reassigned = reassigned_names(connection, config, since=job.created_at)
        routes = connection.execute(select(jobs.c.routes).where(jobs.c.id == number)).scalar_one()
        JOBS.change(
            connection,
            jobs.c.id == number,
            state=JobState.QUEUED,
            reason=f"Retried by {actor}.",
            routes={peer: routes[peer] for peer in routes.keys() - reassigned if _reachable(config, peer)},
            failures=0,
            lapses=0,
            skip_reason=None,
            due_at=Now(),
            finished_at=None,
        )
        audit.record(connection, "retried", actor, job_id=number)


def why_no_resend(job: Job, config: Config) -> str | None:
    if job.silent:
        return "It belongs to a silent trial, whose results are never sent."
    if config.node.silent:
        return "The node is in a silent trial, and sends nothing."
    if job.state in UNFINISHED:
        return "It has not been analysed yet."
    if reason := _why_unavailable(job):
        return reason
    if not job.deliveries:
        return "It has no results of its own to send."
    if all(delivery.state in UNSENT for delivery in job.deliveries):
        return "Its results are already waiting to be sent."
    if not _resendable(job, config):
        return "Its results were for a peer that has been removed, or have been replaced."
    return None


def resend(
    store: Store,
    config: Config,
    number: int,
    actor: str,
    *,
    peer: str | None = None,
    states: Collection[DeliveryState] = ENDED,
) -> int:
    """Send the same objects again, to the peers that they were for. Returns how many.

    `peer` narrows that to one of them, unless it is the modality that sent the images.
    """
    with store.engine.begin() as connection:
        job = _locked(connection, number)
        peer = peer and peer.strip().lower()
        if peer == job.peer and all(each.peer != peer for each in job.deliveries):
            peer = None
        if reason := why_no_resend(job, config):
            raise ActionError(reason)
        chosen = [
            each for each in _resendable(job, config) if each.state in states and peer in (None, each.peer)
        ]
        if not chosen:
            raise ActionError(f"It has no such results{f' for {peer}' if peer else ''}.")
        reassigned = reassigned_names(connection, config, since=job.created_at)
        if not (chosen := [each for each in chosen if each.peer not in reassigned]):
            raise ActionError(
                "Its results were for a peer that was removed. That name now belongs to another system."
            )
        # One at a time, so that of two deliveries of one object the second sees the first.
        count = sum(_send_again(connection, delivery, actor) for delivery in chosen)
        if not count:
            raise ActionError("Another job has since sent the same results; resend that one.")
        audit.record(connection, "resent", actor, job_id=number, peer=peer, detail=f"{count} objects")
    return count


def delete(store: Store, numbers: Sequence[int], actor: str) -> int:
    """Stop these jobs, and remove their files and patient details now. Returns how many.

    Their rows stay, blanked as by retention. What a peer has been sent stays at the peer.
    """
    count = left = 0
    for start in range(0, len(numbers), retention.BATCH):
        with store.engine.begin() as connection:
            found = read_jobs(connection, numbers[start : start + retention.BATCH], lock=True)
            ids = [job.id for job in found if job.purged_at is None]
            _stop(connection, ids, actor)
        purged = len(retention.forget(store, ids))
        count, left = count + purged, left + len(ids) - purged
    if left:
        raise ActionError(
            f"Deleted {count}. Stopped but did not delete {left}, since more of their study is arriving. "
            "Delete them again when the study is complete."
        )
    return count


def _locked(connection: Connection, number: int) -> Job:
    if not (found := read_jobs(connection, [number], lock=True)):
        raise ActionError("There is no such job.")
    return found[0]


def _stop(connection: Connection, ids: list[int], actor: str) -> None:
    reason = f"Deleted by {actor}."
    unfinished = (jobs.c.id.in_(ids), jobs.c.state.in_(UNFINISHED))
    JOBS.change(connection, *unfinished, state=JobState.SKIPPED, reason=reason, finished_at=Now())
    cancel_deliveries(connection, reason, deliveries.c.job_id.in_(ids), deliveries.c.state.in_(UNSENT))
    for number in ids:
        audit.record(connection, "deleted", actor, job_id=number)


def _why_unavailable(job: Job) -> str | None:
    if job.replaced_by is not None:
        return f"Job {job.replaced_by} has replaced it."
    if job.cleared_at is not None or job.purged_at is not None:
        return "Its files are no longer kept; send the images again from the PACS."
    return None


def _reachable(config: Config, peer: str) -> bool:
    return peer == RESULTS_FOLDER or (peer in config.peers and config.peers[peer].port is not None)


def _resendable(job: Job, config: Config) -> list[Delivery]:
    """After a retry, a job may have deliveries of objects that it no longer holds."""
    return [
        delivery
        for delivery in job.deliveries
        if delivery.state in ENDED
        and delivery.replaced_by is None
        and (job.objects is None or job.objects.get(delivery.kind) == delivery.sop_instance_uid)
        and _reachable(config, delivery.peer)
    ]


def _send_again(connection: Connection, delivery: Delivery, actor: str) -> bool:
    other = deliveries.alias()
    duplicate = exists().where(
        *(other.c[name] == deliveries.c[name] for name in ("result_key", "peer", "kind")),
        other.c.id != deliveries.c.id,
        other.c.state.in_(SENT_OR_ON_ITS_WAY),
        other.c.replaced_by.is_(None),
    )
    changed = DELIVERIES.change(
        connection,
        deliveries.c.id == delivery.id,
        ~duplicate,
        state=DeliveryState.PENDING,
        reason=f"Sent again by {actor}.",
        failures=0,
        due_at=Now(),
        finished_at=None,
        removed_at=None,
    )
    return bool(changed)
