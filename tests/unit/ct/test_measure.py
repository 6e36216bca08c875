from dataclasses import replace

import numpy as np
import pytest

from kubnode.ct.candidates import DenseRegion, split
from kubnode.ct.measure import is_cut, mask_size, stone_size
from kubnode.ct.surroundings import surroundings
from kubnode.findings import Side, Site, Volume
from kubnode.geometry import VoxelMask
from kubnode.inference.ct_parameters import CtCandidates
from kubnode.phantom.ct.scanner import add_noise
from kubnode.phantom.ct.tract import add_stone
from kubnode.phantom.stones import StonePlan

PIXEL_MM = 0.8


def scanned(long_axis_mm, slice_mm, seed=0, ground=30):
    rng = np.random.default_rng(seed)
    hu = np.full((round(42 / slice_mm), 50, 50), ground, np.int16)
    plan = StonePlan(Site.KIDNEY, Side.LEFT, long_axis_mm, hu=rng.uniform(400, 1200))
    centre = np.divide(hu.shape, 2) + rng.random(3)
    stone = add_stone(hu, plan, centre, np.array([slice_mm, PIXEL_MM, PIXEL_MM]), rng)
    add_noise(hu, 15, PIXEL_MM, rng)
    return Volume.regular(hu, slice_mm, PIXEL_MM), stone


@pytest.mark.parametrize("slice_mm", [0.6, 1.5, 3])
@pytest.mark.parametrize("long_axis_mm", [6, 9, 24])
def test_a_stone_is_measured_to_a_millimetre_or_a_slice(slice_mm, long_axis_mm):
    volume, stone = scanned(long_axis_mm, slice_mm)
    size = stone_size(stone.mask, volume)
    assert size.long_axis_mm == pytest.approx(long_axis_mm, abs=max(1, slice_mm))
    assert size.volume_mm3 == pytest.approx(stone.volume_mm3, rel=0.15)


def test_a_stone_in_fat_is_no_smaller_than_in_a_kidney():
    sizes = [
        stone_size(stone.mask, volume) for volume, stone in (scanned(7, 2, ground=hu) for hu in (30, -100))
    ]
    assert sizes[1].volume_mm3 == pytest.approx(sizes[0].volume_mm3, rel=0.08)


def test_a_branched_stone_is_measured_by_its_voxels():
    hu = np.full((20, 40, 40), 30, np.int16)
    hu[9:12, 12:28, 18:22] = hu[9:12, 12:16, 18:30] = 900
    volume, mask = Volume.regular(hu, 1, PIXEL_MM), VoxelMask.of(hu > 400)
    assert stone_size(mask, volume).volume_mm3 == pytest.approx((hu > 400).sum() * PIXEL_MM**2)


def test_a_tilted_gantry_lengthens_a_column_of_voxels():
    upright = Volume.regular(np.zeros((31, 3, 3), np.int16), 1, 1)
    tilted = replace(upright, corners_mm=upright.corners_mm + np.outer(np.arange(31), [0, 0.75, 0]))
    column = VoxelMask((0, 1, 1), np.ones((31, 1, 1), bool))
    assert mask_size(column, upright).long_axis_mm == pytest.approx(30.5)
    assert mask_size(column, tilted).long_axis_mm == pytest.approx(38)
    assert mask_size(column, tilted).volume_mm3 == pytest.approx(31)
    assert is_cut(column, upright)


@pytest.mark.parametrize(("valley_hu", "count"), [(150, 2), (380, 1)])
def test_touching_stones_are_apart_only_with_a_deep_valley_between_them(valley_hu, count):
    hu = np.array([[[200, 1000, 1000, valley_hu, 400, 400, 130]]], np.int16)
    assert len(split(DenseRegion(VoxelMask.of(hu > 120), hu, True), CtCandidates())) == count


def in_fat():
    hu = np.full((40, 80, 80), -100, np.int16)
    slices, rows, columns = np.indices(hu.shape)
    across_mm = np.hypot(rows - 40, columns - 40) * PIXEL_MM
    return hu, slices, across_mm, np.hypot(across_mm, slices - 30) < 2.5


@pytest.mark.parametrize(("tube_hu", "dilated"), [(8, True), (45, False), (-100, False)])
def test_only_a_tube_of_water_counts_as_a_dilated_ureter(tube_hu, dilated):
    hu, slices, across_mm, stone = in_fat()
    hu[(across_mm < 5) & (slices < 34)] = tube_hu
    hu[stone] = 700
    around = surroundings(VoxelMask.of(stone), Volume.regular(hu, 1, PIXEL_MM))
    assert (around.dilated_above > 0.7) == dilated
    assert (around.rim > 0.6) == (tube_hu > 0)


def test_gas_beside_a_candidate_is_noticed():
    hu, _, _, stone = in_fat()
    hu[stone] = 700
    hu[26:35, 46:60, 30:50] = -900
    assert surroundings(VoxelMask.of(stone), Volume.regular(hu, 1, PIXEL_MM)).gas_mm < 4
