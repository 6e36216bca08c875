"""One report for the films of one study, from their entries of findings.json."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from kubnode.report import wording
from kubnode.report.dictation import dictate, report_text
from kubnode.report.wording import Entry, StoneEntry

SAME_PLACE_MM = 30.0  # on the atlas; a kidney moves about this far with a breath
SAME_SIZE_MM, SAME_SIZE_RATIO = 2.0, 1.5  # two lengths that are within either may be one stone's

_SIDES = ("right", "left")


def study_report_text(entries: Sequence[Entry]) -> str:
    """A stone that is on several films counts once, and "not assessed" means on none of them."""
    films = [entry for entry in entries if wording.was_analysed(entry)]
    if len(entries) == 1 or not films:
        return report_text(entries[0])
    stones: list[StoneEntry] = []
    for film in films:
        stones = _merge(stones, film["stones"])
    marked = [film for film in films if film["stones"]] or films
    not_assessed, in_parts = _coverage([film["not_assessed"] for film in films])
    study = {
        **marked[0],
        "stones": stones,
        "not_assessed": not_assessed + in_parts,
        "side_basis": max((film["side_basis"] for film in marked), key=["tag", "assumed", "unknown"].index),
    }
    # An organ that each film shows in part is neither called clear nor listed as not assessed.
    findings = list(dictate(study, len(films)).findings)
    report = dictate(study | {"not_assessed": not_assessed}, len(films))
    notes = dict.fromkeys(wording.size_note(film) for film in marked)
    if len(notes) > 1:
        findings[-1] = f"The images differ in what their sizes rest on. {' '.join(notes)}"
    impression = list(report.impression)
    if in_parts:
        organs = " or the ".join(name.removeprefix("part of the ") for name in in_parts)
        impression.append(f"No single image shows the whole of the {organs}.")
    if left_out := len(entries) - len(films):
        impression.append(f"Not analysed: {left_out} of the study's {len(entries)} images.")
    models = dict.fromkeys(wording.describe_model(film["model"]) for film in films)
    return replace(
        report, findings=findings, impression=impression, closing=[*models, wording.RESEARCH_USE]
    ).text


def _merge(known: Sequence[StoneEntry], further: Sequence[StoneEntry]) -> list[StoneEntry]:
    """One to one, the nearest first, so that two stones on one film stay two."""
    pairs = sorted(
        (_apart_mm(one, other), at, to)
        for (at, one), (to, other) in product(enumerate(known), enumerate(further))
    )
    matched: dict[int, int] = {}
    for apart_mm, at, to in pairs:
        if apart_mm <= SAME_PLACE_MM and at not in matched and to not in matched.values():
            matched[at] = to
    kept = [_better(one, further[matched[at]]) if at in matched else one for at, one in enumerate(known)]
    return kept + [other for to, other in enumerate(further) if to not in matched.values()]


def _apart_mm(one: StoneEntry, other: StoneEntry) -> float:
    """Infinite for two that cannot be the same stone."""
    if {one["side"], other["side"]} == set(_SIDES):
        return math.inf
    sizes = [stone["long_axis_mm"] for stone in (one, other)]
    if (
        all(sizes)
        and not wording.at_least(one, other)
        and max(sizes) > max(min(sizes) + SAME_SIZE_MM, min(sizes) * SAME_SIZE_RATIO)
    ):
        return math.inf
    if one.get("atlas_mm") and other.get("atlas_mm"):
        # The sides agree, or a film that gives none may be mirrored.
        (x, y), (other_x, other_y) = one["atlas_mm"], other["atlas_mm"]
        return math.hypot(abs(x) - abs(other_x), y - other_y)
    # An entry from an older release has only the name of the place.
    return SAME_PLACE_MM if wording.site_name(one) == wording.site_name(other) else math.inf


def _better(one: StoneEntry, other: StoneEntry) -> StoneEntry:
    """The view that measures it best. It is probable if it is so on either film."""
    best = max(
        one,
        other,
        key=lambda stone: (bool(stone["long_axis_mm"]), not stone.get("cut_by_edge"), stone["score"]),
    )
    possible = wording.is_possible(one) and wording.is_possible(other)
    return {**best, "side": one["side"] or other["side"], "certainty": "possible" if possible else "probable"}


def _coverage(films: Sequence[Sequence[str]]) -> tuple[list[str], list[str]]:
    """What no film assessed; and the organs of which several show a part, which may add up to the whole."""
    missing: dict[str, list[str]] = {"not_assessed": [], "in_parts": []}
    for organ in ("kidney", "ureter", "bladder"):
        halves = [organ] if organ == "bladder" else [f"{side} {organ}" for side in _SIDES]
        states = {}
        for half in halves:
            whole = {half, f"{organ}s"}
            parts = sum(any(f"part of the {name}" in gaps for name in whole) for gaps in films)
            if parts + sum(bool(whole & set(gaps)) for gaps in films) == len(films):
                states[half] = min(parts, 2)
        if len(states) == 2 and len(set(states.values())) == 1:
            states = {f"{organ}s": states[halves[0]]}
        for name, parts in states.items():
            missing["in_parts" if parts > 1 else "not_assessed"].append(
                f"part of the {name}" if parts else name
            )
    others = [
        gap
        for gap in films[0]
        if all(gap in gaps for gaps in films)
        and not gap.endswith(("kidney", "kidneys", "ureter", "ureters", "bladder"))
    ]
    return missing["not_assessed"] + others, missing["in_parts"]
