"""The marks on one case (a film, a CT slice or a CT series), matched to its labelled stones.

A score holds no pixels, and matching does not depend on the threshold: one analysis at a low threshold
gives the figures at every higher one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.ct.measure import mask_size
from kubnode.datasets import Case, Extent, Label, LabelledStone, SeriesCase, SliceCase
from kubnode.datasets.case import covers
from kubnode.datasets.ct.case import LabelledCtStone
from kubnode.dicom.read.film import Spacing, read_spacing
from kubnode.evaluation.statistics import Confusion
from kubnode.findings import Analysis, Certainty, CtStone, Film, Outcome, Site, Volume, was_analysed
from kubnode.geometry import Mask, VoxelMask
from kubnode.inference.components import Candidate
from kubnode.kub.measure import axes, contrast_to_noise
from kubnode.pipeline import examine_series

if TYPE_CHECKING:
    from kubnode.ct.model import CtModel

MIN_ON_STONE = 0.1  # of a mark, for it to be true
MIN_COVERED = 0.5  # of a further stone, for the same mark to find that too
MIN_IN_BOX = 0.5  # of a mark that does not cover the box's centre

Outline = NDArray[np.int32]  # the column and row of each corner


class CaseUnit(StrEnum):
    FILM = "film"
    SLICE = "slice"
    SERIES = "series"

    @property
    def plural(self) -> str:
        return "series" if self is CaseUnit.SERIES else f"{self}s"

    @property
    def to_skip(self) -> str:
        """What those with the label not_kub are."""
        return "not a KUB" if self is CaseUnit.FILM else "to be skipped"


@dataclass(frozen=True, eq=False)
class InSeries:
    """What a stone or a mark has only in three dimensions. Its area is then a count of voxels."""

    volume_mm3: float
    widest_slice: int
    outlines: Mapping[int, Outline]  # by slice


@dataclass(frozen=True, eq=False)
class ReferenceStone:
    site: Site | None
    long_axis_mm: float | None
    contrast: float | None
    shape: str | None
    area: int
    outline: Outline
    in_series: InSeries | None = None
    outlined: bool = True  # False for a box or a point, whose area and outline are not the stone's


@dataclass(frozen=True, eq=False)
class Mark:
    score: float
    site: Site | None
    long_axis_mm: float | None
    area: int
    outline: Outline
    shared: Mapping[int, int]  # pixels in common, by the stone's place in the case's list
    finds: tuple[int, ...]  # the stone that it lies on most comes first; none for a false positive
    in_series: InSeries | None = None
    certainty: Certainty = Certainty.PROBABLE


@dataclass(frozen=True, eq=False)
class CaseScore:
    name: str
    group: str  # the patient, or the case itself where that is unknown
    label: Label
    not_analysed: Outcome | None  # SKIPPED or FAILED
    reason: str | None
    area: int
    stones: tuple[ReferenceStone, ...]
    marks: tuple[Mark, ...]  # the highest score first
    unit: CaseUnit = CaseUnit.FILM
    outlined: bool = True  # False where there is only a label to go by, or only a classifier's answer
    score: float | None = None  # a classifier's, for the whole series
    threshold: float = 0.0  # set by `at`

    def at(self, threshold: float) -> CaseScore:
        marks = tuple(mark for mark in self.marks if mark.score >= threshold)
        return replace(self, marks=marks, threshold=threshold)

    def probable_only(self) -> CaseScore:
        return replace(self, marks=tuple(mark for mark in self.marks if mark.certainty is Certainty.PROBABLE))

    @property
    def highest_score(self) -> float:
        return self.marks[0].score if self.marks else self.score or 0

    @property
    def flagged(self) -> bool:
        """The result says that there is a stone."""
        return bool(self.marks) or (self.score is not None and self.score >= self.threshold)

    @property
    def analysed(self) -> bool:
        return self.not_analysed is None

    @property
    def has_reference(self) -> bool:
        """Only then is a mark known to be a true or a false positive."""
        return self.outlined and self.label in (Label.STONE, Label.NORMAL)

    @property
    def fully_outlined(self) -> bool:
        return self.has_reference and all(stone.outlined for stone in self.stones)

    def marks_on(self, stone: int) -> list[Mark]:
        return [mark for mark in self.marks if stone in mark.finds]

    @property
    def false_positives(self) -> list[Mark]:
        return [mark for mark in self.marks if not mark.finds] if self.has_reference else []

    @property
    def true_positives(self) -> list[Mark]:
        """One for each stone, so that a stone that is split into several marks counts once."""
        return list({mark.finds[0]: mark for mark in reversed(self.marks) if mark.finds}.values())

    @property
    def pixels(self) -> Confusion:
        tp = sum(sum(mark.shared.values()) for mark in self.marks)
        fp = sum(mark.area for mark in self.marks) - tp
        fn = sum(stone.area for stone in self.stones) - tp
        return Confusion(tp, fp, self.area - tp - fp - fn, fn)


def score_film(case: Case, film: Film | None, analysis: Analysis) -> CaseScore:
    """`film` is None where the pipeline had no picture to look at."""
    stones = case.stones()
    spacing_mm = film.spacing_mm if film else read_spacing(case.dataset())[0]
    marks = sorted(analysis.film_stones, key=lambda mark: -mark.score)
    return CaseScore(
        name=case.name,
        group=case.group,
        label=case.label,
        not_analysed=None if was_analysed(analysis) else analysis.outcome,
        reason=analysis.reason,
        area=case.shape[0] * case.shape[1],
        stones=tuple(_reference_2d(stone, film, spacing_mm) for stone in stones),
        marks=tuple(
            replace(
                _mark_2d(one.source_mask, one.score, one.site, one.long_axis_mm, stones),
                certainty=one.certainty,
            )
            for one in marks
        ),
        outlined=bool(stones) or case.label is not Label.STONE,
    )


def score_slice(case: SliceCase, candidates: list[Candidate]) -> CaseScore:
    """The candidates of a series of one slice. None has a site."""
    spacing_mm = (case.spacing_mm, case.spacing_mm) if case.spacing_mm else None
    stones = case.stones()
    marks = [
        _mark_2d(one.mask, one.score, None, spacing_mm and axes(one.mask, spacing_mm)[0], stones)
        for one in sorted(candidates, key=lambda one: -one.score)
    ]
    references = tuple(_reference_2d(stone, None, spacing_mm) for stone in stones)
    area = case.shape[0] * case.shape[1]
    return CaseScore(
        case.name,
        case.group,
        case.label,
        None,
        None,
        area,
        references,
        tuple(marks),
        CaseUnit.SLICE,
        case.located,
    )


def score_series(case: SeriesCase, model: CtModel) -> CaseScore:
    """A classifier outlines nothing, so it is scored on whole series alone."""
    examination = examine_series(case.sources(), model)
    analysis, outlined = examination.analysis, case.located and model.slices is not None
    volume = examination.volume or (case.volume() if case.outlines else None)
    stones = case.stones(volume) if volume and outlined else ()
    marks = sorted(analysis.ct_stones, key=lambda mark: -mark.score)
    return CaseScore(
        name=case.name,
        group=case.group,
        label=case.label,
        not_analysed=None if was_analysed(analysis) else analysis.outcome,
        reason=analysis.reason,
        area=volume.hu.size if volume else 0,
        stones=tuple(_reference_3d(stone, volume) for stone in stones) if volume else (),
        marks=tuple(_mark_3d(mark, [stone.mask for stone in stones]) for mark in marks),
        unit=CaseUnit.SERIES,
        outlined=outlined,
        score=analysis.score,
    )


def _reference_2d(stone: LabelledStone, film: Film | None, spacing_mm: Spacing | None) -> ReferenceStone:
    long_axis_mm, contrast = stone.long_axis_mm, stone.contrast
    outlined = stone.extent is Extent.OUTLINE
    if long_axis_mm is None and spacing_mm and outlined:
        long_axis_mm = axes(stone.mask, spacing_mm)[0]
    if contrast is None and film and outlined:
        contrast = contrast_to_noise(film, stone.mask)
    return ReferenceStone(
        stone.site,
        long_axis_mm,
        contrast,
        stone.shape,
        stone.mask.area,
        outline(stone.mask),
        outlined=outlined,
    )


def _mark_2d(
    mask: Mask, score: float, site: Site | None, long_axis_mm: float | None, stones: Sequence[LabelledStone]
) -> Mark:
    return Mark(score, site, long_axis_mm, mask.area, outline(mask), *match_2d(mask, stones))


def _reference_3d(stone: LabelledCtStone, volume: Volume) -> ReferenceStone:
    mask, counted = stone.mask, mask_size(stone.mask, volume)
    sections = {index: outline(section) for index, section in mask.sections.items()}
    return ReferenceStone(
        site=stone.site,
        long_axis_mm=stone.long_axis_mm or counted.long_axis_mm,
        contrast=None,
        shape=None,
        area=int(np.count_nonzero(mask.voxels)),
        outline=sections[mask.widest_slice],
        in_series=InSeries(stone.volume_mm3 or counted.volume_mm3, mask.widest_slice, sections),
        outlined=stone.extent is Extent.OUTLINE,
    )


def _mark_3d(mark: CtStone, stones: list[VoxelMask]) -> Mark:
    mask = mark.mask
    sections = {index: outline(section) for index, section in mask.sections.items()}
    return Mark(
        mark.score,
        mark.site,
        mark.long_axis_mm,
        int(np.count_nonzero(mask.voxels)),
        sections[mask.widest_slice],
        *match(mask, stones),
        in_series=InSeries(mark.volume_mm3, mask.widest_slice, sections),
        certainty=mark.certainty,
    )


def match(mark: VoxelMask, stones: Sequence[VoxelMask]) -> tuple[dict[int, int], tuple[int, ...]]:
    """A mark's `shared` and `finds`."""
    shared = {number: count for number, stone in enumerate(stones) if (count := _shared(mark, stone))}
    if sum(shared.values()) < MIN_ON_STONE * np.count_nonzero(mark.voxels):
        return shared, ()
    first, *others = sorted(shared, key=lambda number: -shared[number])
    return shared, (first, *(n for n in others if shared[n] >= MIN_COVERED * stones[n].voxels.sum()))


