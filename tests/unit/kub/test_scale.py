"""Which spacings give sizes, from the header to the findings. At 1 mm the drawing is the average adult."""

import numpy as np
import pytest

from kubnode.dicom.write.key import film_key
from kubnode.findings import ModelIdentity, SizeBasis
from kubnode.inference.kub_parameters import KUB_NETWORK_ONLY, KubGate
from kubnode.kub.model import KubModel
from kubnode.pipeline import examine_film
from tests.support.films import changed, radiograph
from tests.unit.kub.test_model import BrightDiscs, DrawnAnatomy, drawing

MODEL = KubModel(
    ModelIdentity("drawn", "1", "0", 0.5), "cpu", DrawnAnatomy(), KubGate(), BrightDiscs(), KUB_NETWORK_ONLY
)
STONE_PX = 17
ADULT, NO_AGE = {"PatientAge": "050Y"}, {}
FIDUCIAL = {"PixelSpacingCalibrationType": "FIDUCIAL"}


def source(build, **attributes):
    pixels = drawing((-80, -120), radius=STONE_PX // 2).pixels
    return radiograph(pixels, build, **{"PatientBirthDate": ""} | attributes)


def assert_sized(analysis, spacing_mm, basis):
    assert (analysis.size_basis, analysis.size_objection) == (basis, None)
    [stone] = analysis.stones
    assert stone.long_axis_mm == pytest.approx(STONE_PX * spacing_mm, abs=1.5)  # outlined on a grid of 1 mm


def assert_unsized(examination, cause):
    assert [stone.long_axis_mm for stone in examination.analysis.stones] == [None]
    assert (examination.analysis.size_basis, examination.film.spacing_mm) == (None, None)
    assert cause in examination.analysis.size_objection


@pytest.mark.parametrize(
    ("build", "header", "cause"),
    [
        (0.4, ADULT, "too small for a patient of this age"),
        (0.57, ADULT, "too small"),
        (0.62, {"PatientBirthDate": "19700101"}, "too small"),
        (0.62, {"PatientBirthDate": "19700101", "StudyDate": "", "ContentDate": "20250102"}, "too small"),
        (0.57, NO_AGE, "the header gives no age"),
        (0.5, {"PatientAge": "000Y"}, "the header gives no age"),
        (0.4, {"PatientAge": "010Y"}, "too small"),
        (1.58, ADULT, "too large for a patient of this age"),
        (1.58, NO_AGE, "too large for any patient"),
        (1.58, ADULT | {"EstimatedRadiographicMagnificationFactor": "1.15"}, "too large"),
        (1.06, {"PatientAge": "036M"}, "too large"),
        (None, ADULT | FIDUCIAL | {"PixelSpacing": [0.45, 0.45]}, "too small"),
        (0.5, ADULT | FIDUCIAL | {"PixelSpacing": [0.4, 0.4]}, "too small"),
        (0.5, ADULT | {"PixelSpacing": [1, 1]}, "too small"),
        (0.8, ADULT | {"PixelSpacing": [1, 1]}, "two pixel spacings"),
    ],
)
def test_a_spacing_that_cannot_be_true_gives_no_size_and_says_why(build, header, cause):
    assert_unsized(examine_film(source(build, **header), MODEL), cause)


@pytest.mark.parametrize(
    ("build", "header"),
    [
        (0.7, ADULT),
        (1.35, ADULT),
        (0.62, NO_AGE),
        (1.35, NO_AGE),
        (0.45, {"PatientAge": "002Y"}),
        (0.5, {"PatientBirthDate": "20210101"}),
        (0.6, {"PatientAge": "008Y"}),
        (1.1, {"PatientAge": "012Y"}),
    ],
)
def test_children_and_small_and_large_adults_keep_their_sizes(build, header):
    assert_sized(examine_film(source(build, **header), MODEL).analysis, build, SizeBasis.DETECTOR)


@pytest.mark.parametrize("declared", [{}, FIDUCIAL])
@pytest.mark.parametrize("stated_mm", [0.3, 0.66, 1.02, 2])
def test_an_impossible_calibration_gives_way_to_the_detector(stated_mm, declared):
    film = source(1, PixelSpacing=[stated_mm] * 2, **ADULT, **declared)
    assert_sized(examine_film(film, MODEL).analysis, 1, SizeBasis.DETECTOR)


@pytest.mark.parametrize(("detector_mm", "stated_mm"), [(0.8, 0.6), (1.5, 1.1)])
def test_a_small_or_large_adult_keeps_a_high_magnification_only_if_it_is_declared(detector_mm, stated_mm):
    film = source(detector_mm, PixelSpacing=[stated_mm] * 2, **ADULT)
    assert examine_film(film, MODEL).analysis.size_basis is not SizeBasis.CALIBRATED
    film.PixelSpacingCalibrationType = "GEOMETRY"
    assert_sized(examine_film(film, MODEL).analysis, stated_mm, SizeBasis.CALIBRATED)


def test_a_corrected_age_that_brings_the_sizes_back_makes_a_new_result():
    film = source(0.5)
    examinations = [examine_film(changed(film, PatientAge=age), MODEL) for age in ("040Y", "004Y", "005Y")]
    adult, child, older_child = (film_key(film, each.film, each.analysis) for each in examinations)
    assert adult != child == older_child


def test_a_rejected_spacing_still_gives_the_shape_of_a_pixel():
    film = examine_film(source(np.array([0.5, 0.4]), **ADULT), MODEL).film
    assert (film.spacing_mm, film.pixel_aspect) == (None, 1.25)
