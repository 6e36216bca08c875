"""Every claim that a result makes, worded once for the picture, the report and the other objects."""

from kubnode.findings import Analysis, Outcome, SideBasis, Site, SizeBasis, Stone

RESEARCH_USE = "Research use. Not for diagnosis."
NOT_ANALYSED = "Not analysed"
NO_STONE = "No stone detected on this image."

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


def was_analysed(analysis: Analysis) -> bool:
    return analysis.outcome in (Outcome.STONES, Outcome.NO_STONE_DETECTED)


def series_description(analysis: Analysis) -> str:
    """The outcome, as it shows in a viewer's list of series."""
    if not was_analysed(analysis):
        return f"AI research: {NOT_ANALYSED.lower()}"
    return f"AI research: {_count(analysis) if analysis.stones else 'no stone detected'}"


def statements(analysis: Analysis) -> list[str]:
    """All that a result must say besides its list of stones, the outcome first."""
    return [headline(analysis), *limits(analysis), *notes(analysis), describe_model(analysis), RESEARCH_USE]


def headline(analysis: Analysis) -> str:
    if not was_analysed(analysis):
        return f"{NOT_ANALYSED}."
    return f"{_count(analysis)} detected on this image." if analysis.stones else NO_STONE


def limits(analysis: Analysis) -> list[str]:
    """What a reader must know before acting on the outcome."""
    if not was_analysed(analysis):
        return [*filter(None, [analysis.reason]), "This is not a negative result."]
    lines = [] if analysis.stones else ["This does not exclude a stone."]
    if analysis.not_assessed:
        lines.append(f"Not assessed: {', '.join(analysis.not_assessed)}.")
    if analysis.side_basis in _SIDE_BASES:
        lines.append(_SIDE_BASES[analysis.side_basis])
    return lines


def notes(analysis: Analysis) -> list[str]:
    """What the figures for each stone rest on."""
    if not analysis.stones:
        return []
    return [_SIZE_BASES[analysis.size_basis], "The score is the model's score, not the chance of a stone."]


def describe_model(analysis: Analysis) -> str:
    model = analysis.model
    return f"Model: {model.name} {model.version}, threshold {model.threshold:g}."


def site_name(stone: Stone) -> str:
    """Without the side: "kidney", "lower ureter"."""
    return f"{stone.level} {stone.site}" if stone.site is Site.URETER and stone.level else str(stone.site)


def describe_site(stone: Stone) -> str:
    """A film has no depth, so a stone only "projects over the left lower ureter"."""
    if stone.side is None or stone.site is Site.BLADDER:
        return f"projects over the {site_name(stone)}"
    return f"projects over the {stone.side} {site_name(stone)}"


def describe_size(stone: Stone) -> str:
    """The long axis: "8.1 mm", "at least 8.1 mm" or "not measured"."""
    if stone.long_axis_mm is None:
        return "not measured"
    return f"{'at least ' if stone.cut_by_edge else ''}{stone.long_axis_mm:.1f} mm"


def describe_score(stone: Stone) -> str:
    return f"{stone.score:.2f}"


def _count(analysis: Analysis) -> str:
    return "1 stone" if len(analysis.stones) == 1 else f"{len(analysis.stones)} stones"