def match_2d(mark: Mask, stones: Sequence[LabelledStone]) -> tuple[dict[int, int], tuple[int, ...]]:
    """As `match`. A mark also finds a point or a box's centre that it covers, or else one that it is near."""
    voxels, masks = _as_voxels(mark), [_as_voxels(stone.mask) for stone in stones]
    outlined = [number for number, stone in enumerate(stones) if stone.extent is Extent.OUTLINE]
    finds = [outlined[at] for at in match(voxels, [masks[number] for number in outlined])[1]]
    shared = {number: count for number, mask in enumerate(masks) if (count := _shared(voxels, mask))}
    for number in sorted(
        shared.keys() - outlined, key=lambda number: -shared[number] / stones[number].mask.area
    ):
        stone = stones[number]
        is_near = stone.extent is Extent.POINT or shared[number] >= MIN_IN_BOX * mark.area
        if covers(mark, *map(round, stone.mask.centre)) or (is_near and not finds):
            finds.append(number)
    return shared, tuple(finds)


def _as_voxels(mask: Mask) -> VoxelMask:
    return VoxelMask((0, mask.top, mask.left), mask.pixels[None])


def _shared(one: VoxelMask, other: VoxelMask) -> int:
    start = np.maximum(one.corner, other.corner)
    end = np.minimum(*(np.add(mask.corner, mask.voxels.shape) for mask in (one, other)))
    if (start >= end).any():
        return 0
    first, second = (
        mask.voxels[*map(slice, start - mask.corner, end - mask.corner)] for mask in (one, other)
    )
    return int(np.count_nonzero(first & second))


def outline(mask: Mask) -> Outline:
    """Through the pixels just outside, so that drawing it hides none of the stone."""
    grown = cv2.dilate(
        np.pad(mask.pixels, 1).astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    )
    contours, _ = cv2.findContours(grown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.asarray(max(contours, key=len)[:, 0] + (mask.left - 1, mask.top - 1), np.int32)
