"""Counting, starting, pausing and cancelling backfills. `actor` is who did it, for the audit trail."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from kubnode.admin.backfill_results import Backfill, find_backfill
from kubnode.admin.jobs import ActionError
from kubnode.admin.wording import counted
from kubnode.config import Config
from kubnode.dicom.net.archives import archive_for
from kubnode.dicom.net.query import Archive, ArchiveError, Study, StudyQuery, find_studies
from kubnode.dicom.read.rules import matches_pattern
from kubnode.queue import backfills as queue
from kubnode.queue.backfills import STUDIES, UNFETCHED, Hours
from kubnode.queue.jobs import skip_jobs
from kubnode.queue.leases import cancel_deliveries
from kubnode.store import audit
from kubnode.store.database import Store
from kubnode.store.tables import (
    UNFINISHED,
    UNSENT,
    BackfillState,
    JobState,
    Now,
    StudyState,
    backfill_studies,
    backfills,
    deliveries,
    jobs,
)

USUAL_MODALITIES = "CR,DX,CT"
MODALITIES = ("CR", "DX", "CT", "DR", "RG", "XR", "OT", "SC")
CANCELLED = "The backfill was cancelled."
CAPPED = (
    "The archive cut its answer short, and ignores the keys that would narrow it. Studies may be missing."
)

Row = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """As it was typed. Empty text is an option that was not given."""

    name: str
    peer: str
    first_day: str = ""
    last_day: str = ""
    accession_numbers: Sequence[str] = ()
    modalities: str = USUAL_MODALITIES
    description: str = ""
    hours: str = ""
    send: bool = False


def count(store: Store, config: Config, plan: Plan) -> Backfill:
    """Search the archive and list the studies. Nothing is fetched until `start`.

    Raises ActionError, or ConfigError for a peer that cannot be called.
    """
    values = _checked(plan, config)
    taken = ActionError(f"There is already a backfill called {plan.name}. Resume it, or choose another name.")
    with store.reading() as connection:
        state = connection.scalar(select(backfills.c.state).where(backfills.c.name == plan.name))
    if state not in (None, BackfillState.COUNTED):
        raise taken
    archive = archive_for(config, values["peer"])
    try:
        if fault := archive.probe():
            raise ArchiveError(fault)
        if plan.accession_numbers:
            rows = list(_by_accession_number(archive, plan))
        else:
            rows = list(_by_dates(archive, plan, _days(plan), values["modalities"]))
    except ArchiveError as error:
        raise ActionError(f"{values['peer']}: {error}") from error
    try:
        with store.engine.begin() as connection:
            _discard_count(connection, plan.name)
            added = insert(backfills).values(state=BackfillState.COUNTED, stopped_at=Now(), **values)
            backfill_id = connection.execute(added.returning(backfills.c.id)).scalar_one()
            if rows:
                connection.execute(insert(backfill_studies).values(backfill_id=backfill_id), rows)
    except IntegrityError as error:
        raise taken from error
    return find_backfill(store, plan.name)


def effects(backfill: Backfill, config: Config) -> list[str]:
    """What to tell the user before it starts."""
    lines = [
        f"{backfill.peer} has {counted(backfill.left, 'study', 'studies')} to fetch: {backfill.selection}."
    ]
    if (missing := backfill.counts[StudyState.FAILED]) and backfill.first_day:
        lines.append(CAPPED)
    elif missing:
        lines.append(f"{counted(missing, 'accession number')} brought no study; results.csv will list them.")
    if backfill.send:
        lines.append("The results will be SENT into these old studies, and a PACS keeps what it is sent.")
    else:
        lines.append("No result will be sent.")
    lines.append(f"The results are kept until {counted(config.node.trial_days, 'day')} after it stops.")
    return lines


def start(store: Store, name: str, actor: str) -> str:
    """It also resumes one that is paused."""
    backfill = find_backfill(store, name)
    if backfill.state is BackfillState.FINISHED:
        return f"The backfill {name} has finished."
    if backfill.state is not BackfillState.RUNNING:
        verb = "started" if backfill.state is BackfillState.COUNTED else "resumed"
        states = BackfillState.COUNTED, BackfillState.PAUSED
        with store.engine.begin() as connection:
            _change(connection, backfill, verb, actor, *states, state=BackfillState.RUNNING, due_at=Now())
    return f"The backfill {name} has started."


def pause(store: Store, name: str, actor: str) -> str:
    backfill = find_backfill(store, name)
    with store.engine.begin() as connection:
        states = BackfillState.RUNNING, BackfillState.PAUSED
        _change(connection, backfill, "paused", actor, *states, state=BackfillState.PAUSED)
    return f"The backfill {name} is paused. The studies that it has begun will be finished."


def cancel(store: Store, name: str, actor: str) -> str:
    """The results that it has made are kept, and those that it has not sent yet are never sent."""
    backfill = find_backfill(store, name)
    own = backfill_studies.c.backfill_id == backfill.id
    unfetched = own & backfill_studies.c.state.in_(UNFETCHED)
    its_jobs = select(jobs.c.id).where(jobs.c.backfill_id == backfill.id)
    with store.engine.begin() as connection:
        if _discard_count(connection, name):
            return f"The backfill {name} was not started."
        states = BackfillState.RUNNING, BackfillState.PAUSED
        _change(connection, backfill, "cancelled", actor, *states, state=BackfillState.CANCELLED)
        STUDIES.change(connection, unfetched, state=StudyState.SKIPPED, reason=CANCELLED, finished_at=Now())
        queue.close_ct(connection, own, skip=CANCELLED)
        skip_jobs(
            connection, connection.scalars(its_jobs.where(jobs.c.state == JobState.QUEUED)).all(), CANCELLED
        )
        running = jobs.c.backfill_id == backfill.id, jobs.c.state.in_(UNFINISHED)
        connection.execute(update(jobs).where(*running).values(silent=True))
        cancel_deliveries(
            connection, CANCELLED, deliveries.c.job_id.in_(its_jobs), deliveries.c.state.in_(UNSENT)
        )
    queue.settle(store)
    return f"The backfill {name} is cancelled. Its results so far can still be exported."


def _change(
    connection: Connection,
    backfill: Backfill,
    verb: str,
    actor: str,
    *states: BackfillState,
    **values: object,
) -> None:
    if not queue.change(connection, backfill.id, *states, **values):
        raise ActionError(f"The backfill {backfill.name} is {backfill.state}, so it cannot be {verb}.")
    detail = f"{backfill.name}{', which sends its results' * backfill.send}"
    audit.record(connection, f"backfill {verb}", actor, peer=backfill.peer, detail=detail)


def _discard_count(connection: Connection, name: str) -> bool:
    unstarted = select(backfills.c.id).where(
        backfills.c.name == name, backfills.c.state == BackfillState.COUNTED
    )
    if (backfill_id := connection.scalar(unstarted.with_for_update())) is None:
        return False
    connection.execute(delete(backfill_studies).where(backfill_studies.c.backfill_id == backfill_id))
    connection.execute(delete(backfills).where(backfills.c.id == backfill_id))
    return True


def _checked(plan: Plan, config: Config) -> Row:
    """Its row's values."""
    peer, modalities = plan.peer.strip().lower(), re.findall(r"[^,\s]+", plan.modalities.upper())
    if not re.fullmatch(r"\w[\w.-]{0,63}", plan.name, re.ASCII):
        raise ActionError("A backfill's name takes up to 64 letters, digits, dots, - and _.")
    if peer not in config.peers:
        raise ActionError(
            f"There is no peer called {peer!r}. The peers are: {', '.join(config.peers) or 'none'}."
        )
    if bool(plan.accession_numbers) == bool(plan.first_day or plan.last_day):
        raise ActionError("Give either the first and the last date, or a list of accession numbers.")
    if not modalities or set(modalities) - set(MODALITIES):
        raise ActionError(f"The modalities must be among {', '.join(MODALITIES)}.")
    if not plan.description.isprintable():
        raise ActionError("The description has a character that cannot be printed.")
    if plan.send and config.node.silent:
        raise ActionError("The node is in a silent trial, and sends nothing.")
    if plan.send and not config.routes(peer):
        raise ActionError(f"The results of {peer}'s images go to no peer; see peers.{peer}.results_to.")
    try:
        hours = str(Hours.parse(plan.hours)) if plan.hours else None
    except ValueError as error:
        raise ActionError(f"The hours: {error}.") from error
    first_day, last_day = (None, None) if plan.accession_numbers else map(str, _days(plan))
    return {
        "name": plan.name,
        "peer": peer,
        "first_day": first_day,
        "last_day": last_day,
        "modalities": list(dict.fromkeys(modalities)),
        "description": plan.description or None,
        "hours": hours,
        "send": plan.send,
    }


