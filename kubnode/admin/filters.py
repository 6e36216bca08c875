"""What a search may ask for, and the conditions in SQL that find it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Select,
    Table,
    and_,
    false,
    or_,
    select,
    union,
    union_all,
)

from kubnode.store import audit
from kubnode.store.search_text import search_text, words
from kubnode.store.tables import (
    UNSENT,
    DeliveryState,
    JobState,
    deliveries,
    instances,
    job_instances,
    jobs,
    studies,
)

LARGEST_ID = 2**63 - 1
LONGEST_SEARCH = 256  # characters; a longer text matches no part of anything
SHORTEST_PART = 3  # a shorter word matches only the start of one, as an initial does

# + 0 keeps the planner off those indexes.
IN_A_TRIAL = jobs.c.silent & (jobs.c.backfill_id + 0).is_(None) & (jobs.c.compares + 0).is_(None)
# Each result counts once: a resend is a skipped job, and a replaced result is left out.
COUNTED = (jobs.c.state == JobState.DONE) & jobs.c.replaced_by.is_(None)


@dataclass(frozen=True)
class Trial:
    """A silent trial has the jobs that ended in silence from its start until the next trial's."""

    number: int
    started_at: float | None  # None if the node has no record of it
    ended_at: float | None
    next_at: float | None

    def condition(self) -> ColumnElement[bool]:
        made = jobs.c.finished_at + 0
        where: list[ColumnElement[bool]] = [IN_A_TRIAL]
        if self.number > 1:
            where.append(made.is_(None) | (made >= self.started_at))
        if self.next_at is not None:
            where.append(made < self.next_at)
        return and_(*where)


@dataclass(frozen=True)
class Filters:
    """A job has to meet all that are given."""

    text: str | None = None  # any of the next four, whole
    number: int | None = None
    accession_number: str | None = None
    patient_id: str | None = None
    uid: str | None = None  # of the study, a series, an image or a result
    partial: bool = False  # `text` may also be words from the name, the patient ID and the accession number
    description: str | None = None  # words from the study description
    study_from: date | None = None  # the study date; both days are included
    study_to: date | None = None
    state: JobState | None = None
    delivery: DeliveryState | None = None  # the state of any of its deliveries; pending includes sending
    ended_since: float | None = None  # with `delivery`: when it came to that state
    outcome: str | None = None
    counted: bool = False
    silent: bool | None = None
    trial: Trial | None = None
    backfill: int | None = None
    peer: str | None = None  # that sent the images, or that the results are for
    since: float | None = None  # when it arrived
    until: float | None = None


def job_number(text: str) -> int | None:
    """As 3 or #3."""
    match = re.fullmatch(r"(?:# ?)?([1-9][0-9]{0,17})", text.strip())
    return int(match[1]) if match else None


def meanings(text: str) -> list[Filters]:
    """Each thing that a whole text may stand for."""
    found = [Filters(accession_number=text), Filters(patient_id=text), Filters(uid=text)]
    return [*found, Filters(number=number)] if (number := job_number(text)) else found


def matching_jobs(filters: Filters) -> Select[int]:
    where = _common_conditions(filters, jobs)
    for name in ("state", "outcome", "silent"):
        if (value := getattr(filters, name)) is not None:
            where.append(jobs.c[name] == (_storable(value) if name == "outcome" else value))
    if filters.text is not None:
        whole = jobs.c.id.in_(
            union(*(matching_jobs(each).correlate(None) for each in meanings(filters.text)))
        )
        where.append(_has_words(jobs.c.search_text, filters.text) | whole if filters.partial else whole)
    if filters.description is not None:
        where.append(_has_words(jobs.c.description_text, filters.description))
    if filters.study_from is not None:
        where.append(jobs.c.study_date >= filters.study_from.isoformat())
    if filters.study_to is not None:
        where.append(jobs.c.study_date <= filters.study_to.isoformat())
    if filters.number is not None:
        where.append(jobs.c.id == bounded(filters.number))
    if filters.uid is not None:
        where.append(_has_uid(_storable(filters.uid)))
    if filters.peer is not None or filters.delivery:
        where.append(_involves(filters.peer, filters.delivery, filters.ended_since))
    if filters.counted:
        where.append(COUNTED)
    if filters.trial is not None:
        where.append(filters.trial.condition())
    if filters.backfill is not None:
        where.append(jobs.c.backfill_id == bounded(filters.backfill))
    return select(jobs.c.id).where(*where)


