"""Jobs, counts and times as people read them. Light to import."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal

# Of a list of jobs. With a minus it is descending.
Order = Literal["-job", "job", "-study_date", "study_date", "description", "-description"]

KINDS = {
    "sc": "Secondary Capture",
    "seg": "Segmentation",
    "sr": "Structured Report",
    "gsps": "Presentation State",
    "ko": "Rejection note",
}


def counted(count: float, one: str, many: str | None = None) -> str:
    return f"{count:,.12g} {one if count == 1 else many or one + 's'}"


def local_time(at: float | None, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return "" if at is None else datetime.fromtimestamp(at).strftime(form)


def json_time(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{max(seconds, 0):.1f} s"


def result_name(name: str) -> str:
    kind, _, number = name.partition("-")
    return f"Key image {number}" if number else KINDS[kind]


def stone_place(stone: Mapping[str, Any]) -> str:
    """`stone` is as in findings.json."""
    side = None if stone["site"] == "bladder" else stone["side"]
    return " ".join(filter(None, [side, stone.get("level"), stone["site"]]))


def stone_size(stone: Mapping[str, Any]) -> str:
    if stone["long_axis_mm"] is None:
        return "not measured"
    return f"{'at least ' if stone.get('cut_by_edge') else ''}{stone['long_axis_mm']:.1f} mm"
