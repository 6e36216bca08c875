"""Matches the stones of two studies one to one, and names what changed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import product

import numpy as np
from scipy.optimize import linear_sum_assignment

from kubnode.compare.likeness import is_dense_enough, shows_the_same
from kubnode.compare.places import AlignedStudy, Point
from kubnode.findings import Analysis, Certainty, FilmStone, Outcome, SideBasis, Site, Stone, was_analysed

# How far a stone that stayed may seem to move on the atlas, across and down. A kidney moves with each
# breath, and a stone rolls in the bladder.
REACH_MM = {Site.KIDNEY: (16.0, 28.0), Site.URETER: (14.0, 16.0), Site.BLADDER: (45.0, 35.0)}
CT_TO_FILM_REACH = 1.5  # two networks place them, and a film's beam diverges
FAINT_REACH = 0.8  # faint marks are many, so one counts only if it is near
# Beyond these, two marks are not one stone.
SIZE_RATIO_IN_PLACE, SIZE_RATIO_FAINT, SIZE_RATIO_MOVED = 3.0, 1.8, 1.6
SIZE_NOISE_MM = 2.0  # added to both sizes of a ratio


class Change(StrEnum):
    UNCHANGED = "unchanged"
    LARGER = "larger"
    SMALLER = "smaller"
    MOVED = "moved"
    NEW = "new"
    NOT_SEEN = "not_seen"
    NOT_ASSESSED = "not_assessed"


@dataclass(frozen=True, eq=False)
class PlacedMark:
    stone: Stone
    place: Point
    length_mm: float  # on the atlas: for matching, and never reported
    faint: bool  # below the threshold, and so not in its study's own result
    weak: bool  # too low a score to show a change by itself


@dataclass(frozen=True, eq=False)
class ComparedStone:
    earlier: PlacedMark | None
    later: PlacedMark | None
    change: Change
    sizes_compared: bool = False
    covered: bool = True  # by both studies
    number: int = 0  # that of the later study's own result, where it has one

    @property
    def latest(self) -> PlacedMark:
        """The later mark, unless only the earlier one was reported."""
        return next(mark for mark in (self.later, self.earlier) if mark and not mark.faint)

    @property
    def possible(self) -> bool:
        marks = (self.earlier, self.later)
        return all(mark.stone.certainty is Certainty.POSSIBLE for mark in marks if mark)


@dataclass(frozen=True, eq=False)
class Comparison:
    earlier: AlignedStudy
    later: AlignedStudy
    stones: tuple[ComparedStone, ...]


def second_look(analysis: Analysis, threshold: float) -> Analysis:
    """From an analysis at a lower threshold: the one at `threshold`, with the other marks as `faint`."""
    kept = [stone for stone in analysis.stones if stone.score >= threshold]
    faint = [replace(one, certainty=Certainty.POSSIBLE) for one in analysis.stones if one.score < threshold]
    stones = tuple(replace(stone, number=number) for number, stone in enumerate(kept + faint, start=1))
    return replace(
        analysis,
        outcome=Outcome.NO_STONE_DETECTED if faint and not kept else analysis.outcome,
        model=replace(analysis.model, threshold=threshold),
        stones=stones[: len(kept)],
        faint=stones[len(kept) :],
    )


def reason_not_to_compare(earlier: Analysis, later: Analysis) -> str | None:
    for name, analysis in (("earlier", earlier), ("later", later)):
        if not was_analysed(analysis):
            return f"The {name} study was not analysed. {analysis.reason}"
        if analysis.atlas is None:
            return f"The model of the {name} study does not locate stones."
        if analysis.side_basis is SideBasis.UNKNOWN:
            return f"The {name} image may be mirrored, so its sides cannot be matched."
    if later.is_ct and not earlier.is_ct:
        return "A KUB is not compared with a later CT, which shows stones that no film can."
    return None


def compare(earlier: AlignedStudy, later: AlignedStudy) -> Comparison:
    """Both have passed `reason_not_to_compare`."""
    before, after = _marks(earlier), _marks(later)
    reach = 1.0 if earlier.is_ct == later.is_ct else CT_TO_FILM_REACH
    in_place, moved = np.zeros((2, len(before), len(after)))
    for (i, one), (j, other) in product(enumerate(before), enumerate(after)):
        if gain := _gain_in_place(one, other, reach):
            in_place[i, j] = gain * (
                _may_be(one, earlier, other, later) and _may_be(other, later, one, earlier)
            )
        if not in_place[i, j] and (gain := _gain_moved(one, other)):
            moved[i, j] = gain * (
                later.covers(one.stone, one.place) and earlier.covers(other.stone, other.place)
            )
    stones = []
    for i, j in zip(*linear_sum_assignment(in_place + moved, maximize=True), strict=True):
        if in_place[i, j] or moved[i, j]:
            one, other = before[i], after[j]
            sizes_compared = _sizes_comparable(one, other, earlier, later)
            change = _size_change(one, other, later) if sizes_compared else Change.UNCHANGED
            stones.append(ComparedStone(one, other, Change.MOVED if moved[i, j] else change, sizes_compared))
    settled = {mark for stone in stones for mark in (stone.earlier, stone.later)}
    for one in (mark for mark in before if not (mark.faint or mark in settled)):
        stones.append(_alone(ComparedStone(one, None, Change.NOT_SEEN), earlier, later))
    for other in (mark for mark in after if not (mark.faint or mark in settled)):
        stones.append(_alone(ComparedStone(None, other, Change.NEW), later, earlier))
    stones.sort(key=lambda stone: (stone.latest is not stone.later, stone.latest.stone.number))
    return Comparison(
        earlier, later, tuple(replace(one, number=at) for at, one in enumerate(stones, start=1))
    )


def _marks(study: AlignedStudy) -> list[PlacedMark]:
    least = study.analysis.model.comparison.change_threshold
    return [
        PlacedMark(
            stone, study.place_of(stone), study.length_of(stone), faint, weak=faint or stone.score < least
        )
        for faint, stones in ((False, study.analysis.stones), (True, study.analysis.faint))
        for stone in stones
    ]


def _alone(stone: ComparedStone, own: AlignedStudy, other: AlignedStudy) -> ComparedStone:
    """A mark with no match is new or not seen, unless something speaks against that."""
    mark = stone.latest
    if not other.covers(mark.stone, mark.place):
        return replace(stone, change=Change.NOT_ASSESSED, covered=False)
    if isinstance(mark.stone, FilmStone) and not other.is_ct and shows_the_same(own, mark.stone, other):
        return replace(stone, change=Change.UNCHANGED)
    # Whether a film shows a CT's stone is asked of every stone.
    return replace(stone, change=Change.NOT_ASSESSED) if mark.weak and own.is_ct == other.is_ct else stone


def _gain_in_place(one: PlacedMark, other: PlacedMark, reach: float) -> float:
    """A match gains 1 for each reported mark that it explains, less its misfit. No match is 0."""
    if (one.faint and other.faint) or _on_opposite_sides(one, other):
        return 0.0
    faint = one.faint or other.faint
    reach_mm = np.minimum(REACH_MM[one.stone.site], REACH_MM[other.stone.site]) * reach
    reach_mm = reach_mm * (FAINT_REACH if faint else 1) + max(one.length_mm, other.length_mm) / 4
    distance = float(np.sum(((other.place - one.place) / reach_mm) ** 2))
    sizes = _size_misfit(one, other, SIZE_RATIO_FAINT if faint else SIZE_RATIO_IN_PLACE)
    return (
        0.0
        if max(distance, sizes) >= 1
        else 2 - faint - 0.45 * (distance + sizes) - 0.1 * (one.weak or other.weak)
    )


def _may_be(mark: PlacedMark, own: AlignedStudy, match: PlacedMark, other: AlignedStudy) -> bool:
    """A faint shadow on a film is not the dense stone of the other film."""
    if mark.weak or not (
        match.faint and isinstance(mark.stone, FilmStone) and isinstance(match.stone, FilmStone)
    ):
        return True
    return is_dense_enough(own, mark.stone, other, match.stone)


def _gain_moved(one: PlacedMark, other: PlacedMark) -> float:
    """A stone moves only down its own side, into the ureter or the bladder."""
    start, end, down_mm = one.stone, other.stone, float(other.place[1] - one.place[1])
    downstream = end.site is Site.BLADDER or (end.site is Site.URETER and end.side is start.side)
    # The renal pelvis lies above the lower pole.
    lower = down_mm > (-REACH_MM[Site.KIDNEY][1] if start.site is Site.KIDNEY else 0)
    sizes = _size_misfit(one, other, SIZE_RATIO_MOVED)
    if one.faint or other.faint or start.site is Site.BLADDER or not (downstream and lower) or sizes >= 1:
        return 0.0
    if one.weak and other.weak:
        return 0.0
    # A stone in the ureter is the likelier to move.
    return 1.3 - 0.5 * sizes - 0.1 * (start.site is Site.KIDNEY) - 0.6 * (one.weak or other.weak)


def _on_opposite_sides(one: PlacedMark, other: PlacedMark) -> bool:
    sides = {mark.stone.side for mark in (one, other) if mark.stone.site is not Site.BLADDER}
    return len(sides - {None}) > 1


def _size_misfit(one: PlacedMark, other: PlacedMark, most: float) -> float:
    if one.stone.cut_by_edge or other.stone.cut_by_edge:
        return 0.0
    ratio = (one.length_mm + SIZE_NOISE_MM) / (other.length_mm + SIZE_NOISE_MM)
    return float(np.log(ratio) / np.log(most)) ** 2


def _sizes_comparable(one: PlacedMark, other: PlacedMark, earlier: AlignedStudy, later: AlignedStudy) -> bool:
    """A faint mark's outline is too uncertain, and a CT measures in three dimensions."""
    basis = earlier.analysis.size_basis
    whole = not any(mark.faint or mark.stone.cut_by_edge for mark in (one, other))
    return whole and earlier.is_ct == later.is_ct and basis is not None and basis is later.analysis.size_basis


def _size_change(one: PlacedMark, other: PlacedMark, later: AlignedStudy) -> Change:
    was, now, limits = one.stone.long_axis_mm, other.stone.long_axis_mm, later.analysis.model.comparison
    assert was is not None
    assert now is not None
    if abs(now - was) <= max(limits.repeatability_mm, limits.repeatability_share * (was + now) / 2):
        return Change.UNCHANGED
    return Change.LARGER if now > was else Change.SMALLER
