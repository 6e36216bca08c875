"""The node's requests for a series, by which a fetched image is told from a live one.

A C-MOVE's images come to the node's SCP like any others. As a rule each names the node as Move Originator,
with the request's Message ID. That is optional (PS3.7 9.1.1.1), so for an archive that has not been seen to
do it, the first copy of each image that it listed before the move counts as fetched, and any other as live.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import ColumnElement, Connection, Row, bindparam, exists, false, func, insert, select, update

from kubnode.config import Routes
from kubnode.queue.backfills import PRIORITY, UNFETCHED
from kubnode.queue.jobs import InstanceRecord, JobOptions, PatientStudy, add_instance, store_instance
from kubnode.queue.studies import ReceivedSlice, study_values
from kubnode.store.audit import digest
from kubnode.store.database import Store, upsert
from kubnode.store.processes import served_models
from kubnode.store.tables import (
    BackfillState,
    Now,
    StudyState,
    backfill_studies,
    backfills,
    case_fetches,
    instances,
    jobs,
    prior_searches,
    retrievals,
    studies,
)

NUMBERS = range(1000, 2**16)  # a script's own C-MOVE under the node's AE title counts from 1
LATE_S = 600  # for which an archive may go on with a move that was cut off
DAY_S = 86_400

PurposeColumn = Literal["backfill_study_id", "search_id", "fetch_id"]

_STATE = func.coalesce(backfill_studies.c.state, prior_searches.c.state, case_fetches.c.state)
_ENDED_AT = func.coalesce(
    backfill_studies.c.finished_at,
    backfill_studies.c.due_at,
    prior_searches.c.finished_at,
    prior_searches.c.due_at,
    case_fetches.c.finished_at,
    case_fetches.c.due_at,
)
_REQUESTS = (
    select(retrievals, _STATE.label("state"), backfill_studies.c.backfill_id, backfills.c.send)
    .select_from(retrievals.outerjoin(backfill_studies).outerjoin(backfills))
    .outerjoin(prior_searches, prior_searches.c.id == retrievals.c.search_id)
    .outerjoin(case_fetches, case_fetches.c.id == retrievals.c.fetch_id)
    .order_by(retrievals.c.id.desc())
    .limit(1)
)
_other = retrievals.alias("other")
# This runs for every live image.
_BEING_MOVED = _REQUESTS.where(
    retrievals.c.series_digest == bindparam("series"),
    retrievals.c.is_move,
    ~retrievals.c.is_complete,
    retrievals.c.listed.is_(None) | retrievals.c.listed.contains(bindparam("image")),
    _STATE.in_([StudyState.FETCHING]) | (Now() - LATE_S < _ENDED_AT),
    ~exists().where(
        _other.c.peer == retrievals.c.peer, _other.c.names_originator, _other.c.created_at > Now() - DAY_S
    ),
)


class Purpose(NamedTuple):
    """What a series is fetched for: a backfill's study, the search for a prior, or a case's review."""

    column: PurposeColumn
    id: int


@dataclass(frozen=True)
class Fetched:
    """What an image that the node asked for belongs to."""

    retrieval_id: int
    purpose: Purpose
    backfill_id: int | None  # None for a prior, or a case
    peer: str
    send: bool
    unwanted: str | None  # why it is not to be kept

    @property
    def options(self) -> JobOptions:
        """Whatever the study's age."""
        return JobOptions(
            PRIORITY, not self.send, backfill_id=self.backfill_id, backfill_study_id=self.purpose.id
        )


def open_retrieval(
    store: Store, purpose: Purpose, peer: str, series_uid: str, *, is_move: bool, listed: Collection[str] = ()
) -> int:
    """Returns its number. `listed` are the SOP Instance UIDs of the whole series, if they are known."""
    values = {purpose.column: purpose.id, "series_digest": digest(series_uid), "is_move": is_move}
    values["listed"] = " ".join(map(digest, listed)) or None
    with store.engine.begin() as connection:
        added = insert(retrievals).values(peer=peer, **values).returning(retrievals.c.id)
        row_id: int = connection.execute(added).scalar_one()
        number = NUMBERS[row_id % len(NUMBERS)]
        connection.execute(update(retrievals).where(retrievals.c.id == row_id).values(number=number))
    return number


def expect_nothing(store: Store, purpose: Purpose, number: int) -> None:
    """The archive refused the move outright, so any image of the series that comes is live."""
    own = retrievals.c[purpose.column] == purpose.id, retrievals.c.number == number
    with store.engine.begin() as connection:
        connection.execute(update(retrievals).where(*own).values(listed=""))


def complete(store: Store, purpose: Purpose, series_uid: str) -> None:
    with store.engine.begin() as connection:
        connection.execute(
            update(retrievals).where(_of(purpose, digest(series_uid))).values(is_complete=True, listed=None)
        )


def is_complete(store: Store, purpose: Purpose, series_uid: str) -> bool:
    with store.reading() as connection:
        whole = exists().where(_of(purpose, digest(series_uid)), retrievals.c.is_complete)
        return bool(connection.scalar(select(whole)))


def count_images(store: Store, purpose: Purpose, series_uid: str) -> int:
    with store.reading() as connection:
        held = select(func.count()).where(_images_of(purpose, digest(series_uid)))
        return int(connection.execute(held).scalar_one())


def images(store: Store, purpose: Purpose, series_uid: str) -> Sequence[Row[Any]]:
    with store.reading() as connection:
        held = select(instances).where(_images_of(purpose, digest(series_uid)))
        return connection.execute(held.order_by(instances.c.id)).all()


