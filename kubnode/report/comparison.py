"""The content of comparison.json, and the changes in words."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydicom import Dataset

from kubnode.compare.changes import Change, ComparedStone, Comparison, PlacedMark
from kubnode.compare.places import AlignedStudy
from kubnode.dicom import tags
from kubnode.dicom.read.dates import study_date
from kubnode.findings import Site
from kubnode.report import text, wording
from kubnode.report.dictation import Report, whole_size
from kubnode.report.wording import Entry, StoneEntry

NOT_SEEN = "A stone that is not seen may be hidden or missed."
NOT_VISIBLE = "A stone that is not detected on the film may be radiolucent, hidden or no longer there."

_COUNTED = ("moved", "new", "larger", "smaller", "not_seen", "not_assessed", "unchanged")  # as they are told


def summarise_comparison(
    comparison: Comparison, earlier: tuple[Dataset, Sequence[str]], later: tuple[Dataset, Sequence[str]]
) -> dict[str, Any]:
    """`earlier` and `later` are each study's header and source UIDs. It holds no name and no patient ID."""
    ct_then_film = comparison.earlier.is_ct and not comparison.later.is_ct
    limits = comparison.later.analysis.model.comparison
    entry: dict[str, Any] = {
        "earlier": _study_entry(comparison.earlier, *earlier),
        "later": _study_entry(comparison.later, *later),
        "repeatability": {"mm": limits.repeatability_mm, "share": limits.repeatability_share},
        "stones": [_stone_entry(stone, ct_then_film) for stone in comparison.stones],
    }
    for stone in entry["stones"]:
        stone["statement"] = _describe_change(stone, entry)
    return entry | {"headline": _headline(entry), "report": dictate_comparison(entry).text}


def dictate_comparison(entry: Entry) -> Report:
    stones = _in_told_order(entry["stones"])
    findings = [f"({stone['number']}) {stone['statement']}" for stone in entry["stones"]]
    # A ureteric stone that is still there, and a CT's stone that the film shows, are answers too.
    changed = [
        stone["statement"]
        for stone in stones
        if stone["change"] != Change.UNCHANGED or stone["site"] == Site.URETER or _is_ct_then_film(entry)
    ]
    return Report(
        [f"Compared with the {study_name(entry['earlier'])}.", *findings, *notes(entry)],
        [_headline(entry), *changed, *limits(entry)],
        [*models(entry), wording.RESEARCH_USE],
    )


def series_description(entry: Entry) -> str:
    return f"AI research: compared with {study_name(entry['earlier'])}"


def study_name(study: Entry) -> str:
    kind = "CT" if study["modality"] == "CT" else "KUB"
    return f"{kind} of {study['study_date'] or 'unknown date'}"


def limits(entry: Entry) -> list[str]:
    """What a reader must know before acting on the changes."""
    changes, lines = {stone["change"] for stone in entry["stones"]}, []
    if Change.NOT_SEEN in changes:
        lines.append(NOT_VISIBLE if _is_ct_then_film(entry) else NOT_SEEN)
    if not changes:
        lines.append("This does not exclude a stone.")
    for name in ("earlier", "later"):
        if gaps := entry[name]["not_assessed"]:
            lines.append(f"Not assessed on the {name} study: {', '.join(gaps)}.")
    if "assumed" in (entry["earlier"]["side_basis"], entry["later"]["side_basis"]):
        lines.append("Side assumed: check the markers.")
    return [*lines, wording.NO_OBSTRUCTION] if entry["later"]["modality"] == "CT" else lines


def notes(entry: Entry) -> list[str]:
    """What the sizes rest on."""
    earlier, later, least = entry["earlier"], entry["later"], entry["repeatability"]
    if not entry["stones"]:
        return []
    if _is_ct_then_film(entry):
        return ["Sizes on a CT and on a film are not compared."]
    if not (earlier["size_basis"] and later["size_basis"]):
        return ["Sizes are not compared: an image has no usable pixel spacing."]
    if earlier["size_basis"] != later["size_basis"]:
        return ["Sizes are not compared: the two images differ in their correction for magnification."]
    counts = f"A change of size counts only beyond {least['mm']:g} mm and {least['share']:.0%}."
    return [counts] if later["modality"] == "CT" else [f"{wording.size_note(later)} {counts}"]


def models(entry: Entry) -> list[str]:
    return list(dict.fromkeys(wording.describe_model(entry[name]["model"]) for name in ("earlier", "later")))


def _study_entry(study: AlignedStudy, header: Dataset, uids: Sequence[str]) -> dict[str, Any]:
    own, day = text.as_entry(study.analysis), study_date(header)
    return {
        "modality": "CT" if study.is_ct else tags.term(header, "Modality") or None,
        "study_date": day and day.isoformat(),
        "study_uid": tags.text(header, "StudyInstanceUID"),
        "source_uids": list(uids),
        **{key: own[key] for key in ("not_assessed", "size_basis", "side_basis", "model")},
    }


def _stone_entry(stone: ComparedStone, ct_then_film: bool) -> dict[str, Any]:
    latest, visible = text.stone_entry(stone.latest.stone), None
    if ct_then_film and stone.earlier and stone.change is not Change.NOT_ASSESSED:
        visible = None if stone.later and stone.later.faint else stone.later is not None
    return {
        "number": stone.number,
        **{key: latest[key] for key in ("side", "site", "level")},
        "earlier": _own_number(stone.earlier),
        "later": _own_number(stone.later),
        "change": stone.change.value,
        "certainty": "possible" if stone.possible else "probable",
        "covered_by_both": stone.covered,
        "sizes_compared": stone.sizes_compared,
        "visible_on_film": visible,
        "earlier_mark": _mark_entry(stone.earlier),
        "later_mark": _mark_entry(stone.later),
    }


