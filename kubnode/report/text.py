"""Every claim that a result makes, worded once for the picture, the report and the other objects."""

from collections.abc import Sequence
from dataclasses import replace

from kubnode.findings import (
    Analysis,
    CtStone,
    EarlierResult,
    Extent,
    KeySlice,
    Outcome,
    SideBasis,
    Site,
    SizeBasis,
    Stone,
    was_analysed,
)

RESEARCH_USE = "Research use. Not for diagnosis."
NOT_ANALYSED = "Not analysed"
NO_OBSTRUCTION = "Obstruction is not assessed."
NO_OUTLINE = "This model does not outline, count or measure stones."
THE_SCORE = "The score is the model's score, not the chance of a stone."
SHARED_SEGMENT = "These stones share a segment to keep the file small. The report lists each one."

_SIZE_BASES = {
    SizeBasis.CALIBRATED: "Sizes are calibrated.",
    SizeBasis.MAGNIFICATION_CORRECTED: "Sizes are corrected for magnification, by the header's estimate.",
    SizeBasis.DETECTOR: "Sizes are at the detector, not corrected for magnification.",
    None: "No sizes: the image has no usable pixel spacing.",
}
_SIDE_BASES = {
    SideBasis.ASSUMED: "Side assumed: check the marker.",
    SideBasis.UNKNOWN: "No side is given: the image may be mirrored.",
}


def series_description(analysis: Analysis) -> str:
    """The outcome, as it shows in a viewer's list of series."""
    # The limit comes first, since a narrow list cuts off the end.
    negative = f"{'part of tract only, ' if analysis.not_assessed else ''}no stone detected"
    outcome = {Outcome.STONES: _count(analysis), Outcome.NO_STONE_DETECTED: negative}
    revised = " (revised)" if analysis.replaces else ""
    return f"AI research: {outcome.get(analysis.outcome, NOT_ANALYSED.lower())}{revised}"


def statements(analysis: Analysis) -> list[str]:
    """All that a result must say besides its list of stones, the outcome first."""
    said = [headline(analysis), *burden(analysis), *limits(analysis), *notes(analysis)]
    return [*said, describe_model(analysis), RESEARCH_USE]


def headline(analysis: Analysis) -> str:
    if not was_analysed(analysis):
        return f"{NOT_ANALYSED}."
    where = "in this series" if analysis.is_ct else "on this image"
    if analysis.stones:
        return f"{_count(analysis)} detected {where}."
    return f"{'Stone present' if analysis.outcome is Outcome.STONES else 'No stone detected'} {where}."


def limits(analysis: Analysis) -> list[str]:
    """What a reader must know before acting on the outcome."""
    replaced = [describe_replaced(analysis.replaces)] if analysis.replaces else []
    if not was_analysed(analysis):
        return [*filter(None, [analysis.reason]), "This is not a negative result.", *replaced]
    lines = []
    if not analysis.stones:
        lines.append(NO_OUTLINE if analysis.outcome is Outcome.STONES else "This does not exclude a stone.")
    if analysis.not_assessed:
        lines.append(f"Not assessed: {', '.join(analysis.not_assessed)}.")
    if analysis.side_basis in _SIDE_BASES:
        lines.append(_SIDE_BASES[analysis.side_basis])
    if analysis.is_ct:
        lines.append(NO_OBSTRUCTION)
    if analysis.extent and analysis.extent.contrast_claimed:
        lines.append("The header names contrast, but the model saw none. Check the phase.")
    return lines + replaced


def notes(analysis: Analysis) -> list[str]:
    """What the result and its figures rest on."""
    lines = [describe_extent(analysis.extent)] if analysis.extent else []
    if analysis.film_stones:
        lines.append(analysis.size_objection or _SIZE_BASES[analysis.size_basis])
    return [*lines, THE_SCORE] if analysis.outcome is Outcome.STONES else lines


def burden(analysis: Analysis) -> list[str]:
    if not analysis.ct_stones:
        return []
    at_least = _at_least(*analysis.stones)
    return [f"Total stone volume: {at_least}{_cubic(analysis.burden_mm3)}."]


def describe_extent(extent: Extent) -> str:
    series = "" if extent.series_number is None else f" of series {extent.series_number}"
    words = f"Source: {extent.slices} {'slice' if extent.slices == 1 else 'slices'}{series}"
    if extent.thickness_mm is None or extent.length_mm is None:
        return f"{words}."
    return f"{words}, {extent.thickness_mm:.3g} mm thick, over {extent.length_mm:.0f} mm."


def describe_replaced(results: Sequence[EarlierResult]) -> str:
    """By local time, as their series show it."""
    times = [f"{made.astimezone():%Y-%m-%d %H:%M}" for made in sorted(result.made for result in results)]
    return f"Replaces the {'result' if len(times) == 1 else 'results'} of {', '.join(dict.fromkeys(times))}."


def describe_model(analysis: Analysis) -> str:
    model = analysis.model
    return f"Model: {model.name} {model.version}, threshold {model.threshold:g}."


def site_name(stone: Stone) -> str:
    """Without the side: "kidney", "lower ureter"."""
    return f"{stone.level} {stone.site}" if stone.site is Site.URETER and stone.level else str(stone.site)


def place_name(stone: Stone) -> str:
    """With the side, where there is one: "left kidney", "bladder"."""
    sided = stone.side is not None and stone.site is not Site.BLADDER
    return f"{stone.side} {site_name(stone)}" if sided else site_name(stone)


def describe_site(stone: Stone) -> str:
    """A film has no depth, so a stone only "projects over the left lower ureter"."""
    return f"{'in' if isinstance(stone, CtStone) else 'projects over'} the {place_name(stone)}"


def describe_group(stones: Sequence[Stone], one_place: bool) -> str:
    """Of stones that share a segment: "12 stones: project over the left ureter"."""
    first, count = replace(stones[0], level=None), f"{len(stones)} stones"
    return f"{count}: {describe_site(first).replace('projects', 'project')}" if one_place else count


def describe_size(stone: Stone) -> str:
    """The long axis: "8.1 mm", "at least 8.1 mm" or "not measured"."""
    if stone.long_axis_mm is None:
        return "not measured"
    return f"{_at_least(stone)}{stone.long_axis_mm:.1f} mm"


def describe_volume(stone: CtStone) -> str:
    return f"{_at_least(stone)}{_cubic(stone.volume_mm3)}"


def describe_density(stone: CtStone) -> str:
    return f"mean {stone.mean_hu:.0f} HU, maximum {stone.max_hu:.0f} HU"


def describe_measures(stone: Stone) -> str:
    """The size and, on CT, the volume and the attenuation."""
    more = [describe_volume(stone), describe_density(stone)] if isinstance(stone, CtStone) else []
    return ", ".join([describe_size(stone), *more])


def describe_score(stone: Stone | KeySlice) -> str:
    return f"{stone.score:.2f}"


def _count(analysis: Analysis) -> str:
    return {0: "stone present", 1: "1 stone"}.get(len(analysis.stones), f"{len(analysis.stones)} stones")


def _at_least(*stones: Stone) -> str:
    return "at least " if any(stone.cut_by_edge for stone in stones) else ""


def _cubic(mm3: float) -> str:
    return f"{mm3:.{1 if mm3 < 10 else 0}f} mm3"
