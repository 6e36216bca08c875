"""A CT whose header gives the wrong pixel spacing."""

from dataclasses import replace

import pytest

from kubnode.datasets.nifti import read_volume
from kubnode.findings import Outcome
from kubnode.inference.ct_parameters import CtGate
from kubnode.pipeline.models import load_ct_model


@pytest.fixture(scope="module")
def model():
    return load_ct_model()


@pytest.fixture
def scaled(shared_data):
    """A real series, whose header is scaled in the plane and along the body."""
    volume = read_volume(shared_data / "ct-series/stones-3mm/ct.nii.gz")
    return lambda across, along=1: replace(
        volume,
        hu=volume.hu[::4],
        corners_mm=volume.corners_mm[::4] * along,
        row_step_mm=volume.row_step_mm * across,
        column_step_mm=volume.column_step_mm * across,
    )


@pytest.mark.parametrize(("scale", "fault"), [(0.5, "narrow"), (0.6, "narrow"), (1.5, "wide"), (2, "wide")])
def test_a_wrong_spacing_is_skipped_with_a_capture(model, scaled, scale, fault):
    analysis = model.analyze(scaled(scale))
    assert (analysis.outcome, analysis.abdominal) == (Outcome.SKIPPED, True)
    assert f"spacing in the header ({3 * scale:.2f} mm), the body is far too {fault}" in analysis.reason


@pytest.mark.parametrize("size", [0.6, 0.8, 1, 1.15])
def test_a_body_that_is_in_proportion_is_analysed(model, scaled, size):
    assert model.analyze(scaled(size, size)).outcome is not Outcome.SKIPPED


def test_a_body_too_small_for_the_gate_is_not_called_another_part(model, scaled):
    analysis = model.analyze(scaled(0.5, 0.5))
    assert analysis.abdominal
    assert "too small" in analysis.reason


def test_a_bundle_without_the_limits_does_not_check_the_spacing(model, scaled):
    assert replace(model, gate=CtGate()).analyze(scaled(1.5)).outcome is not Outcome.SKIPPED
