"""Findings and an Impression, as a radiologist would dictate them, from an entry of findings.json."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kubnode.report import wording
from kubnode.report.wording import Entry, StoneEntry, count_stones, is_possible, place_name

MAX_DESCRIBED = 4  # of one organ's stones, largest first; the tables list the rest


@dataclass(frozen=True)
class Report:
    findings: Sequence[str]
    impression: Sequence[str]
    closing: Sequence[str]  # the model, and what the result may be used for

    @property
    def text(self) -> str:
        findings = ["FINDINGS", *self.findings, ""] if self.findings else []
        return "\n".join([*findings, "IMPRESSION", *self.impression, "", " ".join(self.closing)])


def report_text(entry: Entry) -> str:
    return dictate(entry).text


def dictate(entry: Entry, images: int = 1) -> Report:
    """`images` is the number of films that the entry stands for."""
    stones, closing = entry["stones"], [wording.describe_model(entry["model"]), wording.RESEARCH_USE]
    impression = [*(conclusions(entry) or [wording.headline(entry, images)]), *wording.limits(entry)]
    if not wording.was_analysed(entry):
        return Report([], impression, closing)
    if not stones:
        return Report([wording.headline(entry, images)], impression, closing)
    notes = wording.describe_sides(entry) if wording.is_ct(entry) else [wording.size_note(entry)]
    return Report([*organ_findings(entry), *notes], impression, closing)


def conclusions(entry: Entry) -> list[str]:
    """The Impression's sentences on stones: one for each organ that has any, and the possible ones apart."""
    is_ct = wording.is_ct(entry)
    lines = [
        _conclusion(stones, is_ct)
        for possible in (False, True)
        for stones in _by_organ([one for one in entry["stones"] if is_possible(one) == possible]).values()
    ]
    return [f"{line[0].upper()}{line[1:]}." for line in lines]


def organ_findings(entry: Entry) -> list[str]:
    """The ureters, each kidney and the bladder, then the possible stones."""
    is_ct, organs = wording.is_ct(entry), _by_organ(entry["stones"])
    possible = [one for stones in organs.values() for one in stones if is_possible(one)]
    kidneys = ["kidneys"] if entry["side_basis"] == "unknown" else ["right kidney", "left kidney"]
    sections: dict[str, list[StoneEntry]] = {name: [] for name in ("ureters", *kidneys, "bladder")}
    for organ, stones in organs.items():
        plural = organ.endswith("ureter") or organ == "kidney"
        sections.setdefault(f"{stones[0]['site']}s" if plural else organ, []).extend(stones)
    lines = []
    for name, stones in sections.items():
        probable = [stone for stone in stones if not is_possible(stone)]
        said = (
            _list(probable, is_ct, name)
            if probable
            else _nothing_in(name, entry["not_assessed"], bool(stones))
        )
        lines.append(f"{name.capitalize()}: {said}.")
    return [*lines, f"Possible: {_list(possible, is_ct)}."] if possible else lines


def _by_organ(stones: Sequence[StoneEntry]) -> dict[str, list[StoneEntry]]:
    """In the report's order, and each organ's stones from the largest down."""

    def order(stone: StoneEntry) -> tuple[int, int, float]:
        site = ("ureter", "kidney", "bladder").index(stone["site"])
        return site, ("right", "left", None).index(stone["side"]), -(stone["long_axis_mm"] or 0)

    organs = defaultdict(list)
    for stone in sorted(stones, key=order):
        organs[_organ(stone)].append(stone)
    return dict(organs)


def _organ(stone: StoneEntry) -> str:
    return place_name({"side": stone["side"], "site": stone["site"]})


def _nothing_in(name: str, not_assessed: Sequence[str], has_possible: bool) -> str:
    side, _, organ = name.removesuffix("s").rpartition(" ")
    other_side = {"left": "right", "right": "left"}.get(side)
    gaps = [gap for gap in not_assessed if organ in gap and not (other_side and other_side in gap)]
    # Such as what metal obscures, which may be in any organ.
    gaps += [gap for gap in not_assessed if not any(each in gap for each in ("kidney", "ureter", "bladder"))]
    if has_possible:
        return "no probable stone"
    if {name, f"{organ}s"} & set(gaps):
        return "not assessed"
    return "no stone detected in the part assessed" if gaps else "no stone detected"


def _conclusion(stones: Sequence[StoneEntry], is_ct: bool) -> str:
    largest, size = stones[0], whole_size(stones[0])
    named = [_alternative(stone) for stone in stones]
    alternative = named[0] if len(set(named)) == 1 else ""
    if len(stones) == 1:
        return f"{'possible ' * is_possible(largest)}{_stone(largest)}{alternative}"
    up_to = f", the largest {size}" if size else ""
    where = f"{'in' if is_ct else 'projecting over'} the {_organ(largest)}"
    return f"{count_stones(stones)} {where}{up_to}{alternative.replace('; may', '; each may')}"


def _list(stones: Sequence[StoneEntry], is_ct: bool, under: str | None = None) -> str:
    """With the figures by which treatment is planned: for the largest, and for any in a ureter."""
    stones = sorted(stones, key=lambda stone: (stone["site"] != "ureter", -(stone["long_axis_mm"] or 0)))
    said = [
        _without_organ(_stone(stone), under)
        + (_figures(stone) if is_ct and (at == 0 or stone["site"] == "ureter") else "")
        + _alternative(stone).replace(";", ", which")
        for at, stone in enumerate(stones[:MAX_DESCRIBED])
    ]
    if rest := stones[MAX_DESCRIBED:]:
        size = whole_size(max(rest, key=lambda stone: stone["long_axis_mm"] or 0))
        said.append(f"{len(rest)} more{f', the largest {size}' if size else ''}")
    return "; ".join(said)


def _without_organ(words: str, organ: str | None) -> str:
    """For a line that begins with the organ's name."""
    if organ is None:
        return words
    return (
        words.removesuffix(f" of the {organ}")
        .removesuffix(f" in the {organ}")
        .replace(f"over the {organ}", "over it")
    )


def _stone(stone: StoneEntry) -> str:
    size, subsite = whole_size(stone), wording.subsite_name(stone)
    sized = f"stone of {size}" if wording.at_least(stone) and size else f"{size} stone".strip()
    if subsite.endswith(("pole", "region")):
        return f"{sized} in the {subsite} of the {_organ(stone)}"
    return f"{sized} {wording.describe_site(stone).replace('projects', 'projecting')}"


def _figures(stone: StoneEntry) -> str:
    figures = [
        f"{wording.at_least(stone)}{_whole_mm(stone[key])} {name}"
        for key, name in (("axial_mm", "axial"), ("craniocaudal_mm", "craniocaudal"))
        if stone.get(key)
    ]
    figures.append(f"mean {stone['mean_hu']} HU")
    if stone.get("skin_to_stone_mm"):
        figures.append(f"skin-to-stone distance {_whole_mm(stone['skin_to_stone_mm'])}")
    if stone.get("image"):
        figures.append(f"image {stone['image']}")
    return f" ({', '.join(figures)})"


def _alternative(stone: StoneEntry) -> str:
    words = wording.describe_alternative(stone)
    return words and f"; {words}"


def whole_size(stone: StoneEntry) -> str:
    mm = stone["long_axis_mm"]
    return "" if mm is None else f"{wording.at_least(stone)}{_whole_mm(mm)}"


def _whole_mm(mm: float) -> str:
    return f"{max(int(mm + 0.5), 1)} mm"
