"""Pairs a film with the patient's nearest CT, and lets the CT check the film's marks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, RowMapping, Select, func, select, update

from kubnode.config.tables import MAX_CT_DAYS
from kubnode.patient import Patient
from kubnode.store.tables import cases, jobs, reviews

MAX_NEIGHBOURS = 50  # under one patient ID; a test patient may have thousands

Row = Mapping[Any, Any]

_PATIENT = jobs.c["patient_id", "issuer", "patient_name", "birth_date"]
_CURRENT = (
    select(*cases.c["job_id", "patient", "day", "findings", "outcome"], *_PATIENT)
    .join(jobs, jobs.c.id == cases.c.job_id)
    .where(~cases.c.is_replaced)
)


class Conflicts(NamedTuple):
    false_marks: list[int]  # the film's, on a side where the CT has no stone
    missed: list[int]  # the CT's stones, on a side where the film has no mark
    is_clear: bool  # the CT shows the whole urinary tract, and no stone


def conflicts(film: Row, ct: Row, ct_reviews: Sequence[Row]) -> Conflicts:
    """Where readers have reviewed the CT, their verdicts count in place of the model's certainty."""
    marks, stones, sure = film["findings"]["marks"], [], []
    for stone in ct["findings"]["marks"]:
        verdicts = {review["verdicts"].get(str(stone["number"]), "cannot_tell") for review in ct_reviews}
        if not verdicts or verdicts & {"stone", "cannot_tell"}:
            stones.append(stone)
        if verdicts == {"stone"} or (not verdicts and stone["certainty"] != "possible"):
            sure.append(stone)
    # Else the CT may hold a stone whose side is not known.
    rules_out = not (
        ct["findings"]["not_assessed"]
        or (ct["outcome"] == "stones" and not ct["findings"]["marks"])
        or any(review["missed"] or review["conclusion"] == "cannot_tell" for review in ct_reviews)
    )
    unseen = " ".join(film["findings"]["not_assessed"])
    in_view = [stone for stone in sure if stone["site"] not in unseen]
    return Conflicts(
        [
            mark["number"]
            for mark in marks
            if rules_out and not any(_may_match(mark, each) for each in stones)
        ],
        [stone["number"] for stone in in_view if not any(_may_match(mark, stone) for mark in marks)],
        rules_out and not stones,
    )


def pair(connection: Connection, case: Row) -> None:
    """For a new case."""
    if case["patient"] is None or case["day"] is None:
        return
    if case["modality"] == "CT":
        _pair_films(connection, _near(case, "KUB"))
    else:
        _pair_films(connection, _CURRENT.where(cases.c.job_id == case["job_id"]))


def pair_again(connection: Connection, ct_job_ids: Sequence[int]) -> None:
    """Their films, once these CTs are reviewed, replaced or purged."""
    theirs = cases.c.ct_job_id.in_(ct_job_ids)
    if films := connection.scalars(select(cases.c.job_id).where(theirs)).all():
        connection.execute(update(cases).where(theirs).values(ct_job_id=None, ct_days=None, ct_conflicts=0))
        _pair_films(connection, _CURRENT.where(cases.c.job_id.in_(films), (cases.c.day + 0).is_not(None)))


def _pair_films(connection: Connection, films: Select[*tuple[Any, ...]]) -> None:
    for film in connection.execute(films).mappings().all():
        scans = connection.execute(_near(film, "CT")).mappings().all()
        same = _patient_of(film).among(map(_patient_of, scans))
        if not (scans := [ct for ct in scans if _patient_of(ct) in same]):
            continue
        # Of one day's acquisitions, a clear one must not hide one with a stone.
        ct = min(
            scans,
            key=lambda ct: (
                abs(ct["day"] - film["day"]),
                ct["outcome"] != "stones",
                len(ct["findings"]["not_assessed"]),
            ),
        )
        theirs = connection.execute(select(reviews).where(reviews.c.job_id == ct["job_id"])).mappings().all()
        found = conflicts(film, ct, theirs)
        values = {
            "ct_job_id": ct["job_id"],
            "ct_days": abs(ct["day"] - film["day"]),
            "ct_conflicts": len(found.false_marks) + len(found.missed),
        }
        connection.execute(update(cases).where(cases.c.job_id == film["job_id"]).values(values))


def _near(case: Row, modality: str) -> Select[*tuple[Any, ...]]:
    days: ColumnElement[int] = func.abs(cases.c.day - case["day"])
    theirs = _CURRENT.where(cases.c.patient == case["patient"], cases.c.modality == modality)
    near = theirs.where(cases.c.day.between(case["day"] - MAX_CT_DAYS, case["day"] + MAX_CT_DAYS))
    return near.order_by(days, cases.c.job_id.desc()).limit(MAX_NEIGHBOURS)


def _patient_of(row: RowMapping) -> Patient:
    return Patient(*(row[column.name] or "" for column in _PATIENT))


def _may_match(mark: Row, stone: Row) -> bool:
    """Only by side: a stone may move down the ureter, or into the bladder, between the two studies."""
    is_midline = any(each["side"] is None or each["site"] == "bladder" for each in (mark, stone))
    return bool(is_midline or mark["side"] == stone["side"])
