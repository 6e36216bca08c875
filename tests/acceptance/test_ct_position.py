"""A CT whose header gives the wrong patient position."""

from dataclasses import replace

import numpy as np
import pytest

from kubnode.ct.classifier import SliceClassifier
from kubnode.datasets.nifti import read_volume
from kubnode.dicom.read.ct.series import read_series
from kubnode.dicom.write.ct_images import ct_datasets
from kubnode.findings import Outcome
from kubnode.inference.bundle import SliceClassifierSettings
from kubnode.phantom.ct import make_ct_phantom
from kubnode.pipeline import examine_series
from kubnode.pipeline.models import load_ct_model

SIDE, BACK, FEET = "on its side", "front and back", "head and feet"
# Quarter turns about the table's length, whether head and feet are swapped, and what the reason names.
POSITIONS = {
    "prone": (2, False, {BACK}),
    "feet first": (0, True, {FEET}),
    "prone and feet first": (2, True, {BACK, FEET}),
    "on one side": (1, False, {SIDE}),
    "on the other side": (3, False, {SIDE}),
    "on one side and feet first": (1, True, {SIDE, FEET}),
    "on the other side and feet first": (3, True, {SIDE, FEET}),
}
# Of each real series, the slices of the upper abdomen or of the pelvis.
CROPS = [
    ("ct-series/hcc-noncontrast", slice(20, None)),
    ("ct-series/kits-noncontrast", slice(60, 90)),
    ("ct-series/kits-excretory", slice(30, 80)),
    ("ct-series/stones-3mm/ct.nii.gz", slice(45)),
    ("ct-pelvis/colonography-0518.nii.gz", slice(85, None)),
    ("ct-pelvis/pelvic-ref-002.nii.gz", slice(64, None)),
    ("ct-pelvis/pelvic-ref-003.nii.gz", slice(45, 90)),
    ("ct-pelvis/pelvic-ref-005.nii.gz", slice(36)),
    ("ct-pelvis/tcga-lihc-a10w.nii.gz", slice(10, 32)),
    ("ct-pelvis/tcga-sarc-a8vf.nii.gz", slice(None)),
]


@pytest.fixture(scope="module")
def model():
    return load_ct_model()


@pytest.fixture(scope="module")
def phantom():
    return make_ct_phantom(slice_mm=5, pixel_mm=1.6).volume


def lying(volume, position):
    """The voxels turn, and the header stays."""
    turns, end_for_end, _ = POSITIONS[position]
    hu = volume.hu[::-1, :, ::-1] if end_for_end else volume.hu
    return replace(volume, hu=np.rot90(hu, turns, (1, 2)).copy())


def through_dicom(volume, model):
    return examine_series(list(ct_datasets(volume, {"PatientID": "1"}, "position")), model).analysis


def faults(analysis):
    return {fault for fault in (SIDE, BACK, FEET) if fault in (analysis.reason or "")}


def assert_skipped_with_a_capture(analysis, position):
    assert (analysis.outcome, analysis.abdominal) == (Outcome.SKIPPED, True), position
    assert faults(analysis) == POSITIONS[position][2], position


@pytest.mark.parametrize("position", POSITIONS)
def test_a_wrong_position_is_skipped_and_named(model, phantom, position):
    assert_skipped_with_a_capture(through_dicom(lying(phantom, position), model), position)


def test_a_classifier_is_not_served_a_wrong_position(model, phantom):
    def network(batch):
        pytest.fail("the classifier ran")

    model = replace(model, detector=SliceClassifier(SliceClassifierSettings(size_px=16), network))
    assert_skipped_with_a_capture(model.analyze(lying(phantom, "feet first")), "feet first")
    assert BACK in model.slices_to_classify(lying(phantom, "prone"))


def test_a_prone_patient_with_a_true_header_has_the_same_stones(model, phantom):
    _, rows, columns = phantom.hu.shape
    prone = replace(
        lying(phantom, "prone"),
        corners_mm=phantom.places_mm([(at, rows - 1, columns - 1) for at in range(len(phantom.hu))]),
        row_step_mm=-phantom.row_step_mm,
        column_step_mm=-phantom.column_step_mm,
    )
    places = [
        [(stone.side, stone.site) for stone in through_dicom(volume, model).stones]
        for volume in (prone, phantom)
    ]
    assert places[0] == places[1] != []


@pytest.mark.parametrize(("name", "slices"), CROPS, ids=[name.split("/")[1] for name, _ in CROPS])
def test_part_of_a_real_series_is_skipped_for_its_position_only_when_turned(model, shared_data, name, slices):
    path = shared_data / name
    volume = read_series(sorted(path.glob("*.dcm"))).volume if path.is_dir() else read_volume(path)
    slices = slice(slices.start, slices.stop, max(1, round(9 / volume.depths_mm[1])))
    volume = replace(volume, hu=volume.hu[slices], corners_mm=volume.corners_mm[slices])
    assert faults(model.analyze(volume)) == set()
    for position in ("prone", "feet first", "on one side and feet first"):
        assert_skipped_with_a_capture(model.analyze(lying(volume, position)), position)
