"""The shipped CT model, on real series and on phantoms."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest

from kubnode.datasets.nifti import read_volume
from kubnode.datasets.wrap import wrap_nifti
from kubnode.dicom.read.ct.series import read_series
from kubnode.findings import Certainty, Level, Outcome, Side, Site, Volume
from kubnode.inference.bundle import BundleError, shipped_folder
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.ct.scanner import add_noise
from kubnode.phantom.stones import StonePlan
from kubnode.pipeline import examine_series
from kubnode.pipeline.models import load_ct_model, load_models, load_models_with


@pytest.fixture(scope="module")
def model():
    return load_ct_model()


@pytest.fixture(scope="module")
def phantom():
    return make_ct_phantom(pixel_mm=1.0)


def series(shared_data, name):
    return sorted((shared_data / "ct-series" / name).glob("*.dcm"))


def places(analysis):
    return [(stone.side, stone.site) for stone in analysis.stones]


def part(volume, slices):
    return replace(volume, hu=volume.hu[slices], corners_mm=volume.corners_mm[slices])


def test_real_stones_are_found_in_both_kidneys_and_in_the_dilated_right_ureter(model, shared_data):
    analysis = examine_series(wrap_nifti(shared_data / "ct-series/stones-3mm/ct.nii.gz"), model).analysis
    assert set(places(analysis)) == {
        (Side.RIGHT, Site.KIDNEY),
        (Side.LEFT, Site.KIDNEY),
        (Side.RIGHT, Site.URETER),
    }
    [ureteric] = [stone for stone in analysis.stones if stone.site is Site.URETER]
    assert (ureteric.level, ureteric.max_hu) == (Level.UPPER, 1397)


def test_plaque_clips_and_bowel_contrast_are_passed_over_and_the_pelvis_is_not_assessed(model, shared_data):
    analysis = examine_series(series(shared_data, "hcc-noncontrast"), model).analysis
    assert analysis.outcome is Outcome.NO_STONE_DETECTED
    assert {"lower ureters", "bladder"} <= set(analysis.not_assessed)
    assert analysis.partial


def test_a_gallstone_and_phleboliths_are_passed_over_at_any_dose(model, shared_data):
    volume = read_series(series(shared_data, "kits-noncontrast")).volume
    analysis = model.analyze(volume)
    assert (analysis.outcome, analysis.not_assessed) == (Outcome.NO_STONE_DETECTED, ())
    add_noise(volume.hu, 50, volume.spacing_mm[0], np.random.default_rng(0))
    assert model.analyze(volume).outcome is Outcome.NO_STONE_DETECTED


def pelvis(shared_data, name):
    return read_volume(shared_data / "ct-pelvis" / f"{name}.nii.gz")


@pytest.mark.parametrize("name", ["pelvic-ref-003", "pelvic-ref-005"])
def test_plaque_markers_and_phleboliths_that_it_learnt_from_are_no_probable_stones(model, shared_data, name):
    stones = model.analyze(pelvis(shared_data, name)).stones
    below_the_kidneys = [stone for stone in stones if stone.site is not Site.KIDNEY]
    assert len(below_the_kidneys) <= 1
    assert all(stone.certainty is Certainty.POSSIBLE for stone in below_the_kidneys)


def test_a_possible_stone_names_what_else_it_may_be(shared_data):
    stones = load_ct_model(threshold=0.1).analyze(pelvis(shared_data, "pelvic-ref-005")).stones
    low = [stone for stone in stones if stone.level is Level.LOWER]
    assert {(stone.certainty, stone.alternative) for stone in low} == {(Certainty.POSSIBLE, "phlebolith")}


def test_a_series_that_starts_at_the_bladder_is_not_taken_for_another_body_part(model, shared_data):
    analysis = model.analyze(pelvis(shared_data, "tcga-sarc-a8vf"))
    assert analysis.outcome is Outcome.NO_STONE_DETECTED
    assert "kidneys" in analysis.not_assessed


def test_the_excretory_phase_is_skipped_by_its_pixels_alone(model, shared_data):
    volume = read_series([pydicom.dcmread(file) for file in series(shared_data, "kits-excretory")]).volume
    for claimed in (True, False):
        analysis = model.analyze(replace(volume, contrast_claimed=claimed))
        assert (analysis.outcome, analysis.abdominal) == (Outcome.SKIPPED, True)
        assert "contrast" in analysis.reason
    assert "contrast" in model.analyze(replace(part(volume, slice(90, None)), contrast_claimed=False)).reason


def test_a_header_that_wrongly_claims_contrast_loses_no_stone(model, phantom):
    analysis = model.analyze(replace(phantom.volume, contrast_claimed=True))
    assert set(places(analysis)) == {(stone.side, stone.site) for stone in phantom.stones}


def test_a_portal_venous_phase_without_tags_is_skipped(model):
    assert "enhanced" in model.analyze(make_ct_phantom(slice_mm=5, pixel_mm=1.6, contrast=True).volume).reason


@pytest.mark.parametrize("slice_mm", [0.6, 3])
def test_stones_of_known_size_are_measured(model, slice_mm):
    plans = [StonePlan(Site.KIDNEY, Side.RIGHT, 6, hu=600), StonePlan(Site.KIDNEY, Side.LEFT, 18, hu=1100)]
    made = make_ct_phantom(3, plans, slice_mm, span_mm=(-160, -70))
    found = model.analyze(made.volume).stones
    assert [stone.side for stone in found] == [Side.RIGHT, Side.LEFT]
    for stone, truth in zip(found, made.stones, strict=True):
        assert stone.long_axis_mm == pytest.approx(truth.long_axis_mm, abs=max(1, slice_mm))
        assert stone.volume_mm3 == pytest.approx(truth.volume_mm3, rel=0.15)
        assert stone.mean_hu < stone.max_hu < truth.hu + 80


def test_a_mirrored_patient_has_the_same_stones_on_the_other_side(model, phantom):
    analysis = model.analyze(replace(phantom.volume, hu=phantom.hu[..., ::-1].copy()))
    assert places(analysis) == [(Side.LEFT, Site.URETER), (Side.RIGHT, Site.KIDNEY), (None, Site.BLADDER)]


def test_a_series_that_ends_in_a_stone_says_so(model, phantom):
    analysis = model.analyze(part(phantom.volume, slice(phantom.stones[0].mask.widest_slice + 1)))
    assert [stone.cut_by_edge for stone in analysis.stones] == [True]
    assert {"part of the kidneys", "middle ureters", "bladder"} <= set(analysis.not_assessed)
    assert analysis.partial
    assert not model.analyze(phantom.volume).partial


def test_a_series_of_the_pelvis_is_analysed_without_the_kidneys(model, phantom):
    analysis = model.analyze(part(phantom.volume, slice(90, None)))
    assert places(analysis) == [(None, Site.BLADDER)]
    assert "kidneys" in analysis.not_assessed


def test_a_stent_is_no_stone_and_what_it_hides_is_named(model):
    plans = [StonePlan(Site.URETER, Side.LEFT, 4, along=at, hu=1800) for at in np.linspace(0, 0.7, 110)]
    analysis = model.analyze(make_ct_phantom(0, plans, pixel_mm=1.0).volume)
    assert analysis.stones == ()
    assert "what touches the tube on the left" in analysis.not_assessed


def test_a_single_slice_in_a_dark_window_still_shows_its_stone(model, phantom):
    stone = phantom.stones[0].mask
    hu = phantom.hu[stone.widest_slice]
    pixels = np.interp(hu, (-30, 370), (0, 255)).astype(np.uint8)
    [found] = [one for one in model.candidates_on_slice(pixels, 1.0) if one.score >= 0.5]
    assert (found.mask.on(hu.shape) & stone.sections[stone.widest_slice].on(hu.shape)).any()


def drawn(*ellipses):
    rows, columns = (np.indices((200, 200)) - 100) * 2
    hu = np.full((200, 200), -1000, np.int16)
    for across, height, width, value in ellipses:
        hu[np.hypot(rows / height, (columns - across) / width) < 1] = value
    return Volume.regular(np.repeat(hu[None], 40, axis=0), 5, 2)


@pytest.mark.parametrize(
    "volume",
    [
        pytest.param(drawn((0, 100, 80, 40), (0, 95, 75, 1200), (0, 88, 68, 32)), id="head"),
        pytest.param(
            drawn(*((x, r, r, hu) for x in (-90, 90) for r, hu in ((85, -100), (70, 50), (15, 1200)))),
            id="thighs",
        ),
        pytest.param(drawn((0, 115, 170, 40), (-80, 80, 55, -820), (80, 80, 55, -820)), id="chest"),
        pytest.param(drawn(), id="air"),
    ],
)
def test_another_body_part_is_skipped(model, volume):
    analysis = model.analyze(volume)
    assert (analysis.outcome, analysis.abdominal) == (Outcome.SKIPPED, False)


def test_a_bundle_replaces_only_the_model_of_its_own_kind():
    assert load_models_with(shipped_folder("ct")).kub.identity == load_models().kub.identity
    with pytest.raises(BundleError, match="is a CT model, where a KUB model is needed"):
        load_models(kub=shipped_folder("ct"))


def test_the_bundle_is_at_most_ten_megabytes():
    assert sum(file.stat().st_size for file in shipped_folder("ct").iterdir()) <= 10_000_000
