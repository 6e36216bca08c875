"""Stones, and their mimics, embedded in a copy of a real series. Places are in millimetres on its voxels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from kubnode.ct.anatomy import Floats
from kubnode.ct.preprocess import voxel_mm
from kubnode.findings import Side, Site, Volume
from kubnode.geometry import VoxelMask
from kubnode.phantom.ct.tract import add_stone
from kubnode.phantom.stones import StonePlan

Hu = NDArray[np.int16]

STONE, PHLEBOLITH, PLAQUE, PROSTATE = "stone", "phlebolith", "plaque", "prostate"
STONE_MM = {Site.KIDNEY: (3, 12), Site.URETER: (3, 10), Site.BLADDER: (5, 25)}
MIMIC_MM, STONE_HU, MIMIC_HU = (3, 8), (350, 1400), (300, 1400)
RIM_SHARE, WIDER_SHARE, PASTED_SHARE, JUNCTION_SHARE, CORRIDOR_SHARE = 0.7, 0.6, 0.35, 0.35, 0.5
CORRIDOR_SPREAD_MM = 5.0
URETER_APART_MM, WIDER_FOR_MM = (60, 95), 40
APART_MM, CLEAR_MM = 11.0, 7.0  # between embedded things, and from a mimic to a ureter
DARKEST_HU = {PHLEBOLITH: (-200, -15), PLAQUE: (-70, 130), PROSTATE: (0, 130)}
TISSUE_HU = 40.0


@dataclass(frozen=True, eq=False)
class Places:
    """Where to embed. Each holds points of depth, row and column, and may be empty."""

    ureters: Sequence[Floats]  # each with a point for every millimetre of depth, down to the bladder
    bladder: Floats  # where a loose stone lies
    kidneys: Floats
    arteries: Floats


@dataclass(frozen=True, eq=False)
class Donor:
    """A real stone or phlebolith, cut out to be pasted elsewhere."""

    patient: str
    excess_hu: Floats  # over soft tissue
    voxel_mm: Floats
    long_axis_mm: float


@dataclass(frozen=True, eq=False)
class EmbeddedFocus:
    kind: str  # STONE, or a mimic
    site: Site | None  # of a stone
    long_axis_mm: float
    mask: VoxelMask
    donor: str | None  # the patient that it was cut from; None if it was drawn
    wider_ureter: bool = False
    on_own_ureter: bool = False  # and not moved across the corridor
    at_junction: bool = False


def embed(
    volume: Volume, places: Places, donors: Sequence[Donor], number: int, rng: Generator
) -> tuple[Volume, list[EmbeddedFocus]]:
    """Copies take turns. Two have stones in the ureters, the second with a few mimics as company. The third
    has a bladder stone, and mimics in groups. Each has a renal stone."""
    copy, turn = _Copy(volume.hu.copy(), voxel_mm(volume), donors, rng), number % 3
    ureters = [ureter for ureter in places.ureters if len(ureter)]
    embedded = [stone for ureter in ureters if turn < 2 for stone in _ureteric(copy, ureter)]
    for site, points in ((Site.KIDNEY, places.kidneys), (Site.BLADDER, places.bladder))[: 1 + (turn == 2)]:
        size_mm = float(np.exp(rng.uniform(*np.log(STONE_MM[site]))))
        # A bladder stone rests on the back wall.
        lifted = points - (0, (site is Site.BLADDER) * 0.4 * size_mm, 0)
        if (centre := copy.free_place(rng.permutation(lifted)[:20], (-200, 250))) is not None:
            embedded.append(copy.add(STONE, site, centre, size_mm))
    for kind, points in _mimic_places(places, turn == 2, rng) if turn and len(ureters) == 2 else ():
        if (centre := copy.free_place(points, DARKEST_HU[kind])) is not None:
            embedded.append(copy.add(kind, None, centre, rng.uniform(*MIMIC_MM)))
    return replace(volume, hu=copy.hu), embedded


def _ureteric(copy: _Copy, ureter: Floats) -> Iterator[EmbeddedFocus]:
    """From the bladder upwards, since most stones lodge low."""
    rng = copy.rng
    at_junction = rng.random() < JUNCTION_SHARE
    at = len(ureter) - 1 - int(rng.uniform(0, 3) if at_junction else rng.uniform(3, 55))
    while at >= 0:
        size_mm, own = rng.uniform(*STONE_MM[Site.URETER]), rng.random() >= CORRIDOR_SHARE
        # The corridor narrows towards the bladder, where every ureter ends.
        spread_mm = 0.7 if own else np.interp(len(ureter) - at, (0, 25), (2.5, CORRIDOR_SPREAD_MM))
        centre = copy.free_place(ureter[at] + rng.normal(0, spread_mm, (12, 3)) * (0.1, 1, 1))
        if centre is not None:
            course, wider = ureter + centre - ureter[at], rng.random() < WIDER_SHARE
            if wider:
                above, radius_mm = course[max(0, at - WIDER_FOR_MM) : at + 1], rng.uniform(2.5, 5.5)
                copy.paint_tube(above, radius_mm + 0.7, rng.uniform(20, 35))
                copy.paint_tube(above, radius_mm - 0.3, rng.uniform(2, 20))
            if rng.random() < RIM_SHARE:
                wall = course[np.linalg.norm(course - centre, axis=1) < size_mm / 3 + 1]
                copy.paint_tube(wall, 0.37 * size_mm + rng.uniform(1.2, 2.8), rng.uniform(22, 42))
            stone = copy.add(STONE, Site.URETER, centre, size_mm)
            yield replace(stone, wider_ureter=wider, on_own_ureter=own, at_junction=at_junction)
        at, at_junction = at - int(rng.uniform(*URETER_APART_MM)), False


def _mimic_places(places: Places, in_groups: bool, rng: Generator) -> Iterator[tuple[str, Floats]]:
    """For each mimic, some places to try. None is on a ureter."""
    right, left = places.ureters
    tract, middle = KDTree(np.concatenate([right, left])), (right[-1] + left[-1]) / 2

    def clear(points: Floats) -> Floats:
        return np.asarray(points[tract.query(points)[0] > CLEAR_MM])

    if len(places.bladder):
        for _ in range(rng.integers(3, 10) if in_groups else rng.integers(1, 3)):
            # The veins lie beside the bladder's base, the prostate or vagina, and the rectum.
            offsets = rng.normal((6, 0, 33), (14, 17, 11), (30, 3)) * (1, 1, rng.choice((-1, 1)))
            yield PHLEBOLITH, clear(middle + offsets)
        for _ in range(rng.integers(3) * in_groups):
            yield PROSTATE, middle + rng.uniform((20, -22, -13), (45, 0, 13), (10, 3))
    for ureter in (right, left) if len(places.arteries) else ():
        # Plaque comes in rows along an artery. The internal iliac runs just behind the ureter.
        at = len(ureter) - rng.uniform(35, 100)
        for _ in range(rng.integers(2, 8) if in_groups and at > 0 else 0):
            along = np.clip(rng.normal(at, 16, 30).astype(int), 0, len(ureter) - 1)
            yield PLAQUE, clear(ureter[along] + rng.normal((0, 11, 0), (0, 5, 6), (30, 3)))
        if in_groups or rng.random() < 0.5:
            yield PLAQUE, clear(rng.choice(places.arteries, 10) + rng.normal(0, 2.5, (10, 3)) * (0, 1, 1))


class _Copy:
    def __init__(self, hu: Hu, sizes_mm: Floats, donors: Sequence[Donor], rng: Generator) -> None:
        self.hu, self.rng, self._sizes_mm, self._donors = hu, rng, sizes_mm, donors
        self._taken: list[Floats] = []

    def free_place(self, points: Floats, darkest_hu: tuple[float, float] = (-200, 130)) -> Floats | None:
        """The first that is in view, apart from the others, and in nothing dense. The range says how dark the
        darkest tissue beside it must be."""
        for point in points:
            voxel = point / self._sizes_mm
            if (voxel < 1).any() or (voxel > np.subtract(self.hu.shape, 2)).any():
                continue
            near = self._smooth(self.hu[self._box(point[None], 3)])
            apart = all(np.linalg.norm(point - other) > APART_MM for other in self._taken)
            if apart and darkest_hu[0] < near.min() < darkest_hu[1] and near.max() < max(darkest_hu[1], 130):
                return np.asarray(point)
        return None

    def add(self, kind: str, site: Site | None, centre: Floats, size_mm: float) -> EmbeddedFocus:
        """Stones and mimics are made alike, so that only the place and the surroundings tell them apart."""
        self._taken.append(centre)
        fitting = [donor for donor in self._donors if 0.6 < size_mm / donor.long_axis_mm < 1.3]
        if fitting and self.rng.random() < PASTED_SHARE:
            donor = fitting[self.rng.integers(len(fitting))]
            return EmbeddedFocus(kind, site, size_mm, self._paste(donor, centre, size_mm), donor.patient)
        hu = self.rng.uniform(*STONE_HU if kind == STONE else MIMIC_HU)
        # The plan's site only turns the stone: along the ureter, or any way.
        plan = StonePlan(site if site is Site.URETER else Site.KIDNEY, Side.LEFT, size_mm, hu=hu)
        drawn = add_stone(self.hu, plan, centre / self._sizes_mm, self._sizes_mm, self.rng)
        return EmbeddedFocus(kind, site, size_mm, drawn.mask, None)

    def paint_tube(self, course: Floats, radius_mm: float, hu: float) -> None:
        """Keeps the scan's own noise, and leaves bone and gas alone."""
        box = self._box(course, radius_mm + 2)
        apart_mm = KDTree(course).query(self._samples(box), distance_upper_bound=radius_mm + 3)[0]
        cover = np.clip(0.5 + (radius_mm - apart_mm) / max(1.3, self._sizes_mm[1]), 0, 1).mean(axis=1)
        ground = self._smooth(self.hu[box])
        self.hu[box] += np.rint(cover * (hu - ground) * (np.abs(ground) < 180)).astype(np.int16)

    def _paste(self, donor: Donor, centre: Floats, size_mm: float) -> VoxelMask:
        box, turn = self._box(centre[None], size_mm / 2 + 3), self.rng.uniform(0, 2 * np.pi)
        rotation = np.array([[1, 0, 0], [0, np.cos(turn), np.sin(turn)], [0, -np.sin(turn), np.cos(turn)]])
        offsets = (self._samples(box) - centre) @ rotation * donor.long_axis_mm / size_mm / donor.voxel_mm
        at = np.moveaxis(offsets + ndimage.center_of_mass(donor.excess_hu), -1, 0)
        excess = ndimage.map_coordinates(donor.excess_hu, at, order=1).mean(axis=1)
        cover = np.minimum(excess / 150, 1)
        self.hu[box] += np.rint(excess + cover * (TISSUE_HU - self.hu[box])).astype(np.int16)
        return VoxelMask.of(excess >= excess.max() / 2, (box[0].start, box[1].start, box[2].start))

    def _box(self, points: Floats, margin_mm: float) -> tuple[slice, ...]:
        first = np.rint((points.min(axis=0) - margin_mm) / self._sizes_mm).astype(int).clip(0)
        end = np.minimum(
            np.rint((points.max(axis=0) + margin_mm) / self._sizes_mm).astype(int) + 1, self.hu.shape
        )
        return tuple(map(slice, first.tolist(), end.tolist()))

    def _samples(self, box: tuple[slice, ...]) -> Floats:
        """The box's places by slice, depth within the slice, row and column."""
        count = int(np.ceil(self._sizes_mm[0] / 1.5))
        depths = np.outer((np.arange(count) + 0.5) / count - 0.5, (1, 0, 0))[:, None, None]
        return np.asarray((np.moveaxis(np.mgrid[box], 0, -1)[:, None] + depths) * self._sizes_mm)

    def _smooth(self, hu: Hu) -> Floats:
        return np.asarray(ndimage.gaussian_filter(hu.astype(float), 1 / self._sizes_mm[1:], axes=(1, 2)))
