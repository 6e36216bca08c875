"""One film's marks, matched to its labelled stones.

A score holds no pixels, and matching does not depend on the threshold: one analysis at a low threshold
gives the figures at every higher one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.analysis.measure import axes, contrast_to_noise
from kubnode.datasets import Case, Label, LabelledStone
from kubnode.evaluation.confusion import Confusion
from kubnode.findings import Analysis, Film, Outcome, Site, Stone
from kubnode.geometry import Mask
from kubnode.imaging.spacing import Spacing, read_spacing
from kubnode.results.wording import was_analysed

LEAST_ON_STONE = 0.1  # of a mark, for it to be true
LEAST_COVERED = 0.5  # of a further stone, for the same mark to find that too

Outline = NDArray[np.int32]  # the column and row of each corner


@dataclass(frozen=True, eq=False)
class Truth:
    site: Site | None
    long_axis_mm: float | None
    contrast: float | None
    shape: str | None
    area: int
    outline: Outline


@dataclass(frozen=True, eq=False)
class Mark:
    score: float
    site: Site
    long_axis_mm: float | None
    area: int
    outline: Outline
    shared: Mapping[int, int]  # pixels in common, by the stone's place in the film's list
    finds: tuple[int, ...]  # the stone that it lies on most comes first; none for a false mark


@dataclass(frozen=True, eq=False)
class FilmScore:
    name: str
    group: str  # the patient, or the film itself where that is unknown
    label: Label
    not_analysed: Outcome | None  # SKIPPED or FAILED
    reason: str | None
    area: int
    stones: tuple[Truth, ...]
    marks: tuple[Mark, ...]  # the highest score first

    def at(self, threshold: float) -> FilmScore:
        return replace(self, marks=tuple(mark for mark in self.marks if mark.score >= threshold))

    @property
    def analysed(self) -> bool:
        return self.not_analysed is None

    @property
    def was_read(self) -> bool:
        """Only on such a film is a mark known to be true or false."""
        return self.label in (Label.STONE, Label.NORMAL)

    def marks_on(self, stone: int) -> list[Mark]:
        return [mark for mark in self.marks if stone in mark.finds]

    @property
    def false_marks(self) -> list[Mark]:
        return [mark for mark in self.marks if not mark.finds] if self.was_read else []

    @property
    def true_marks(self) -> list[Mark]:
        """One for each stone, so that breaking a stone into pieces earns nothing."""
        return list({mark.finds[0]: mark for mark in reversed(self.marks) if mark.finds}.values())

    @property
    def pixels(self) -> Confusion:
        tp = sum(sum(mark.shared.values()) for mark in self.marks)
        fp = sum(mark.area for mark in self.marks) - tp
        fn = sum(stone.area for stone in self.stones) - tp
        return Confusion(tp, fp, self.area - tp - fp - fn, fn)


def score_film(case: Case, film: Film | None, analysis: Analysis) -> FilmScore:
    """`film` is None where the pipeline had no picture to look at."""
    stones = case.stones()
    spacing_mm = film.spacing_mm if film else read_spacing(case.dataset())[0]
    marks = sorted(analysis.stones, key=lambda mark: -mark.score)
    return FilmScore(
        name=case.name,
        group=case.group,
        label=case.label,
        not_analysed=None if was_analysed(analysis) else analysis.outcome,
        reason=analysis.reason,
        area=case.shape[0] * case.shape[1],
        stones=tuple(_truth(stone, film, spacing_mm) for stone in stones),
        marks=tuple(_mark(mark, [stone.mask for stone in stones]) for mark in marks),
    )


def _truth(stone: LabelledStone, film: Film | None, spacing_mm: Spacing | None) -> Truth:
    long_axis_mm, contrast = stone.long_axis_mm, stone.contrast
    if long_axis_mm is None and spacing_mm:
        long_axis_mm = axes(stone.mask, spacing_mm)[0]
    if contrast is None and film:
        contrast = contrast_to_noise(film, stone.mask)
    return Truth(stone.site, long_axis_mm, contrast, stone.shape, stone.mask.area, _outline(stone.mask))


def _mark(mark: Stone, stones: Sequence[Mask]) -> Mark:
    mask, area = mark.source_mask, mark.source_mask.area
    shared = {number: pixels for number, stone in enumerate(stones) if (pixels := _shared(mask, stone))}
    finds: tuple[int, ...] = ()
    if sum(shared.values()) >= LEAST_ON_STONE * area:
        first, *others = sorted(shared, key=lambda number: -shared[number])
        finds = (first, *(n for n in others if shared[n] >= LEAST_COVERED * stones[n].area))
    return Mark(mark.score, mark.site, mark.long_axis_mm, area, _outline(mask), shared, finds)


def _shared(one: Mask, other: Mask) -> int:
    top, left = max(one.top, other.top), max(one.left, other.left)
    bottom, right = min(one.bottom, other.bottom), min(one.right, other.right)
    if top >= bottom or left >= right:
        return 0
    first, second = (
        mask.pixels[top - mask.top : bottom - mask.top, left - mask.left : right - mask.left]
        for mask in (one, other)
    )
    return int(np.count_nonzero(first & second))


def _outline(mask: Mask) -> Outline:
    """Through the pixels just outside, so that drawing it hides none of the stone."""
    grown = cv2.dilate(
        np.pad(mask.pixels, 1).astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    )
    contours, _ = cv2.findContours(grown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.asarray(max(contours, key=len)[:, 0] + (mask.left - 1, mask.top - 1), np.int32)
