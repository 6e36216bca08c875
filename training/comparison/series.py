"""Pairs of CT series: one real series, with embedded stones, in two poses and doses and with other gas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from kubnode.compare.changes import Change
from kubnode.findings import Side, Site, Volume
from kubnode.phantom.ct.scanner import add_noise
from kubnode.phantom.ct.tract import add_stone
from kubnode.phantom.stones import StonePlan

from ..ct.corpus import public_series
from ..ct.test_set import Places, _marked
from ..kub.synthesis.draws import Points, Rng, pick
from .pairs import FATES, FOLLOW_UPS, MIN_MOVE_MM, FollowUp, PairedCase, TrueStone, grown_mm

CASES = 2
TILT_DEGREES, SHIFT_MM, MAX_SLICES_LOST, MAX_NOISE_HU = 5.0, 15.0, 3, 25.0
BUBBLES = 6


@dataclass(frozen=True, eq=False)
class _CtEmbedding:
    plan: StonePlan
    centre: Points  # slice, row and column
    seed: int  # of its shape


def series_cases(data: Path, name: str, seed: int) -> Iterator[PairedCase]:
    """Each kidney starts with one stone."""
    volume, rng = public_series(data, name), np.random.default_rng(seed)
    places = _marked(name, volume, "ureters", Site.URETER) | _marked(name, volume, "calyces", Site.KIDNEY)
    for _ in range(CASES):
        stones = [_new_stone(rng, places, key) for key in places if key[0] is Site.KIDNEY]
        follow_ups = [_follow_up(rng, volume, places, stones, at % 2 == 1) for at in range(FOLLOW_UPS)]
        yield PairedCase(name, _embed(replace(volume, hu=volume.hu.copy()), stones), follow_ups)


def _follow_up(
    rng: Rng, volume: Volume, places: Places, stones: Sequence[_CtEmbedding], changed: bool
) -> FollowUp:
    fates: list[tuple[Change, _CtEmbedding | None, _CtEmbedding | None]] = []
    for stone in stones:
        change, later = pick(rng, FATES) if changed else Change.UNCHANGED, stone
        if change is Change.LARGER:
            later = replace(
                stone, plan=replace(stone.plan, long_axis_mm=grown_mm(rng, stone.plan.long_axis_mm))
            )
        elif change is Change.MOVED:
            ureter = places[Site.URETER, stone.plan.side]
            below = ureter[(ureter[:, 0] - stone.centre[0]) * volume.slabs_mm[0] >= MIN_MOVE_MM]
            change, later = (
                (change, replace(stone, centre=rng.choice(below)))
                if len(below)
                else (Change.UNCHANGED, stone)
            )
        fates.append((change, stone, None if change is Change.NOT_SEEN else later))
    if changed and all(change is Change.UNCHANGED for change, _, _ in fates):
        fates.append((Change.NEW, None, _new_stone(rng, places, (Site.URETER, stones[0].plan.side))))

    size, lost = volume.hu.shape[:0:-1], int(rng.integers(MAX_SLICES_LOST + 1))
    matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), rng.uniform(-TILT_DEGREES, TILT_DEGREES), 1)
    matrix = np.asarray(matrix, dtype=np.float64)
    matrix[:, 2] += rng.uniform(-SHIFT_MM, SHIFT_MM, 2) / volume.spacing_mm[0]
    hu = np.array(
        [cv2.warpAffine(one, matrix, size, borderMode=cv2.BORDER_REPLICATE) for one in volume.hu[lost:]],
        np.int16,
    )
    posed = replace(volume, hu=hu, corners_mm=volume.corners_mm[lost:])

    def in_new_pose(stone: _CtEmbedding) -> _CtEmbedding:
        column, row = matrix @ (stone.centre[2], stone.centre[1], 1)
        return replace(stone, centre=np.array([stone.centre[0] - lost + rng.uniform(-0.5, 0.5), row, column]))

    fates = [(change, earlier, later and in_new_pose(later)) for change, earlier, later in fates]
    in_front = np.argwhere(np.abs(hu[::4, : size[1] * 2 // 5 : 4, ::4] - 20) < 30) * 4.0
    gas = [
        _CtEmbedding(StonePlan(Site.BLADDER, None, rng.uniform(10, 30), hu=-900), centre, at)
        for at, centre in enumerate(rng.choice(in_front, BUBBLES))
    ]
    _embed(posed, [*gas, *(later for _, _, later in fates if later)])
    add_noise(hu, rng.uniform(5, MAX_NOISE_HU), volume.spacing_mm[0], rng)
    truths = [TrueStone(change, *(one.centre if one else None for one in both)) for change, *both in fates]
    return FollowUp(posed, truths)


def _new_stone(rng: Rng, places: Places, key: tuple[Site, Side | None]) -> _CtEmbedding:
    plan = StonePlan(*key, rng.uniform(3, 9), hu=rng.uniform(400, 1300))
    return _CtEmbedding(plan, rng.choice(places[key]) + rng.uniform(-0.5, 0.5, 3), int(rng.integers(2**31)))


def _embed(volume: Volume, stones: Sequence[_CtEmbedding]) -> Volume:
    """In place."""
    voxel_mm = np.array([volume.slabs_mm[0], *volume.spacing_mm])
    for stone in stones:
        add_stone(volume.hu, stone.plan, stone.centre, voxel_mm, np.random.default_rng(stone.seed))
    return volume
