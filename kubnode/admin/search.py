"""Finds jobs and their history. The commands, the console and its API share it.

Text is matched whole, so that a search for it uses an index.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Select, Table, exists, func, or_, select, union

from kubnode.admin.records import ArrivingStudy, Delivery, Event, ImageRecord, Job, JobHistory
from kubnode.store import audit
from kubnode.store.database import Store
from kubnode.store.tables import (
    UNSENT,
    DeliveryState,
    JobState,
    deliveries,
    events,
    instances,
    job_instances,
    jobs,
    studies,
)

LARGEST_ID = 2**63 - 1
Record = TypeVar("Record", Job, Delivery, Event, ImageRecord)


@dataclass(frozen=True)
class Filters:
    """A job has to meet all that are given."""

    text: str | None = None  # any of the next four
    number: int | None = None
    accession_number: str | None = None
    patient_id: str | None = None
    uid: str | None = None  # of the study, a series, an image or a result
    state: JobState | None = None
    delivery: DeliveryState | None = None  # the state of any of its deliveries; pending includes sending
    outcome: str | None = None
    silent: bool | None = None
    peer: str | None = None  # that sent the images, or that the results are for
    since: float | None = None  # when it arrived
    until: float | None = None


@dataclass(frozen=True)
class Page:
    jobs: tuple[Job, ...]  # newest first
    older: int | None  # `before` for the next page, if there is one
    newer: int | None  # `after` for the previous page


def search(
    store: Store, filters: Filters, limit: int = 50, before: int | None = None, after: int | None = None
) -> Page:
    """The newest jobs, or those just before or just after the job with that number."""
    matches = _matches(filters)
    if after is not None:
        nearest = matches.where(jobs.c.id > _bounded(after)).order_by(jobs.c.id)
    else:
        nearest = matches if before is None else matches.where(jobs.c.id < _bounded(before))
        nearest = nearest.order_by(jobs.c.id.desc())
    with store.reading() as connection:
        ids = connection.scalars(nearest.limit(limit + 1)).all()
        found = read_jobs(connection, ids[:limit])
    if not found:
        return Page((), None, None)
    more = len(ids) > limit
    older, newer = (more, before is not None) if after is None else (True, more)
    return Page(found, found[-1].id if older else None, found[0].id if newer else None)


def every_match(store: Store, filters: Filters, most: int = LARGEST_ID) -> Iterator[Job]:
    """Newest first. It reads in pages, as an open read would keep purged rows in SQLite's journal."""
    before = None
    while most > 0:
        page = search(store, filters, min(most, 500), before=before)
        yield from page.jobs
        if (before := page.older) is None:
            return
        most -= len(page.jobs)


def matching_numbers(store: Store, filters: Filters) -> list[int]:
    """Oldest first."""
    with store.reading() as connection:
        return list(connection.scalars(_matches(filters).order_by(jobs.c.id)))


def find_job(store: Store, number: int) -> JobHistory | None:
    number = _bounded(number)
    with store.reading() as connection:
        # First, so that on Postgres no event is of a delivery that was made after the job was read.
        timeline = tuple(Event(**row) for row in _rows(connection, Event, events, events.c.job_id == number))
        if not (found := read_jobs(connection, [number])):
            return None
        theirs = instances.c.id.in_(
            select(job_instances.c.instance_id).where(job_instances.c.job_id == number)
        )
        images = tuple(ImageRecord(**row) for row in _rows(connection, ImageRecord, instances, theirs))
    return JobHistory(found[0], images, timeline)


def arriving(store: Store, filters: Filters, limit: int = 50) -> tuple[ArrivingStudy, ...]:
    """The CT studies that match, and have images that are in no job yet. Newest first."""
    if filters.state or filters.delivery or filters.outcome or filters.silent or filters.number is not None:
        return ()
    theirs = instances.c.study_id == studies.c.id

    def has_uid(uid: str) -> ColumnElement[bool]:
        named = or_(instances.c.series_uid == uid, instances.c.sop_instance_uid == uid)
        return or_(studies.c.study_uid == uid, studies.c.id.in_(select(instances.c.study_id).where(named)))

    where = [studies.c.due_at.is_not(None), *_common_conditions(filters, studies)]
    if filters.text is not None:
        text = _storable(filters.text)
        where.append(or_(studies.c.accession_number == text, studies.c.patient_id == text, has_uid(text)))
    if filters.uid is not None:
        where.append(has_uid(_storable(filters.uid)))
    if filters.peer is not None:
        where.append(studies.c.peer == _storable(filters.peer).lower())
    images = select(func.count()).where(theirs).scalar_subquery().label("images")
    columns = [studies.c[field.name] for field in fields(ArrivingStudy) if field.name in studies.c]
    query = select(*columns, images).where(*where).order_by(studies.c.id.desc()).limit(limit)
    with store.reading() as connection:
        return tuple(ArrivingStudy(**row) for row in connection.execute(query).mappings())


