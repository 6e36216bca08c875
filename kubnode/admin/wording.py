"""Jobs, counts and times as people read them. Light to import."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from kubnode.report.wording import at_least, describe_alternative, describe_volume

# Of a list of jobs. With a minus it is descending.
Order = Literal["-job", "job", "-study_date", "study_date", "description", "-description"]

KINDS = {
    "sc": "Secondary Capture",
    "seg": "Segmentation",
    "sr": "Structured Report",
    "gsps": "Presentation State",
    "oru": "HL7 message",
    "ko": "Rejection note",
}
HL7_WITHDRAWAL = "HL7 withdrawal"  # it is queued as a rejection note is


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


def stone_details(stone: Mapping[str, Any]) -> list[str]:
    """Its other measurements, and what else it may be. Older releases stored fewer."""
    names = {"axial_mm": "axial", "craniocaudal_mm": "craniocaudal", "skin_to_stone_mm": "skin to stone"}
    figures = [
        f"{name} {'' if key == 'skin_to_stone_mm' else at_least(stone)}{stone[key]:.1f} mm"
        for key, name in names.items()
        if stone.get(key) is not None
    ]
    if stone.get("volume_mm3"):
        figures[:0] = (
            describe_volume(stone),
            f"mean {stone['mean_hu']:.0f} HU",
            f"up to {stone['max_hu']:.0f} HU",
        )
    return [*figures, *filter(None, [describe_alternative(stone)])]


def stone_size(stone: Mapping[str, Any]) -> str:
    """`stone` is as in findings.json."""
    if stone["long_axis_mm"] is None:
        return "not measured"
    return f"{at_least(stone)}{stone['long_axis_mm']:.1f} mm"
