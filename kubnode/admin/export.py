"""Results as CSV that a spreadsheet opens without running, or rewriting, anything that a sender wrote."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kubnode.admin.records import Job
from kubnode.admin.wording import local_time, stone_size
from kubnode.report.wording import is_possible, place_name

# Where lists are split at semicolons, a cell can also start in the middle of one of ours.
FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])""")
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
NUMBER_OR_DATE = re.compile(
    rf"[\d\s.,:/%$()-]+(e[-+]?\d+|[ap]m?)?|[\d\s/-]*{MONTH}[\d\s,/-]*\d|\d+[\s/-]*{MONTH}", re.I
)
KEPT_AS_IS = re.compile(r"[1-9][0-9]{0,10}|[0-9]+(\.[0-9]+){3,}|2\.25\.[0-9]+")  # a short number, or a UID

Row = dict[str, Any]


class Timestamp(str):
    """Text of the node's own that a spreadsheet is meant to read as a date."""


@dataclass(frozen=True)
class Sheet:
    columns: Sequence[str]
    rows: Callable[[Job], Iterable[Row]]

    def write(self, jobs: Iterable[Job]) -> Iterator[bytes]:
        return write_csv(self.columns, (row for job in jobs for row in self.rows(job)))


def write_csv(columns: Sequence[str], rows: Iterable[Row]) -> Iterator[bytes]:
    text = io.StringIO()
    text.write("\ufeff")  # Excel needs this mark to read UTF-8
    writer = csv.writer(text)
    writer.writerow(columns)
    for row in rows:
        writer.writerow([cell(row.get(column)) for column in columns])
        if text.tell() > 2**16:
            yield text.getvalue().encode()
            text.seek(text.truncate(0))
    yield text.getvalue().encode()


def cell(value: object) -> object:
    """An apostrophe keeps text as text: =1+1 is not run, and patient 00123 does not become patient 123."""
    if not isinstance(value, str) or isinstance(value, Timestamp):
        return value
    if NUMBER_OR_DATE.fullmatch(value) and not KEPT_AS_IS.fullmatch(value):
        return f"'{value}"
    return FORMULA.sub(r"\1'", value)


def _identifiers(job: Job) -> Row:
    named = ("peer", "modality", "accession_number", "patient_id", "patient_name", "study_uid", "replaced_by")
    dates = {
        "queued_at": Timestamp(local_time(job.created_at)),
        "study_date": Timestamp(job.study_date or ""),
    }
    return {"job": job.id} | dates | {name: getattr(job, name) for name in (*named, "study_description")}


def _result(job: Job) -> list[Row]:
    summary = (job.finished_at and job.summary) or {}
    stones, model = summary.get("stones", []), summary.get("model", {})
    sizes = [stone["long_axis_mm"] for stone in stones if stone["long_axis_mm"] is not None]
    # A classifier says that there is a stone, and not how many.
    is_counted = stones or summary.get("outcome") == "no_stone_detected"
    found = {
        "state": job.state,
        "outcome": job.finished_at and job.outcome,
        "reason": job.reason,
        "stones": len(stones) if is_counted else None,
        "possible_stones": sum(map(is_possible, stones)) if is_counted else None,
        **{f"{side}_volume_mm3": own["volume_mm3"] for side, own in (summary.get("by_side") or {}).items()},
        "report": job.report,
        "largest_mm": max(sizes, default=None),
        "findings": "; ".join(
            f"{place_name(stone)}, {stone_size(stone)}{', possible' * is_possible(stone)}" for stone in stones
        ),
        "not_assessed": ", ".join(summary.get("not_assessed", [])),
        "model": f"{model['name']} {model['version']}" if model else None,
        "threshold": model.get("threshold"),
        "review": job.review,
        "review_note": job.review_note,
        "purged_at": Timestamp(local_time(job.purged_at)),
    }
    return [summary | _identifiers(job) | found]


def _stones(job: Job) -> list[Row]:
    if job.state != "done":  # a resend has the same stones again
        return []
    return [
        (job.summary or {}) | stone | _identifiers(job) | {"stone": stone["number"]} for stone in job.stones
    ]


_IDENTIFIERS = "job queued_at peer modality accession_number patient_id patient_name study_uid series_uid"
_RESULT = (
    "state outcome reason stones largest_mm findings size_basis side_basis not_assessed model threshold "
    "review review_note replaced_by purged_at study_date study_description "
    "possible_stones right_volume_mm3 left_volume_mm3 report"
)
_STONE = (
    "stone side site level long_axis_mm short_axis_mm cut_by_edge volume_mm3 mean_hu max_hu score "
    "size_basis side_basis replaced_by study_date study_description "
    "certainty alternative subsite axial_mm craniocaudal_mm skin_to_stone_mm"
)
SHEETS = {
    "results": Sheet(f"{_IDENTIFIERS} {_RESULT}".split(), _result),
    "stones": Sheet(f"{_IDENTIFIERS} {_STONE}".split(), _stones),
}
