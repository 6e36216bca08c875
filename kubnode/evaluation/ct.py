"""Scores of CT series and of single slices, matched by the same rule as a film's."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kubnode.ct.measure import mask_size
from kubnode.datasets import SeriesCase, SliceCase
from kubnode.datasets.ct.case import LabelledCtStone
from kubnode.evaluation.scoring import (
    CaseScore,
    CaseUnit,
    InSeries,
    Mark,
    Truth,
    flat_mark,
    flat_truth,
    match,
    outline,
)
from kubnode.findings import CtStone, Volume, was_analysed
from kubnode.geometry import VoxelMask
from kubnode.inference.components import Candidate
from kubnode.kub.measure import axes
from kubnode.pipeline import examine_series

if TYPE_CHECKING:
    from kubnode.ct.model import CtModel


def score_slice(case: SliceCase, candidates: list[Candidate]) -> CaseScore:
    """The slice network's own output: no anatomy rules a candidate out, and none has a site."""
    spacing_mm = (case.spacing_mm, case.spacing_mm) if case.spacing_mm else None
    stones = case.stones()
    marks = [
        flat_mark(one.mask, one.score, None, spacing_mm and axes(one.mask, spacing_mm)[0], stones)
        for one in sorted(candidates, key=lambda one: -one.score)
    ]
    truths = tuple(flat_truth(stone, None, spacing_mm) for stone in stones)
    area = case.shape[0] * case.shape[1]
    return CaseScore(
        case.name,
        case.group,
        case.label,
        None,
        None,
        area,
        truths,
        tuple(marks),
        CaseUnit.SLICE,
        case.outlined,
    )


def score_series(case: SeriesCase, model: CtModel) -> CaseScore:
    """A classifier outlines nothing, so it is scored on whole series alone."""
    examination = examine_series(case.sources(), model)
    analysis, outlined = examination.analysis, case.outlined and model.slices is not None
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
        stones=tuple(_truth(stone, volume) for stone in stones) if volume else (),
        marks=tuple(_mark(mark, [stone.mask for stone in stones]) for mark in marks),
        unit=CaseUnit.SERIES,
        outlined=outlined,
        score=analysis.score,
    )


def _truth(stone: LabelledCtStone, volume: Volume) -> Truth:
    mask, counted = stone.mask, mask_size(stone.mask, volume)
    sections = {index: outline(section) for index, section in mask.sections.items()}
    return Truth(
        site=stone.site,
        long_axis_mm=stone.long_axis_mm or counted.long_axis_mm,
        contrast=None,
        shape=None,
        area=int(np.count_nonzero(mask.voxels)),
        outline=sections[mask.widest_slice],
        in_series=InSeries(stone.volume_mm3 or counted.volume_mm3, mask.widest_slice, sections),
    )


def _mark(mark: CtStone, stones: list[VoxelMask]) -> Mark:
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
    )