def fetched_before(store: Store, backfill: Row[Any], study_uid: str, series: Collection[str]) -> int | None:
    """Another backfill's row for the same series of that study, with kept results of today's models."""
    candidates = (
        select(backfill_studies.c.id)
        .join(backfills)
        .where(
            backfill_studies.c.study_uid == study_uid,
            backfill_studies.c.fetched_at.is_not(None),
            backfill_studies.c.state != StudyState.FAILED,
            (backfills.c.state != BackfillState.CANCELLED)
            | (backfill_studies.c.state == StudyState.ANALYSED),
            backfills.c.peer == backfill.peer,
            backfills.c.send.in_([True, backfill.send]),
        )
    )
    with store.reading() as connection:
        found = connection.scalars(candidates).all()
        same = (row for row in found if _complete_series(connection, row) == set(map(digest, series)))
        return next((row for row in same if _has_served_models(connection, row)), None)


def fetched_by(
    store: Store, instance: InstanceRecord, number: int | None, *, names_another: bool
) -> Fetched | None:
    """None for a live image. `names_another` if its Move Originator is not the node."""
    series = digest(instance.series_uid)
    with store.reading() as connection:
        request = None
        if number is not None:
            is_recent = false() if names_another else retrievals.c.created_at > Now() - DAY_S
            its_own = retrievals.c.number == number, (retrievals.c.series_digest == series) | is_recent
            request = connection.execute(_REQUESTS.where(*its_own)).first()
        is_named = request is not None
        if request is None and (number is not None or not names_another):
            uids = {"series": series, "image": instance.uid_digest or ""}
            request = connection.execute(_BEING_MOVED, uids).first()
        if request is None:
            return None
        purposes = (Purpose(name, getattr(request, name)) for name in get_args(PurposeColumn))
        purpose = next(each for each in purposes if each.id)
        same = select(instances.c.id, instances.c.retrieval_id).where(
            _images_of(purpose, series), instances.c.uid_digest == instance.uid_digest
        )
        held = connection.execute(same).first()
    if held and held.retrieval_id == request.id and (not is_named or request.names_originator is False):
        return None
    unwanted = None
    if instance.series_uid and series != request.series_digest:
        unwanted = "a series that was not asked for"
    elif not request.backfill_id and (held or request.state != StudyState.FETCHING):
        unwanted = f"{'a prior' if request.search_id else 'an image to review'} that is no longer needed"
    elif held or request.state not in UNFETCHED:
        unwanted = "an image that its backfill no longer needs"
    if held or (request.is_move and request.names_originator is None):
        with store.engine.begin() as connection:
            own = update(retrievals).where(retrievals.c.id == request.id, retrievals.c.is_move)
            unknown = own.where(retrievals.c.names_originator.is_(None))
            connection.execute(unknown.values(names_originator=is_named))
            if held:
                connection.execute(
                    update(instances).where(instances.c.id == held.id), {"retrieval_id": request.id}
                )
    return Fetched(request.id, purpose, request.backfill_id, request.peer, request.send, unwanted)


def is_being_moved(store: Store, series_uid: str) -> bool:
    """Whether an image of the series could count as fetched, although it names no Move Originator."""
    with store.reading() as connection:
        return (
            connection.execute(_BEING_MOVED, {"series": digest(series_uid), "image": ""}).first() is not None
        )


def add_fetched_slice(
    store: Store, image: ReceivedSlice, subject: PatientStudy, routes: Routes, options: JobOptions
) -> int:
    """As `add_to_study`, but with no time-out: the study waits until its fetch has ended."""
    instance, study_id = image.instance, options.backfill_study_id
    key = digest(instance.peer, instance.study_uid, subject.filing, str(study_id), image.rule)
    values = study_values(instance, subject, routes, options) | {"backfill_study_id": study_id}
    state = select(backfill_studies.c.state).where(backfill_studies.c.id == study_id)

    def add_rows(connection: Connection, row: dict[str, Any]) -> int:
        due = {"due_at": None if connection.scalar(state.with_for_update()) in UNFETCHED else Now()}
        new = upsert(connection, studies).values(key=key, deadline_at=Now(), **values, **due)
        new = new.on_conflict_do_update(index_elements=["key"], set_=due | {"last_image_at": Now()})
        number: int = connection.execute(new.returning(studies.c.id)).scalar_one()
        add_instance(connection, row | {"study_id": number, "description": image.description})
        return number

    return store_instance(store, image.file, instance, add_rows)


def add_jobless_image(
    store: Store, file: Path, instance: InstanceRecord, purpose: Purpose, description: str | None
) -> None:
    """A prior, or a case's image. It joins no job, so it gets no result. A CT image has a `description`."""
    own = {purpose.column: purpose.id, "description": description}
    store_instance(store, file, instance, lambda connection, row: add_instance(connection, row | own))


def _of(purpose: Purpose, series_digest: str) -> ColumnElement[bool]:
    return (retrievals.c[purpose.column] == purpose.id) & (retrievals.c.series_digest == series_digest)


def _images_of(purpose: Purpose, series_digest: str) -> ColumnElement[bool]:
    return instances.c.retrieval_id.in_(select(retrievals.c.id).where(_of(purpose, series_digest)))


def _has_served_models(connection: Connection, study_id: int) -> bool:
    """A job that has not run yet will get the model that is served."""
    summaries = connection.scalars(select(jobs.c.summary).where(jobs.c.backfill_study_id == study_id))
    used = [summary["model"] for summary in summaries if summary and summary.get("model")]
    return {(model["digest"], model["threshold"]) for model in used} <= served_models(connection)


def _complete_series(connection: Connection, study_id: int) -> set[str]:
    whole = (retrievals.c.backfill_study_id == study_id, retrievals.c.is_complete)
    return set(connection.scalars(select(retrievals.c.series_digest).where(*whole)))
