"""A case's source images: from the spool, or fetched from its archive again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import Connection, select, update

from kubnode.admin.backfill_results import NO_NODE
from kubnode.admin.filters import bounded
from kubnode.config import Config
from kubnode.queue.attempts import job_files
from kubnode.queue.backfills import UNFETCHED
from kubnode.queue.case_fetches import case_source, fetched_files
from kubnode.store import audit
from kubnode.store.database import Store, upsert
from kubnode.store.processes import has_receiver
from kubnode.store.tables import Now, StudyState, case_fetches, cases, jobs

GONE = "Its images are no longer kept."


@dataclass(frozen=True)
class CaseImages:
    state: Literal["kept", "fetching", "gone"]
    reason: str | None = None  # why they are gone, or why the fetch waits
    can_fetch: bool = False
    files: tuple[Path, ...] = ()
    stacks: Sequence[Any] = ()  # for CT: the one that the model used, for `SeriesFiles`
    pixels_digest: str | None = None  # compare it after decoding: an archive may have changed the image


def archive_of(config: Config, sender: str | None) -> str | None:
    """The peer that holds a sender's images: one that takes its results, or else the sender itself."""
    if sender not in config.peers:
        return None
    routes = config.routes(sender)
    likely_first = [sender] if sender in routes else [*routes, sender]
    return next((name for name in likely_first if config.peers[name].can_be_queried), None)


def case_images(store: Store, config: Config, job_id: int) -> CaseImages:
    with store.reading() as connection:
        return _find(connection, store, config, bounded(job_id))[0]


def fetch_images(store: Store, config: Config, job_id: int, actor: str) -> CaseImages:
    """As `case_images`, but it asks a running node to fetch those that are gone, also after a failure.

    Fetched images are kept for an hour from the latest call.
    """
    job_id = bounded(job_id)
    with store.engine.begin() as connection:
        connection.execute(select(cases.c.job_id).filter_by(job_id=job_id).with_for_update())
        images, peer = _find(connection, store, config, job_id)
        if images.state == "kept":
            connection.execute(update(case_fetches).filter_by(job_id=job_id).values(due_at=Now()))
        if not images.can_fetch:
            return images
        values = {"peer": peer, "state": StudyState.WAITING, "due_at": Now(), "failures": 0}
        values |= {"reason": None, "finished_at": None}
        new = upsert(connection, case_fetches).values(job_id=job_id, **values)
        connection.execute(new.on_conflict_do_update(index_elements=["job_id"], set_=values))
        audit.record(connection, "images fetched again", actor, peer=peer, job_id=job_id)
        return _find(connection, store, config, job_id)[0]


def _find(connection: Connection, store: Store, config: Config, job_id: int) -> tuple[CaseImages, str | None]:
    """With the archive, if they can be fetched."""
    own = select(jobs.c.cleared_at, jobs.c.pixels_digest, jobs.c.peer).join(cases).where(jobs.c.id == job_id)
    if (job := connection.execute(own).first()) is None:
        return CaseImages("gone", f"Job {job_id} has no result to review, or has been purged."), None
    if (source := case_source(connection, job_id)) is None:
        return CaseImages("gone", f"{GONE} Nor are their UIDs, after review.keep_days."), None
    fetch = connection.execute(select(case_fetches).filter_by(job_id=job_id)).first()
    if fetch and fetch.state in UNFETCHED:
        return CaseImages("fetching", None if has_receiver(connection) else NO_NODE), None
    names = job_files(connection, job_id) if job.cleared_at is None else []
    if names := names or (fetch and fetched_files(connection, fetch.id, source)) or []:
        files = tuple(store.spool.images / name for name in names)
        return CaseImages("kept", None, False, files, _used_stack(source), job.pixels_digest or None), None
    if not (peer := archive_of(config, job.peer)) or not source["study_uid"] or not source["series_uid"]:
        return CaseImages("gone", f"{GONE} No archive can be asked for them."), None
    failure = fetch.reason if fetch and fetch.state == StudyState.FAILED else None
    return CaseImages("gone", f"{GONE} {failure}" if failure else GONE, can_fetch=True), peer


def _used_stack(source: Mapping[str, Any]) -> list[Any]:
    """A job of 0.2.0 has none."""
    used = set(source["image_uids"])
    return [stack for stack in source["stacks"] or () if {uid for uid, _ in stack[2]} == used][:1]
