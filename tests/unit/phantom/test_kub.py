import subprocess

import cv2
import numpy as np
import pytest

from kubnode.findings import Side, Site
from kubnode.phantom.kub import make_phantom
from kubnode.phantom.stones import StonePlan
from tests.support.programs import program


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(seed=3)


def test_the_seed_sets_the_picture(phantom):
    assert np.array_equal(make_phantom(seed=3).pixels, phantom.pixels)
    assert make_phantom(seed=4).landmarks != phantom.landmarks


def test_stones_brighten_their_masks_and_nothing_else(phantom):
    added = phantom.pixels.astype(int) - make_phantom(seed=3, stones=()).pixels
    inside = np.any([stone.mask.on(added.shape) for stone in phantom.stones], axis=0)
    assert not added[~inside].any()
    assert (added[inside] > 0).all()


def test_the_patients_left_is_on_the_right_of_the_picture(phantom):
    kidney, ureter, bladder = phantom.stones
    midline = phantom.landmarks["l2"][0]
    assert (kidney.side, ureter.side, bladder.side) == (Side.LEFT, Side.RIGHT, None)
    assert ureter.mask.centre[1] < midline < kidney.mask.centre[1]
    assert phantom.landmarks["hip_r"][0] < midline < phantom.landmarks["hip_l"][0]
    assert phantom.landmarks["si_l"][1] < bladder.mask.centre[0] < phantom.landmarks["pubis"][1]


def test_a_stone_is_as_long_as_it_says(phantom):
    for stone in phantom.stones:
        rim = cv2.convexHull(cv2.findNonZero(stone.mask.pixels.astype(np.uint8))).reshape(-1, 2)
        longest_mm = np.linalg.norm(rim - rim[:, None], axis=-1).max() * phantom.spacing_mm
        assert longest_mm == pytest.approx(stone.long_axis_mm, abs=2 * phantom.spacing_mm)


def test_another_detector_sees_the_same_body(phantom):
    other = make_phantom(seed=3, spacing_mm=0.8, shape=(600, 600))
    for name, point in phantom.landmarks.items():
        from_centre_mm = (np.array(point) - (np.array(phantom.pixels.shape[::-1]) - 1) / 2) * 0.4
        assert (np.array(other.landmarks[name]) - 299.5) * 0.8 == pytest.approx(from_centre_mm)


def test_a_stone_off_the_film_is_refused():
    with pytest.raises(ValueError, match="bladder stone lies off the film"):
        make_phantom(stones=[StonePlan(Site.BLADDER, None, 8)], shape=(200, 200))


def test_a_kidney_stone_needs_a_side():
    with pytest.raises(ValueError, match="has a side"):
        StonePlan(Site.KIDNEY, None, 8)


def test_the_dataset_is_a_valid_cr_labelled_as_a_phantom(phantom, tmp_path):
    dataset = phantom.dataset()
    assert np.array_equal(dataset.pixel_array, phantom.pixels)
    assert dataset.PatientName.family_name == "PHANTOM"
    dataset.save_as(tmp_path / "phantom.dcm", enforce_file_format=True)
    report = subprocess.run([program("dciodvfy"), tmp_path / "phantom.dcm"], capture_output=True, text=True)
    assert "CRImage" in report.stderr
    assert "Error" not in report.stderr