def read_jobs(connection: Connection, ids: Sequence[int], *, lock: bool = False) -> tuple[Job, ...]:
    """Newest first. With `lock`, they stay as they are until the transaction ends."""
    ids = [_bounded(number) for number in ids]
    if lock:
        connection.execute(
            select(jobs.c.id).where(jobs.c.id.in_(ids)).order_by(jobs.c.id).with_for_update(key_share=True)
        )
    # On Postgres each query sees a later moment. In the other order a job could be done with no deliveries.
    rows = _rows(connection, Job, jobs, jobs.c.id.in_(ids))
    theirs: dict[int, list[Delivery]] = {number: [] for number in ids}
    for row in _rows(connection, Delivery, deliveries, deliveries.c.job_id.in_(ids)):
        theirs[row["job_id"]].append(Delivery(state=DeliveryState(row.pop("state")), **row))
    return tuple(
        Job(state=JobState(row.pop("state")), deliveries=tuple(theirs[row["id"]]), **row)
        for row in reversed(rows)
    )


def meanings(text: str) -> list[Filters]:
    """Each thing that a text may stand for."""
    found = [Filters(accession_number=text), Filters(patient_id=text), Filters(uid=text)]
    digits = text.strip()
    if digits.isascii() and digits.isdigit() and not digits.startswith("0") and len(digits) < 19:
        found.append(Filters(number=int(digits)))
    return found


def _matches(filters: Filters) -> Select[int]:
    where = _common_conditions(filters, jobs)
    for name in ("state", "outcome", "silent"):
        if (value := getattr(filters, name)) is not None:
            where.append(jobs.c[name] == (_storable(value) if name == "outcome" else value))
    if filters.text is not None:
        where.append(
            jobs.c.id.in_(union(*(_matches(meaning).correlate(None) for meaning in meanings(filters.text))))
        )
    if filters.number is not None:
        where.append(jobs.c.id == _bounded(filters.number))
    if filters.uid is not None:
        where.append(_has_uid(_storable(filters.uid)))
    if filters.peer is not None or filters.delivery:
        where.append(_involves(filters.peer, filters.delivery))
    return select(jobs.c.id).where(*where)


def _common_conditions(filters: Filters, table: Table) -> list[ColumnElement[bool]]:
    """The conditions that read the same for a job and for a study that is still arriving."""
    where = [
        table.c[name] == _storable(value)
        for name in ("accession_number", "patient_id")
        if (value := getattr(filters, name)) is not None
    ]
    if filters.since is not None:
        where.append(table.c.created_at >= filters.since)
    if filters.until is not None:
        where.append(table.c.created_at < filters.until)
    return where


def _has_uid(uid: str) -> ColumnElement[bool]:
    image = or_(
        instances.c.sop_instance_uid == uid,
        instances.c.uid_digest == audit.digest(uid),  # still there after retention
        instances.c.series_uid == uid,
    )
    ways = (
        select(jobs.c.id).where(jobs.c.study_uid == uid).correlate(None),
        select(job_instances.c.job_id).join(instances).where(image),
        select(deliveries.c.job_id).where(deliveries.c.sop_instance_uid == uid),
    )
    return jobs.c.id.in_(union(*ways))


def _involves(peer: str | None, state: DeliveryState | None) -> ColumnElement[bool]:
    name = None if peer is None else _storable(peer).lower()
    theirs = [] if name is None else [deliveries.c.peer == name]
    if state is None:
        return or_(jobs.c.peer == name, exists().where(deliveries.c.job_id == jobs.c.id, *theirs))
    theirs.append(deliveries.c.state.in_(UNSENT if state == DeliveryState.PENDING else [state]))
    return jobs.c.id.in_(select(deliveries.c.job_id).where(*theirs))


def _rows(
    connection: Connection, record: type[Record], table: Table, where: ColumnElement[bool]
) -> list[dict[str, Any]]:
    """The columns that the record has fields for, oldest first."""
    columns = [table.c[field.name] for field in fields(record) if field.name in table.c]
    return [
        dict(row) for row in connection.execute(select(*columns).where(where).order_by(table.c.id)).mappings()
    ]


def _storable(text: str) -> str:
    """Pasted text has spaces around it. Characters that a database refuses, such as NUL, are replaced."""
    return text.strip().replace("\0", "?").encode(errors="replace").decode()


def _bounded(number: int) -> int:
    return max(0, min(number, LARGEST_ID))
