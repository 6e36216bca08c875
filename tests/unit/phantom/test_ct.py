import subprocess

import numpy as np
import pytest

from kubnode.dicom.read.ct.series import read_series
from kubnode.findings import Level, Side, Site
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.stones import StonePlan
from tests.support.programs import program

COARSE = {"slice_mm": 5, "pixel_mm": 3.2}
BLADDER = {"span_mm": (90, 120)}


@pytest.fixture(scope="module")
def phantom():
    return make_ct_phantom(seed=3, **COARSE)


def test_the_seed_sets_the_body():
    first, again, other = (make_ct_phantom(seed, (), **COARSE, **BLADDER).hu for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert np.abs(first - other).max() > 500


def test_stones_lie_where_they_say(phantom):
    kidney, ureter, bladder = (
        phantom.volume.places_mm(one.mask.indices).mean(axis=0) for one in phantom.stones
    )
    assert [(one.side, one.level) for one in phantom.stones] == [
        (Side.LEFT, None),
        (Side.RIGHT, Level.UPPER),
        (None, None),
    ]
    assert ureter[0] < -25 < bladder[0] < 25 < kidney[0]
    assert kidney[2] > ureter[2] > bladder[2]


@pytest.mark.parametrize(("slice_mm", "long_axis_mm"), [(0.6, 3), (1.5, 12), (3, 5)])
def test_voxels_hold_just_as_much_stone_as_it_has_volume(slice_mm, long_axis_mm):
    plan = StonePlan(Site.BLADDER, None, long_axis_mm, hu=1500)
    empty, full = (
        make_ct_phantom(5, stones, slice_mm, 0.8, span_mm=(97, 115), noise_hu=0) for stones in ((), [plan])
    )
    [stone] = full.stones
    share = (full.hu - empty.hu) / (1500 - empty.hu)
    assert share.sum() * slice_mm * 0.8**2 == pytest.approx(stone.volume_mm3, rel=0.02)
    places = full.volume.places_mm(stone.mask.indices)
    assert np.linalg.norm(places - places[:, None], axis=-1).max() == pytest.approx(long_axis_mm, abs=1.6)
    assert share[stone.mask.box][stone.mask.voxels].min() > 0.2


def test_contrast_brightens_the_kidneys_and_not_the_fat():
    plain, enhanced = (
        make_ct_phantom(0, (), **COARSE, span_mm=(-120, -110), contrast=c).hu for c in (False, True)
    )
    assert np.count_nonzero(enhanced - plain > 120) * 3.2**2 / 2 > 2000  # mm2 on a slice
    assert np.median((enhanced - plain)[(plain > -120) & (plain < -90)]) == 0


def test_a_stone_outside_the_scan_is_refused():
    with pytest.raises(ValueError, match="kidney stone lies outside the scan"):
        make_ct_phantom(**COARSE, **BLADDER)


def test_the_datasets_are_a_valid_series_labelled_as_a_phantom(phantom, tmp_path):
    datasets = phantom.datasets()
    volume = read_series(datasets).volume
    assert np.array_equal(volume.hu, phantom.hu)
    assert volume.corners_mm == pytest.approx(phantom.volume.corners_mm)
    assert datasets[0].PatientName.family_name == "PHANTOM"
    assert datasets[0].StudyInstanceUID != phantom.datasets()[0].StudyInstanceUID
    datasets[0].save_as(tmp_path / "slice.dcm", enforce_file_format=True)
    report = subprocess.run([program("dciodvfy"), tmp_path / "slice.dcm"], capture_output=True, text=True)
    assert "CTImage" in report.stderr
    assert "Error" not in report.stderr