def study_conditions(filters: Filters) -> list[ColumnElement[bool]]:
    """For a CT study that is still arriving. `study_request_matches` checks the rest."""
    if filters.state or filters.delivery or filters.outcome or filters.silent or filters.number is not None:
        return [false()]

    def has_uid(uid: str) -> ColumnElement[bool]:
        named = or_(instances.c.series_uid == uid, instances.c.sop_instance_uid == uid)
        theirs = select(instances.c.study_id).where(named).correlate(None)
        return or_(studies.c.study_uid == uid, studies.c.id.in_(theirs))

    where = _common_conditions(filters, studies)
    if filters.text is not None:
        text = _storable(filters.text)
        where.append(or_(studies.c.accession_number == text, studies.c.patient_id == text, has_uid(text)))
    if filters.uid is not None:
        where.append(has_uid(_storable(filters.uid)))
    if filters.peer is not None:
        where.append(studies.c.peer == _storable(filters.peer).lower())
    return where


def study_request_matches(filters: Filters, request: Mapping[str, Any], *, text_matches: bool) -> bool:
    """`request` has the values that the study's jobs will get. Few studies arrive at once."""

    def has_words(text: str, *names: str) -> bool:
        stored, parts = search_text(*map(request.get, names)) or "", _parts(text)
        return bool(parts) and all(part in stored for part in parts)

    if filters.partial and filters.text is not None:
        text_matches |= has_words(filters.text, "patient_name", "patient_id", "accession_number")
    day = request.get("study_date")
    return (
        text_matches
        and (filters.description is None or has_words(filters.description, "study_description"))
        and (filters.study_from is None or (day is not None and day >= filters.study_from.isoformat()))
        and (filters.study_to is None or (day is not None and day <= filters.study_to.isoformat()))
        and filters.backfill in (None, request.get("backfill_id"))
    )


def _parts(text: str) -> list[str]:
    found = words(text) if len(text) <= LONGEST_SEARCH else []
    return [f" {word}" if len(word) < SHORTEST_PART and word.isascii() else word for word in found]


def _has_words(column: Column[str], text: str) -> ColumnElement[bool]:
    """The parts are letters and digits, so none holds a wildcard."""
    parts = _parts(text)
    return and_(*(column.like(f"%{part}%") for part in parts)) if parts else false()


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


def _involves(peer: str | None, state: DeliveryState | None, since: float | None) -> ColumnElement[bool]:
    name = None if peer is None else _storable(peer).lower()
    theirs = [] if name is None else [deliveries.c.peer == name]
    if state is None:
        sent_by = select(jobs.c.id).where(jobs.c.peer == name).correlate(None)
        return jobs.c.id.in_(union_all(sent_by, select(deliveries.c.job_id).where(*theirs)))
    theirs.append(deliveries.c.state.in_(UNSENT if state == DeliveryState.PENDING else [state]))
    if since is not None:
        theirs.append(deliveries.c.finished_at + 0 >= since)  # + 0 keeps the planner on the index of states
    return jobs.c.id.in_(select(deliveries.c.job_id).where(*theirs))


def _storable(text: str) -> str:
    """Pasted text has spaces around it. Characters that a database refuses, such as NUL, are replaced."""
    return text.strip().replace("\0", "?").encode(errors="replace").decode()


def bounded(number: int) -> int:
    return max(0, min(number, LARGEST_ID))
