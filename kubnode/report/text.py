"""An analysis in words, for the pictures and the objects. The phrases that they share are in `wording`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from kubnode.dicom.read.ct.series import CtSeries
from kubnode.findings import (
    Analysis,
    Certainty,
    CtStone,
    EarlierResult,
    KeySlice,
    ModelIdentity,
    Outcome,
    SeriesExtent,
    Stone,
    was_analysed,
)
from kubnode.report import dictation, wording
from kubnode.report.wording import NOT_ANALYSED
from kubnode.report.wording import RESEARCH_USE as RESEARCH_USE

THE_SCORE = "The score is the model's score, not the chance of a stone."
SHARED_SEGMENT = "These stones share a segment to keep the file small. The report lists each one."


def as_entry(analysis: Analysis, series: CtSeries | None = None) -> dict[str, Any]:
    """The keys of findings.json from which all words are made."""
    entry: dict[str, Any] = {
        "outcome": analysis.outcome.value,
        "reason": analysis.reason,
        "not_assessed": list(analysis.not_assessed),
        "size_basis": analysis.size_basis.value if analysis.size_basis else None,
        "size_objection": analysis.size_objection,
        "side_basis": analysis.side_basis.value if was_analysed(analysis) else None,
        "stones": [stone_entry(stone, series) for stone in analysis.stones],
        "model": model_entry(analysis.model),
    }
    if analysis.is_ct:
        extent = analysis.extent
        entry |= {
            "slices": extent and extent.slices,
            "contrast_claimed": bool(extent and extent.contrast_claimed),
        }
    return entry


def model_entry(model: ModelIdentity) -> dict[str, Any]:
    return {key: value for key, value in asdict(model).items() if key != "comparison"}


def stone_entry(stone: Stone, series: CtSeries | None = None) -> dict[str, Any]:
    entry = {
        "number": stone.number,
        "side": stone.side.value if stone.side else None,
        "site": stone.site.value,
        "level": stone.level.value if stone.level else None,
        "certainty": stone.certainty.value,
        "long_axis_mm": rounded(stone.long_axis_mm, 1),
        "cut_by_edge": bool(stone.cut_by_edge),
        "score": rounded(stone.score, 3),
    }
    if not isinstance(stone, CtStone):
        atlas_mm = [rounded(mm, 1) for mm in stone.atlas_mm] if stone.atlas_mm else None
        return entry | {"short_axis_mm": rounded(stone.short_axis_mm, 1), "atlas_mm": atlas_mm}
    return entry | {
        "subsite": stone.subsite.value if stone.subsite else None,
        "alternative": stone.alternative,
        "axial_mm": rounded(stone.axial_mm, 1),
        "craniocaudal_mm": rounded(stone.craniocaudal_mm, 1),
        "skin_to_stone_mm": None if stone.skin_to_stone_mm is None else round(stone.skin_to_stone_mm),
        "volume_mm3": rounded(stone.volume_mm3, 1),
        "mean_hu": round(float(stone.mean_hu)),
        "max_hu": round(float(stone.max_hu)),
        "image": series.frames[stone.mask.widest_slice].label if series else None,
    }


def rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(float(value), digits)


def report(analysis: Analysis, series: CtSeries | None = None) -> dictation.Report:
    return dictation.dictate(as_entry(analysis, series))


def conclusions(analysis: Analysis) -> list[str]:
    return dictation.conclusions(as_entry(analysis))


def series_description(analysis: Analysis) -> str:
    """The outcome, as it shows in a viewer's list of series."""
    # The revision and the limit come first, since a narrow list cuts off the end.
    negative = f"{'part of tract only, ' if analysis.not_assessed else ''}no stone detected"
    count = wording.count_stones(as_entry(analysis)["stones"]) if analysis.stones else "stone present"
    outcome = {Outcome.STONES: count, Outcome.NO_STONE_DETECTED: negative}
    revisions = max((earlier.number for earlier in analysis.replaces), default=0)
    revised = {0: "", 1: " (revised)"}.get(revisions, f" (revised {min(revisions, 999)})")
    return f"AI research{revised}: {outcome.get(analysis.outcome, NOT_ANALYSED.lower())}"


