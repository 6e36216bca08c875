"""A CT series that ends short of the urinary tract. The rest may still come, so its job waits."""

from __future__ import annotations

import re
from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, select

from kubnode.store.database import Store
from kubnode.store.tables import instances, job_instances, jobs, studies

WAITING = "The series does not cover the urinary tract yet. Waiting for more slices."
SPLIT = "The patient's details changed within the series, and this is only part of it. Send the study again."

# Not one whole kidney, which may be absent, nor the whole bladder, which a model may leave out. Where either
# lies beyond an end of the series, so does part of the other kidney or of a ureter.
_BEYOND_AN_END = re.compile(
    r"(part of the )?((upper|middle|lower) ureters|kidneys)|part of the (bladder|\w+ kidney)"
)
_NONE_OF_THE_TRACT = re.compile(
    "The series shows the chest|The series does not show the kidneys|Too few slices"
)


def is_partial(summary: dict[str, Any] | None) -> bool:
    """By a CT job's entry of findings.json."""
    summary = summary or {}
    return any(map(_BEYOND_AN_END.fullmatch, summary.get("not_assessed", ()))) or bool(
        _NONE_OF_THE_TRACT.match(summary.get("reason") or "")
    )


def is_partial_negative(summary: dict[str, Any] | None) -> bool:
    return is_partial(summary) and (summary or {}).get("outcome") == "no_stone_detected"


def is_split(store: Store, job_id: int) -> bool:
    with store.reading() as connection:
        return has_slices_elsewhere(connection, job_id)


def has_slices_elsewhere(connection: Connection, job_id: int) -> bool:
    """Its sender has sent other slices of its series under other patient details."""
    job = connection.execute(select(jobs.c.study_id, jobs.c.peer).where(jobs.c.id == job_id)).one()
    own = instances.alias("own")
    series = select(own.c.series_uid).join(job_instances).where(job_instances.c.job_id == job_id)
    digests = select(own.c.uid_digest).where(
        own.c.study_id == job.study_id, own.c.series_uid.in_(series.correlate(None))
    )
    others: list[ColumnElement[bool]] = [
        instances.c.series_uid.in_(series),
        instances.c.uid_digest.not_in(digests),
        instances.c.study_id == studies.c.id,
        studies.c.peer.is_not_distinct_from(job.peer),
        studies.c.key.is_not(None),
    ]
    return bool(connection.scalar(select(exists().where(*others))))
