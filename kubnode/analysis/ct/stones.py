"""The stones of a series: its dense foci, judged, measured and numbered."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import expit

from kubnode.analysis.ct.evidence import gather
from kubnode.analysis.ct.foci import Clump, find_clumps, split, voxel_mm
from kubnode.analysis.ct.measure import is_cut, mask_size, stone_size
from kubnode.analysis.ct.slices import SliceNetwork
from kubnode.analysis.ct.survey import Floats, Survey
from kubnode.analysis.ct.verdict import Verdict, judge
from kubnode.analysis.ct.view import Map
from kubnode.findings import CtStone, Side, Site, Volume
from kubnode.geometry import VoxelMask

SMALLEST_MM3 = 1.0
MOST_FOCI = 200
NEIGHBOUR_MM, NEIGHBOUR_LARGEST_MM3 = 25.0, 400.0
TUBE_MM, TUBE_SECTION_MM2 = 70.0, 45.0
SECOND_IN_A_URETER = 1.0  # taken from the logit: one ureter seldom holds two stones


def find_stones(
    seen: Survey, network: SliceNetwork, threshold: float
) -> tuple[tuple[CtStone, ...], tuple[str, ...]]:
    """The stones, and what could not be searched. The threshold changes no score or outline."""
    clumps = find_clumps(seen)
    searched = [clump for clump in clumps if clump.searched]
    tubes = [clump for clump in searched if _is_tube(clump, seen.volume)]
    hidden = sorted({name for tube in tubes if (name := _hidden_by(tube, seen))})
    voxel_mm3 = voxel_mm(seen.volume).prod()
    foci = [
        (mask, clump)
        for clump in searched
        if clump not in tubes and clump.mask.voxels.sum() * voxel_mm3 >= SMALLEST_MM3
        for mask in split(clump)
    ]
    foci.sort(key=lambda focus: -seen.sample(seen.maps[..., Map.STONE], focus[0].indices))
    if len(foci) > MOST_FOCI:
        hidden.append(f"dense foci beyond the likeliest {MOST_FOCI}")
    small = [clump for clump in clumps if clump.mask.voxels.sum() * voxel_mm3 < NEIGHBOUR_LARGEST_MM3]
    places = np.reshape([_place(clump.mask, seen.volume) for clump in small], (-1, 3))
    judged = []
    for mask, clump in foci[:MOST_FOCI]:
        near = np.linalg.norm(places - _place(clump.mask, seen.volume), axis=1) < NEIGHBOUR_MM
        judged.append((mask, judge(gather(mask, seen, network, int(near.sum()) - (clump in small)))))
    kept = [
        (mask, verdict) for mask, verdict in _one_to_a_ureter(judged) if expit(verdict.logit) >= threshold
    ]
    kept.sort(key=lambda pair: ((Side.RIGHT, Side.LEFT, None).index(pair[1].side), pair[0].corner))
    return tuple(_stone(number, *pair, seen.volume) for number, pair in enumerate(kept, start=1)), tuple(
        hidden
    )


def _is_tube(clump: Clump, volume: Volume) -> bool:
    """A stent, a drain, or a calcified artery."""
    if (np.multiply(clump.mask.voxels.shape, voxel_mm(volume)) ** 2).sum() < TUBE_MM**2:
        return False
    size = mask_size(clump.mask, volume)
    return size.long_axis_mm > TUBE_MM and size.volume_mm3 / size.long_axis_mm < TUBE_SECTION_MM2


def _hidden_by(tube: Clump, seen: Survey) -> str | None:
    voxels = tube.mask.indices
    if seen.sample(seen.maps[..., Map.STONE], voxels) < -2:
        return None
    return (
        f"what touches the tube on the {Side.LEFT if seen.sample(seen.across_mm, voxels) > 0 else Side.RIGHT}"
    )


def _one_to_a_ureter(judged: list[tuple[VoxelMask, Verdict]]) -> list[tuple[VoxelMask, Verdict]]:
    taken, ranked = set(), []
    for mask, verdict in sorted(judged, key=lambda pair: -pair[1].logit):
        second = verdict.site is Site.URETER and verdict.side in taken
        ranked.append((mask, replace(verdict, logit=verdict.logit - second * SECOND_IN_A_URETER)))
        if verdict.site is Site.URETER:
            taken.add(verdict.side)
    return ranked


def _place(mask: VoxelMask, volume: Volume) -> Floats:
    return volume.places_mm(mask.indices.mean(axis=0))


def _stone(number: int, mask: VoxelMask, verdict: Verdict, volume: Volume) -> CtStone:
    size, hu = stone_size(mask, volume), volume.hu[mask.box][mask.voxels]
    return CtStone(
        number=number,
        side=verdict.side,
        site=verdict.site,
        level=verdict.level,
        long_axis_mm=size.long_axis_mm,
        volume_mm3=size.volume_mm3,
        mean_hu=float(hu.mean()),
        max_hu=float(hu.max()),
        score=float(expit(verdict.logit)),
        mask=mask,
        cut_by_edge=is_cut(mask, volume),
    )