def _days(plan: Plan) -> tuple[date, date]:
    first, last = _day("first", plan.first_day), _day("last", plan.last_day)
    if first > last:
        raise ActionError(f"The first date, {first}, is after the last, {last}.")
    return first, last


def _day(which: str, text: str) -> date:
    with suppress(ValueError):
        if (day := date.fromisoformat(text.strip())).year >= 1900:
            return day
    raise ActionError(f"Give the {which} date as year, month and day, such as 2026-01-31.")


def _by_dates(archive: Archive, plan: Plan, days: tuple[date, date], modalities: list[str]) -> Iterator[Row]:
    """One query for each modality, since not every archive takes a list of them."""
    answers = [find_studies(archive, StudyQuery(days, modality=modality)) for modality in modalities]
    found = {study.uid: study for answer in answers for study in answer.studies}
    for study in sorted(found.values(), key=lambda study: (study.day or date.min, study.time)):
        if _is_described(study, plan.description):
            yield _row(study)
    if not all(answer.is_complete for answer in answers):
        yield _row(None, StudyState.FAILED, CAPPED)


def _by_accession_number(archive: Archive, plan: Plan) -> Iterator[Row]:
    seen: set[str] = set()
    for number in plan.accession_numbers:
        answer = find_studies(archive, StudyQuery(accession_number=number))
        for study in (study for study in answer.studies if study.uid not in seen):
            seen.add(study.uid)
            if _is_described(study, plan.description):
                yield _row(study)
            else:
                yield _row(study, StudyState.SKIPPED, "Its description does not match the backfill's.")
        if not answer.studies:
            zeros = " A spreadsheet may have removed its leading zeros." * bool(
                re.fullmatch(r"[1-9]\d*", number)
            )
            reason = f"The archive has no study with this accession number.{zeros}"
            row = _row(None, StudyState.FAILED, reason if answer.is_complete else CAPPED)
            yield row | {"accession_number": number}


def _is_described(study: Study, pattern: str) -> bool:
    """A pattern with no wildcard may be any part of the description."""
    return matches_pattern(study.description, pattern if set(pattern) & set("*?") else f"*{pattern}*")


def _row(study: Study | None, state: StudyState = StudyState.WAITING, reason: str | None = None) -> Row:
    texts = (
        (study.uid, str(study.day or ""), study.description, study.accession_number) if study else ("",) * 4
    )
    names = ("study_uid", "study_date", "study_description", "accession_number")
    storable = ("".join(filter(str.isprintable, text))[:256] or None for text in texts)
    return dict(zip(names, storable, strict=True)) | {"state": state, "reason": reason}
