"""A worker claims a job, and then commits its result or puts it back."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Required, TypedDict

from sqlalchemy import ColumnElement, Connection, select, update

from kubnode.config import Routes
from kubnode.config.tables import SAMPLE_SHARE
from kubnode.queue.comparisons import end_search, follow_corrections
from kubnode.queue.deliveries import with_hl7_message
from kubnode.queue.feed import add_to_feed
from kubnode.queue.leases import DELIVERIES, JOBS, Lease, LeaseLost
from kubnode.queue.positives import why_withheld, withheld_from
from kubnode.queue.priors import PriorFiles, add_search, prior_files
from kubnode.queue.replacement import (
    STANDS,
    RelatedJobs,
    has_its_turn,
    kind_of,
    later_correction,
    lock_pixels,
    note_corrections,
)
from kubnode.queue.withdrawal import withdrawn_keys
from kubnode.store import cases, trials
from kubnode.store.database import Store
from kubnode.store.spool import remove
from kubnode.store.tables import JobState, deliveries, instances, job_instances, jobs

_HAS_ITS_TURN = has_its_turn()


@dataclass(frozen=True)
class Attempt:
    lease: Lease
    job_id: int
    failures: int  # of the earlier attempts
    kills: int  # how often its process was killed, or its lease ran out
    images: tuple[Path, ...]
    slices: int
    stacks: Sequence[Any]  # as in `ChosenSeries`
    not_analysed: str | None  # why the headers already rule out this CT series
    kinds: frozenset[str]  # with none, only the digest of the pixels is wanted
    history: RelatedJobs
    folder: Path  # this attempt's own, for its results
    reads_for: int | None  # the job of 0.1.0 whose image it reads for a digest, before the job's own
    withdrawn: frozenset[str]  # the keys of related results that a rejection note rejects
    priors: tuple[PriorFiles, ...] = ()  # for a comparison


class ResultValues(TypedDict, total=False):
    """The part of a `pipeline.Result` that the queue needs, as plain values that can cross a pipe."""

    outcome: Required[str]  # as in findings.json
    reason: str | None
    key: str  # equal for a resend of the same image
    objects: dict[str, str]  # the SOP Instance UID of each object, by its name
    summary: dict[str, Any]
    geometry: dict[str, Any] | None  # as `Result.geometry` gives it
    pixels_digest: str | None
    slice_digests: str | None
    replaces: frozenset[str]  # the keys of earlier results
    partial: bool  # a CT series that ends short of the urinary tract
    prior: int  # for a comparison: the number of the prior that was used
    prior_pixels: str | None
    prior_key: str


def claim_job(store: Store, *which: ColumnElement[bool], silent: bool = False) -> Attempt | None:
    """A job that is claimed during a `silent` trial is silent, whenever it arrived."""
    with store.reading() as connection:
        if connection.scalar(JOBS.any_due(*which)) is None:
            return None
    with store.engine.begin() as connection:
        if (lease := JOBS.claim(connection, _HAS_ITS_TURN, *which, silent=jobs.c.silent | silent)) is None:
            return None
        trials.note_setting(connection, silent=silent)
        (job,) = lease.rows
        history = RelatedJobs.of(connection, job)
        reads_for = next((old for old in history.without_digest() if job_files(connection, old)), None)
        withdrawn = withdrawn_keys(connection, [row["id"] for row in history.all_jobs])
        names = job_files(connection, reads_for or job["id"])
        priors = prior_files(connection, store, job["id"]) if job["compares"] else ()
    kinds = kinds_for({} if job["backfill_id"] and job["silent"] else job["routes"])
    return Attempt(
        lease,
        job["id"],
        job["failures"],
        job["lapses"],
        tuple(store.spool.images / name for name in names),
        job["slices"] or 0,
        () if reads_for else job["stacks"] or (),
        job["objection"],
        frozenset(() if reads_for or job["skip_reason"] else kinds),
        history,
        store.spool.attempts / lease.token,
        reads_for,
        withdrawn,
        priors,
    )


def kinds_for(routes: Routes) -> frozenset[str]:
    return frozenset({"sc"}.union(*routes.values()))  # the console shows the capture


def is_job_due(store: Store, *which: ColumnElement[bool], not_of_study: int) -> bool:
    due = JOBS.any_due(_HAS_ITS_TURN, jobs.c.study_id.is_distinct_from(not_of_study), *which)
    with store.reading() as connection:
        return connection.scalar(due) is not None


def commit_job(
    store: Store,
    attempt: Attempt,
    result: ResultValues,
    *,
    positives_only: Collection[str] = (),
    priors_at: str | None = None,
    sample_share: float = SAMPLE_SHARE,
) -> tuple[JobState, str | None]:
    """Finish the job and queue its deliveries, in one transaction. Returns its state, and the reason.

    With `priors_at`, a search for its prior at that archive is queued too.
    """
    if attempt.reads_for:
        return _commit_old_digest(store, attempt, result)
    history, pixels = attempt.history, result.get("pixels_digest")
    if skip_reason := history.job["skip_reason"]:
        result = ResultValues(outcome=JobState.SKIPPED, reason=skip_reason, pixels_digest=pixels)
        remove(attempt.folder)
    elif later := history.later_with(result.get("replaces", ())) or later_correction(
        history, pixels, result.get("slice_digests")
    ):
        result = ResultValues(
            outcome=JobState.SKIPPED, reason=f"Job {later} has a later version of the image."
        )
        remove(attempt.folder)
    try:
        with store.engine.begin() as connection:
            state, reason = _commit(connection, attempt, result, positives_only, priors_at, sample_share)
    except LeaseLost:
        remove(attempt.folder)
        raise
    if history.job["compares"] and state is not JobState.DONE:
        remove(attempt.folder)
    if old_folder := attempt.history.job["folder"]:
        remove(store.spool.attempts / old_folder)
    return state, reason


def put_job_back(
    store: Store, attempt: Attempt, reason: str, *, wait_s: float, failed: bool, killed: bool = False
) -> None:
    """`failed` where the image may be at fault, and `killed` where the process was killed from outside."""
    remove(attempt.folder)
    with store.engine.begin() as connection:
        kills = jobs.c.lapses + int(killed)
        attempt.lease.put_back(connection, attempt.job_id, reason, wait_s, failed, lapses=kills)


def job_files(connection: Connection, job_id: int) -> list[str]:
    """The files of its images that have not been purged."""
    files = select(instances.c.file).join(job_instances).where(job_instances.c.job_id == job_id)
    return list(filter(None, connection.scalars(files.order_by(instances.c.id))))


def _commit_old_digest(store: Store, attempt: Attempt, result: ResultValues) -> tuple[JobState, str]:
    """An image that gives no pixels gets an empty digest, so that it is read only once."""
    reason = f"The image of job {attempt.reads_for} was read first, to compare the two."
    remove(attempt.folder)
    with store.engine.begin() as connection:
        attempt.lease.put_back(connection, attempt.job_id, reason, wait_s=0, failed=False)
        old = update(jobs).where(jobs.c.id == attempt.reads_for)
        connection.execute(old.values(pixels_digest=result.get("pixels_digest") or ""))
    return JobState.QUEUED, reason


def _commit(
    connection: Connection,
    attempt: Attempt,
    result: ResultValues,
    positives_only: Collection[str],
    priors_at: str | None,
    sample_share: float,
) -> tuple[JobState, str | None]:
    lock_pixels(connection, result.get("pixels_digest"))
    # Read again, under a lock: a peer may have been removed since the claim.
    own_row = select(jobs).where(jobs.c.id == attempt.job_id).with_for_update(key_share=True)
    job = connection.execute(own_row).mappings().one()
    history = replace(attempt.history, job=job)
    if job["compares"] and (objection := end_search(connection, job, result)):
        result = ResultValues(outcome=JobState.SKIPPED, reason=objection)
    outcome, key, objects = result["outcome"], result.get("key", ""), result.get("objects", {})
    routes = {} if job["silent"] else job["routes"]
    withheld = withheld_from(connection, history, outcome, result.get("replaces", ()), positives_only)
    routes = {peer: kinds for peer, kinds in routes.items() if peer not in withheld}
    objects = with_hl7_message(objects, routes)
    wanted = [(peer, name) for peer in routes for name in objects if kind_of(name) in routes[peer]]
    delivered = _delivered(connection, key)
    new = [delivery for delivery in wanted if delivery not in delivered]
    first = delivered.get(wanted[0]) if wanted else history.first_with(key)
    state, reason = JobState.DONE, result.get("reason")
    if outcome in (JobState.SKIPPED, JobState.FAILED):
        state = JobState(outcome)
    elif not new and first not in (None, attempt.job_id) and not job["backfill_id"]:
        state, reason = JobState.SKIPPED, f"A resend: job {first} made the same result."
    elif withheld:
        reason = why_withheld(withheld)
    finished = attempt.lease.finish(
        connection,
        attempt.job_id,
        state,
        reason=reason,
        outcome=outcome,
        summary=result.get("summary"),
        folder=attempt.folder.name if objects else None,
        objects=objects or None,
        result_key=key or None,
        pixels_digest=result.get("pixels_digest"),
        slice_digests=result.get("slice_digests"),
    )
    history.replace(connection, result.get("replaces", ()), key)
    for peer, name in new:
        values = {"result_key": key, "kind": name, "sop_instance_uid": objects[name]}
        DELIVERIES.add(connection, job_id=attempt.job_id, peer=peer, **values)
    if not job["compares"]:
        history = replace(history, job=finished)
        note_corrections(connection, history)
        follow_corrections(connection, history)
        if priors_at and state is JobState.DONE and outcome in cases.RESULTS and not job["silent"]:
            add_search(connection, attempt.job_id, priors_at)
        cases.follow_replacements(connection, [row["id"] for row in history.all_jobs if row["objects"]])
        if state is JobState.DONE:
            cases.add_case(connection, finished, result.get("geometry"), sample_share)
        add_to_feed(connection, history)
    return state, reason


def _delivered(connection: Connection, key: str) -> dict[tuple[str, str], int]:
    """For each peer and object, the job that has delivered this result to it, or is about to."""
    rows = connection.execute(
        select(deliveries, STANDS.label("stands")).where(deliveries.c.result_key == key)
    )
    return {(row.peer, row.kind): row.job_id for row in rows if row.stands}
