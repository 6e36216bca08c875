"""Retrying, resending and deleting jobs. `actor` is who did it, for the audit trail."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, exists, select

from kubnode.admin.peers import reassigned_names
from kubnode.admin.records import Delivery, Job
from kubnode.admin.search import read_jobs
from kubnode.config import RESULTS_FOLDER, Config
from kubnode.queue.leases import DELIVERIES, JOBS, cancel_deliveries
from kubnode.queue.priors import comparisons_of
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

MISSING = (DeliveryState.REFUSED, DeliveryState.CANCELLED)
ENDED = (DeliveryState.SENT, *MISSING)
PRIOR_PRIORITY = 2  # from this on, the study was already some days old when it arrived


class ActionError(Exception):
    """It was not done. The message says why, and names no patient."""


def why_no_retry(job: Job) -> str | None:
    if job.state not in (JobState.FAILED, JobState.SKIPPED):
        return f"It is {job.state}, and only a failed or skipped job can be retried."
    if job.compares:
        return "It is a comparison, and its earlier study is not kept for another try."
    if job.study_id is not None and job.related is None:
        # Its result could take the place of that of the series which was chosen.
        return "It is not a series that the node would choose to analyse."
    return _why_unavailable(job)


def retry_effects(store: Store, config: Config, job: Job) -> list[str]:
    """What a retry would do that the user may not expect. Tell them before they confirm."""
    with store.reading() as connection:
        row = connection.execute(select(jobs.c.priority, jobs.c.routes).where(jobs.c.id == job.id)).one()
    if job.silent:
        return [f"It belongs to a {job.silence}, so its new result is never sent."]
    if config.node.silent:
        return ["A silent trial is running. The job joins it for good, and its result is never sent."]
    peers = ", ".join(peer for peer in row.routes if _reachable(config, peer))
    if peers and (row.priority >= PRIOR_PRIORITY or (job.reason or "").startswith("A prior")):
        study = f"an old study, of {job.study_date}" if job.study_date else "an old study"
        return [f"It is a prior. Its results are sent to {peers} and written into {study}."]
    return []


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
        return f"It belongs to a {job.silence}, whose results are never sent."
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


def missing_results(job: Job, config: Config) -> list[Delivery]:
    """Those that were refused or cancelled, and can be sent."""
    return [each for each in _resendable(job, config) if each.state in MISSING]


def resend(
    store: Store,
    config: Config,
    number: int,
    actor: str,
    *,
    peer: str | None = None,
    states: Collection[DeliveryState] | None = None,
) -> int:
    """Send the same objects again, to the peers that they were for. Returns how many.

    `peer` narrows that to one of them, unless it is the modality that sent the images. Without `states`,
    only what is missing goes, if anything is: a peer may refuse an object that it already has.
    """
    with store.engine.begin() as connection:
        job = _locked(connection, number)
        peer = peer and peer.strip().lower()
        if peer == job.peer and all(each.peer != peer for each in job.deliveries):
            peer = None
        if reason := why_no_resend(job, config):
            raise ActionError(reason)
        theirs = [each for each in _resendable(job, config) if peer in (None, each.peer)]
        if states is None:
            incomplete = any(each.state in MISSING for each in theirs) or any(
                each.state in UNSENT and peer in (None, each.peer) for each in job.deliveries
            )
            states = MISSING if incomplete else ENDED
        if not (chosen := [each for each in theirs if each.state in states]):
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
    The comparisons that show their images go too, and so do their reviews, even if they were purged before.
    """
    count = left = 0
    for start in range(0, len(numbers), retention.BATCH):
        with store.engine.begin() as connection:
            found = read_jobs(connection, numbers[start : start + retention.BATCH], lock=True)
            ids = [job.id for job in found if job.purged_at is None]
            shown_in = comparisons_of(connection, ids)
            _stop(connection, [*ids, *shown_in], actor)
        purged = len(set(retention.forget(store, [*ids, *shown_in])) & set(ids))
        erased = retention.forget_reviews(store, [job.id for job in found if job.purged_at])
        with store.engine.begin() as connection:
            _stop(connection, erased, actor)
        count, left = count + purged + len(erased), left + len(ids) - purged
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
    return peer == RESULTS_FOLDER or (peer in config.peers and config.peers[peer].can_receive)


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


def sent_by_another_job() -> ColumnElement[bool]:
    """Of a delivery: its object has reached that peer, or is on its way."""
    other = deliveries.alias()
    return exists().where(
        *(other.c[name] == deliveries.c[name] for name in ("result_key", "peer", "kind")),
        other.c.id != deliveries.c.id,
        other.c.state.in_(SENT_OR_ON_ITS_WAY),
        other.c.replaced_by.is_(None),
    )


def _send_again(connection: Connection, delivery: Delivery, actor: str) -> bool:
    changed = DELIVERIES.change(
        connection,
        deliveries.c.id == delivery.id,
        ~sent_by_another_job(),
        state=DeliveryState.PENDING,
        reason=f"Sent again by {actor}.",
        failures=0,
        due_at=Now(),
        finished_at=None,
        removed_at=None,
    )
    return bool(changed)
