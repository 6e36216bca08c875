"""The phrases that every result, the console and the exports share.

They are made from entries of findings.json, which may come from an older release, and need no pixel library.
"""

from collections.abc import Mapping, Sequence
from typing import Any

Entry = Mapping[str, Any]
StoneEntry = Mapping[str, Any]

RESEARCH_USE = "Research use. Not for diagnosis."
NOT_ANALYSED = "Not analysed"
NO_OBSTRUCTION = "Obstruction is not assessed."
NO_OUTLINE = "This model does not outline, count or measure stones."
ONLY_POSSIBLE = "Indeterminate: a stone is neither confirmed nor excluded."

_SIZE_BASES = {
    "calibrated": "Sizes are calibrated.",
    "magnification_corrected": "Sizes are corrected for magnification, by the header's estimate.",
    "detector": "Sizes are at the detector, not corrected for magnification.",
    None: "No sizes: the image has no usable pixel spacing.",
}
SIDE_CAUTIONS = {
    "assumed": "Side assumed: check the marker.",
    "unknown": "No side is given: the image may be mirrored.",
}


def is_ct(entry: Entry) -> bool:
    return "slices" in entry


def was_analysed(entry: Entry) -> bool:
    return entry["outcome"] in ("stones", "no_stone_detected")


def is_possible(stone: StoneEntry) -> bool:
    return stone.get("certainty") == "possible"


def count_stones(stones: Sequence[StoneEntry]) -> str:
    """Such as "2 stones", "1 stone, 1 possible" or "1 possible stone"."""
    possible = sum(map(is_possible, stones))
    probable = len(stones) - possible
    if possible and not probable:
        return f"{possible} possible stone{'s' * (possible != 1)}"
    return f"{probable} stone{'s' * (probable != 1)}{f', {possible} possible' if possible else ''}"


def headline(entry: Entry, images: int = 1) -> str:
    if not was_analysed(entry):
        return f"{NOT_ANALYSED}."
    where = (
        "in this series" if is_ct(entry) else "on this image" if images == 1 else f"on these {images} images"
    )
    if stones := entry["stones"]:
        count = count_stones(stones)
        verb = "," if "," in count else "" if is_possible(stones[0]) else " detected"
        return f"{count}{verb} {where}."
    return f"{'Stone present' if entry['outcome'] == 'stones' else 'No stone detected'} {where}."


def limits(entry: Entry) -> list[str]:
    """What a reader must know before acting on the outcome."""
    if not was_analysed(entry):
        return [*filter(None, [entry.get("reason")]), "This is not a negative result."]
    lines = []
    if not entry["stones"]:
        lines.append(NO_OUTLINE if entry["outcome"] == "stones" else "This does not exclude a stone.")
    elif all(map(is_possible, entry["stones"])):
        lines.append(ONLY_POSSIBLE)
    if entry["not_assessed"]:
        lines.append(f"Not assessed: {', '.join(entry['not_assessed'])}.")
    if entry["side_basis"] in SIDE_CAUTIONS:
        lines.append(SIDE_CAUTIONS[entry["side_basis"]])
    if is_ct(entry):
        lines.append(NO_OBSTRUCTION)
    if entry.get("contrast_claimed"):
        lines.append("The header names contrast, but the model saw none. Check the phase.")
    return lines


def size_note(entry: Entry) -> str:
    """What a film's sizes rest on."""
    return entry.get("size_objection") or _SIZE_BASES[entry["size_basis"]]


def describe_model(model: Mapping[str, Any]) -> str:
    return f"Model: {model['name']} {model['version']}, threshold {model['threshold']:g}."


def subsite_name(stone: StoneEntry) -> str:
    return str(stone.get("subsite") or "").replace("_", " ")


def site_name(stone: StoneEntry) -> str:
    """Without the side: "kidney", "lower ureter", "kidney, lower pole", "ureterovesical junction"."""
    subsite = subsite_name(stone)
    if stone["site"] == "ureter":
        return subsite or " ".join(filter(None, [stone.get("level"), "ureter"]))
    return subsite if subsite == "renal pelvis" else ", ".join(filter(None, [stone["site"], subsite]))


def place_name(stone: StoneEntry) -> str:
    """With the side, where there is one: "left kidney", "bladder"."""
    sided = stone["side"] and stone["site"] != "bladder"
    return f"{stone['side']} {site_name(stone)}" if sided else site_name(stone)


def describe_site(stone: StoneEntry) -> str:
    """A film has no depth, so a stone only "projects over the left lower ureter"."""
    at_junction = subsite_name(stone).endswith("junction")
    preposition = "at" if at_junction else "in" if "volume_mm3" in stone else "projects over"
    return f"{preposition} the {place_name(stone)}"


def describe_alternative(stone: StoneEntry) -> str:
    """Such as "may instead be a phlebolith"; or nothing."""
    name = stone.get("alternative")
    if not name:
        return ""
    uncounted = name.startswith(("a ", "an ")) or name.endswith(("plaque", "content", "contents", "bone"))
    return f"may instead be {'' if uncounted else 'an ' if name[0] in 'aeiou' else 'a '}{name}"


def at_least(*stones: StoneEntry) -> str:
    return "at least " if any(stone.get("cut_by_edge") for stone in stones) else ""


def describe_volume(*stones: StoneEntry) -> str:
    mm3 = sum(stone["volume_mm3"] for stone in stones)
    return f"{at_least(*stones)}{mm3:.{1 if mm3 < 10 else 0}f} mm3"


def by_side(stones: Sequence[StoneEntry]) -> dict[str, list[StoneEntry]]:
    """The stones of each kidney and its ureter."""
    return {
        side: [stone for stone in stones if stone["side"] == side and stone["site"] != "bladder"]
        for side in ("right", "left")
    }


def describe_sides(entry: Entry) -> list[str]:
    """A CT's number and volume for each side that has a probable stone, with the possible ones left out."""
    sides = by_side([stone for stone in entry["stones"] if not is_possible(stone)]) if is_ct(entry) else {}
    said = [
        f"{side.capitalize()} side: {count_stones(own)}, {describe_volume(*own)}."
        for side, own in sides.items()
        if own
    ]
    return [" ".join(said)] if said else []
