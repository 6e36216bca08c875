"""Axial and craniocaudal size, subsite and skin-to-stone distance, on shapes whose answers are known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from kubnode.ct.anatomy import CELL_MM
from kubnode.ct.measure import stone_size
from kubnode.ct.skin import skin_to_stone_mm
from kubnode.ct.subsite import find_subsite
from kubnode.findings import Level, Side, Site, Subsite, Volume
from kubnode.geometry import VoxelMask
from kubnode.phantom.ct.scanner import add_noise

PIXEL_MM = 0.8


def scanned_ellipsoid(long_axis_mm, slice_mm, seed):
    """Turned at random, with its sizes as counted on a fine grid of points."""
    rng = np.random.default_rng(seed)
    radii = long_axis_mm / 2 * np.array([1, rng.uniform(0.6, 0.85), rng.uniform(0.5, 0.7)])
    to_ball = np.linalg.qr(rng.normal(size=(3, 3)))[0] / radii
    voxel, fine = np.array([slice_mm, PIXEL_MM, PIXEL_MM]), np.array([round(slice_mm / 0.2), 4, 4])
    shape = np.ceil((long_axis_mm + 8) / voxel).astype(int) + 3
    steps = zip(shape, fine, voxel, rng.random(3), strict=True)
    grid = np.ix_(
        *((np.arange(count * each) / each - count / 2 + shift) * mm for count, each, mm, shift in steps)
    )
    inside = sum(sum(k * mm for k, mm in zip(axis, grid, strict=True)) ** 2 for axis in to_ball.T) < 1
    share = inside.reshape(np.column_stack([shape, fine]).ravel()).mean(axis=(1, 3, 5))
    hu = (30 + rng.uniform(400, 1200) * ndimage.gaussian_filter(share, (0, 0.6, 0.6))).astype(np.int16)
    add_noise(hu, 15, PIXEL_MM, rng)
    widest = np.argwhere(inside[inside.sum(axis=(1, 2)).argmax()]) * 0.2
    axial_mm = max(np.ptp(widest @ [np.cos(angle), np.sin(angle)]) for angle in np.arange(0, np.pi, 0.05))
    craniocaudal_mm = inside.any(axis=(1, 2)).sum() * slice_mm / fine[0]
    mask = VoxelMask.of(hu - 30 >= (hu.max() - 30) / 2)
    return stone_size(mask, Volume.regular(hu, slice_mm, PIXEL_MM)), axial_mm, craniocaudal_mm


@pytest.mark.parametrize("slice_mm", [1, 3, 5])
@pytest.mark.parametrize("long_axis_mm", [4, 8, 13, 22])
def test_axial_size_is_within_a_millimetre_and_craniocaudal_size_within_a_slice(long_axis_mm, slice_mm):
    size, axial_mm, craniocaudal_mm = scanned_ellipsoid(long_axis_mm, slice_mm, long_axis_mm + slice_mm)
    assert size.axial_mm == pytest.approx(axial_mm, abs=1)
    assert size.craniocaudal_mm == pytest.approx(craniocaudal_mm, abs=slice_mm)
    assert max(size.axial_mm, size.craniocaudal_mm) < size.long_axis_mm + 0.001


BACK, LEFT = (np.indices((640, 640)) - 320) * PIXEL_MM
TRUNK = (BACK / 110) ** 2 + (LEFT / 155) ** 2 < 1


def disc(back_mm, left_mm, radius_mm):
    return np.hypot(BACK - back_mm, LEFT - left_mm) < radius_mm


def distance(*painted, side=Side.LEFT, in_view=True, columns=640):
    """Of a stone 32 mm behind the middle and 64 mm to one side."""
    stone, hu = disc(32, 64 if side is Side.LEFT else -64, 4), np.where(TRUNK, -60.0, -1000)
    for where, value in (*painted, (stone, 900)):
        hu[where] = value
    hu = ndimage.gaussian_filter(hu, 0.6)[None].astype(np.int16)
    add_noise(hu, 15, PIXEL_MM, np.random.default_rng(0))
    hu = np.where(in_view, hu, -1024).astype(np.int16)[..., :columns]
    return skin_to_stone_mm(VoxelMask.of(stone[None]), Volume.regular(hu, 3, PIXEL_MM), side)


def true_distance():
    along = np.arange(0, 200, 0.01)
    lines = [(32 + along * np.cos(angle), 64 + along * np.sin(angle)) for angle in np.radians([0, 45, 90])]
    return np.mean([along[(back / 110) ** 2 + (left / 155) ** 2 < 1].max() for back, left in lines])


AROUND = {
    "nothing": [],
    "colon": [(disc(35, 115, 20), -1000)],
    "arm apart": [(disc(32, 192, 38), 40)],
    "table": [((BACK > 118) & (BACK < 122), 300), ((BACK > 108) & (BACK < 118) & ~TRUNK, -900)],
    "table against the skin": [(ndimage.binary_dilation(TRUNK, iterations=6) & ~TRUNK & (BACK > 60), 400)],
}


@pytest.mark.parametrize("name", AROUND)
def test_skin_to_stone_distance_ends_at_the_skin_of_the_trunk(name):
    assert distance(*AROUND[name]) == pytest.approx(true_distance(), abs=1)


def test_a_right_stone_is_measured_to_the_right_flank():
    assert distance(side=Side.RIGHT) == pytest.approx(true_distance(), abs=1)


def test_no_distance_is_given_through_an_arm_that_lies_against_the_flank():
    assert distance((disc(32, 180, 42), 40)) is None


@pytest.mark.parametrize("gas", [[], [(disc(35, 125, 22), -1000)]], ids=["fat", "gas"])
@pytest.mark.parametrize("view", [{"columns": 490}, {"in_view": disc(0, 0, 138)}], ids=["edge", "padding"])
def test_no_distance_is_given_where_the_skin_is_out_of_view(view, gas):
    assert distance(*gas, **view) is None


def subsite(place_mm, site=Site.KIDNEY, level=None, side=Side.LEFT, slabs=slice(0, 90), length_mm=4):
    """A place is down, back and outward from the middle of a kidney that is 108 mm long and leans."""
    origin, outward = np.array([20, 25, 25]), 1 if side is Side.LEFT else -1
    down, back, out = (np.indices((90, 50, 50)) - origin[:, None, None, None]) * CELL_MM
    out = out * outward
    kidney = ((down / 53) ** 2 + (back / 24) ** 2 + ((out - 0.2 * down) / 28) ** 2 < 1)[slabs]
    bladder = ((down - 220) ** 2 + back**2 + (out + 50) ** 2 < 30**2)[slabs]
    anatomy = SimpleNamespace(
        slab_mm=CELL_MM, cells_of=np.asarray, each_kidney={side: kidney}, bladder=bladder
    )
    corner = origin + np.multiply(place_mm, [1, 1, outward]) // CELL_MM - [slabs.start, 0, 0]
    mask = VoxelMask(tuple(corner.astype(int)), np.ones((round(length_mm / CELL_MM), 1, 1), bool))
    return find_subsite(mask, anatomy, side, site, level)


@pytest.mark.parametrize("side", Side)
@pytest.mark.parametrize(
    ("place_mm", "level", "expected"),
    [
        ((-32, 0, -4), None, Subsite.UPPER_POLE),
        ((0, 4, 12), None, Subsite.INTERPOLAR_REGION),
        ((32, 0, 8), None, Subsite.LOWER_POLE),
        ((4, -12, -16), None, Subsite.RENAL_PELVIS),
        ((16, -16, -20), Level.UPPER, Subsite.URETEROPELVIC_JUNCTION),
        ((52, -8, -8), Level.UPPER, None),  # beside the lower pole
        ((228, 24, -28), Level.LOWER, Subsite.URETEROVESICAL_JUNCTION),
        ((200, 40, -12), Level.LOWER, None),
        ((192, 16, -44), Level.LOWER, None),  # on the dome
    ],
)
def test_a_stone_is_placed_in_its_kidney_or_at_a_junction(place_mm, level, expected, side):
    assert subsite(place_mm, Site.URETER if level else Site.KIDNEY, level, side) is expected


def test_no_pole_is_named_for_a_staghorn_or_in_a_kidney_that_is_cut_or_was_not_found():
    assert subsite((-32, 0, 0), length_mm=60) is None
    assert subsite((0, 4, 12), slabs=slice(15, 90)) is None
    assert subsite((100, 0, 0), slabs=slice(40, 90)) is None