def _own_number(mark: PlacedMark | None) -> int | None:
    return mark.stone.number if mark and not mark.faint else None


def _mark_entry(mark: PlacedMark | None) -> dict[str, Any] | None:
    if mark is None:
        return None
    values = {
        key: value for key, value in text.stone_entry(mark.stone).items() if key not in ("number", "image")
    }
    return values | {"below_threshold": mark.faint}


def _is_ct_then_film(entry: Entry) -> bool:
    return bool(entry["earlier"]["modality"] == "CT" != entry["later"]["modality"])


def _in_told_order(stones: Sequence[StoneEntry]) -> list[StoneEntry]:
    return sorted(
        stones,
        key=lambda one: (wording.is_possible(one), one["site"] != Site.URETER, _COUNTED.index(one["change"])),
    )


def _headline(entry: Entry) -> str:
    stones = entry["stones"]
    if not stones:
        return "No stone detected on either study."
    probable = [stone for stone in stones if not wording.is_possible(stone)]
    possible = [stone for stone in stones if wording.is_possible(stone)]
    if _is_ct_then_film(entry):
        for name, group in (("stone", probable), ("possible stone", possible)):
            if on_ct := [stone for stone in group if stone["earlier"]]:
                return _count_on_film(on_ct, name)
    said = [
        f"{name}: {_count(group)}."
        for name, group in (("Stones", probable), ("Possible stones", possible))
        if group
    ]
    return " ".join(said)


def _count_on_film(stones: Sequence[StoneEntry], name: str) -> str:
    covered = [stone for stone in stones if stone["covered_by_both"]]
    if not covered:
        return f"The film covers none of the CT's {name}s."
    seen, count = sum(stone["visible_on_film"] is True for stone in covered), len(covered)
    more = f" It does not cover {len(stones) - count} more." if count < len(stones) else ""
    return f"{seen} of the CT's {count} {name}{'s' * (count != 1)} detected on the film.{more}"


def _count(stones: Sequence[StoneEntry]) -> str:
    counts = Counter(
        "in the same place (size not compared)"
        if stone["change"] == Change.UNCHANGED and not stone["sizes_compared"]
        else stone["change"].replace("_", " ")
        for stone in sorted(stones, key=lambda stone: _COUNTED.index(stone["change"]))
    )
    return ", ".join(f"{count} {words}" for words, count in counts.items())


def _describe_change(stone: StoneEntry, entry: Entry) -> str:
    was, now, change = stone["earlier_mark"], stone["later_mark"], stone["change"]
    ct_then_film = _is_ct_then_film(entry)
    shown = now if stone["later"] and not (ct_then_film and stone["earlier"]) else was
    name = " ".join(filter(None, ["possible" * wording.is_possible(stone), whole_size(shown), "stone"]))
    subject, (only, other) = f"{name} {_where(shown)}", ("later", "earlier") if now else ("earlier", "later")
    if not stone["covered_by_both"]:
        said = f"{subject}: not compared, as the {other} study does not cover this place"
    elif change == Change.NOT_ASSESSED:
        said = f"{subject}: only on the {only} study, and too weak a mark to show a change"
    elif change == Change.NEW and (start := _out_of_view_above(now, entry)):
        said = f"{subject}: new here; it may have come from the {start}, which the later study does not cover"
    elif ct_then_film:
        said = f"{'on the CT, ' * (shown is was)}{subject}: {_on_film(stone)}"
    elif change == Change.NEW:
        said = f"new {subject}"
    elif change == Change.NOT_SEEN:
        said = f"not seen: the earlier {subject}"
    elif not (was and now):
        said = f"{subject}: the {other} film has a similar opacity here, but no mark"
    else:
        said = f"{subject}: {_on_both(stone)}"
    return f"{said[0].upper()}{said[1:]}."


def _on_both(stone: StoneEntry) -> str:
    was, now, change = stone["earlier_mark"], stone["later_mark"], stone["change"]
    differs = stone["sizes_compared"] and whole_size(was) != whole_size(now)
    previously = f", previously {whole_size(was)}" if differs else ""
    if change == Change.MOVED:
        start = wording.place_name(was)
        return (
            f"moved {'further down' if start == wording.place_name(now) else f'from the {start}'}{previously}"
        )
    if change != Change.UNCHANGED:
        return f"{change}{previously}"
    if was["below_threshold"] or now["below_threshold"]:
        return f"in the same place, but faint on the {'earlier' if stone['later'] else 'later'} study"
    if not stone["sizes_compared"]:
        return "in the same place; size not compared"
    return f"no measurable change{previously}" if differs else "unchanged"


def _out_of_view_above(mark: StoneEntry, entry: Entry) -> str | None:
    """The place of an earlier stone that may have moved to this mark, but that the later study leaves out."""
    starts = (
        wording.place_name(one)
        for one in entry["stones"]
        if one["earlier"] and not one["covered_by_both"] and _step(one) < _step(mark)
        if mark["site"] == Site.BLADDER or one["side"] == mark["side"]
    )
    return next(starts, None)


def _step(stone: StoneEntry) -> int:
    """How far down the urinary tract it lies."""
    return ("kidney", "upper", "middle", "lower", "bladder").index(stone["level"] or stone["site"])


def _on_film(stone: StoneEntry) -> str:
    was, now = stone["earlier_mark"], stone["later_mark"]
    if not stone["earlier"]:
        return "faint on the CT" if was else "not detected on the CT"
    if not stone["later"]:
        return "only a faint mark on the film" if now else "not detected on the film"
    return f"visible on the film{f', now {_where(now)}' * (stone['change'] == Change.MOVED)}"


def _where(mark: StoneEntry) -> str:
    return wording.describe_site(mark).replace("projects ", "")