def statements(analysis: Analysis) -> list[str]:
    """All that a result must say besides its list of stones, the outcome first."""
    said = [headline(analysis), *burden(analysis), *limits(analysis), *notes(analysis)]
    return [*said, describe_model(analysis), RESEARCH_USE]


def headline(analysis: Analysis) -> str:
    return wording.headline(as_entry(analysis))


def limits(analysis: Analysis) -> list[str]:
    replaced = [describe_replaced(analysis.replaces)] if analysis.replaces else []
    return wording.limits(as_entry(analysis)) + replaced


def notes(analysis: Analysis) -> list[str]:
    """What the result and its figures rest on."""
    lines = [describe_extent(analysis.extent)] if analysis.extent else []
    if analysis.film_stones:
        lines.append(wording.size_note(as_entry(analysis)))
    return [*lines, THE_SCORE] if analysis.outcome is Outcome.STONES else lines


def burden(analysis: Analysis) -> list[str]:
    if not (counted := analysis.probable_ct_stones):
        return []
    apart = ", without the possible stones" if len(counted) < len(analysis.stones) else ""
    return [f"Total stone volume{apart}: {wording.describe_volume(*map(stone_entry, counted))}."]


def describe_extent(extent: SeriesExtent) -> str:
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
    return wording.describe_model(model_entry(analysis.model))


def is_possible(stone: Stone) -> bool:
    return stone.certainty is Certainty.POSSIBLE


def stone_name(stone: Stone) -> str:
    return f"{'Possible stone' if is_possible(stone) else 'Stone'} {stone.number}"


def site_name(stone: Stone) -> str:
    return wording.site_name(stone_entry(stone))


def place_name(stone: Stone) -> str:
    return wording.place_name(stone_entry(stone))


def describe_site(stone: Stone) -> str:
    return wording.describe_site(stone_entry(stone))


def describe_alternative(stone: Stone) -> list[str]:
    words = wording.describe_alternative(stone_entry(stone))
    return [f"It {words}."] if words else []


def describe_group(stones: Sequence[Stone], one_place: bool) -> str:
    """Of stones that share a segment: "12 stones: project over the left ureter"."""
    count = wording.count_stones([stone_entry(stone) for stone in stones])
    organ = wording.describe_site(stone_entry(replace(stones[0], level=None)) | {"subsite": None})
    return f"{count}: {organ.replace('projects', 'project')}" if one_place else count


def describe_size(stone: Stone) -> str:
    """The long axis: "8.1 mm", "at least 8.1 mm" or "not measured"."""
    if stone.long_axis_mm is None:
        return "not measured"
    return f"{_at_least(stone)}{stone.long_axis_mm:.1f} mm"


def describe_extents(stone: CtStone) -> str | None:
    """Axial by craniocaudal."""
    if stone.axial_mm is None or stone.craniocaudal_mm is None:
        return None
    return f"{_at_least(stone)}{stone.axial_mm:.1f} x {stone.craniocaudal_mm:.1f} mm"


def describe_skin_distance(stone: CtStone) -> str | None:
    return None if stone.skin_to_stone_mm is None else f"{stone.skin_to_stone_mm:.0f} mm"


def describe_volume(stone: CtStone) -> str:
    return wording.describe_volume(stone_entry(stone))


def describe_density(stone: CtStone) -> str:
    return f"mean {stone.mean_hu:.0f} HU, maximum {stone.max_hu:.0f} HU"


def describe_measures(stone: Stone) -> str:
    """The size and, on CT, all other measurements."""
    if not isinstance(stone, CtStone):
        return describe_size(stone)
    extents, skin = describe_extents(stone), describe_skin_distance(stone)
    said = [
        describe_size(stone),
        extents and f"axial by craniocaudal {extents}",
        describe_volume(stone),
        describe_density(stone),
        skin and f"skin to stone {skin}",
    ]
    return ", ".join(filter(None, said))


def describe_score(stone: Stone | KeySlice) -> str:
    return f"{stone.score:.2f}"


def describe_certainty(stone: Stone) -> str:
    """For a table's column of scores."""
    return f"{describe_score(stone)}{' possible' if is_possible(stone) else ''}"


def _at_least(stone: Stone) -> str:
    return wording.at_least(stone_entry(stone))
