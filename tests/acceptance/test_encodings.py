"""The shipped model gives the same findings for one film, however the film is encoded."""

import cv2
import numpy as np
import pytest

from kubnode.findings import Certainty, Outcome, Site
from kubnode.phantom.kub import make_phantom
from kubnode.pipeline import process, process_dataset
from kubnode.pipeline.models import load_models
from tests.support.encodings import ENCODINGS
from tests.support.films import full_size_cr, radiograph, reread
from tests.support.results import assert_valid, unit_range

REAL_FILM = "radiographs/abdomen/vqamed-087.jpg"
REAL_SPACING_MM = 0.4  # its true spacing is not known


@pytest.fixture(scope="module")
def model():
    return load_models()


@pytest.fixture(scope="module")
def phantom():
    return make_phantom()


@pytest.fixture(scope="module", params=["phantom", "real"])
def film(request, model):
    """A picture, its spacing, and the stones on its plainest encoding."""
    if request.param == "phantom":
        phantom = request.getfixturevalue("phantom")
        pixels, spacing_mm = phantom.pixels, phantom.spacing_mm
    else:
        path = request.getfixturevalue("shared_data") / REAL_FILM
        pixels, spacing_mm = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), REAL_SPACING_MM
    stones = process_dataset(radiograph(pixels, spacing_mm), model, ()).analysis.stones
    assert Certainty.PROBABLE in {stone.certainty for stone in stones}
    return unit_range(pixels), spacing_mm, stones


def places(stones):
    return [(stone.side, stone.site, stone.level, stone.certainty) for stone in stones]


def dice(one, other):
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))


@pytest.mark.parametrize("name", ENCODINGS)
def test_same_film_gives_the_same_stones_in_valid_objects(name, film, model, tmp_path):
    picture, spacing_mm, expected = film
    encoding = ENCODINGS[name]
    result = process([encoding.write(picture, spacing_mm, tmp_path / "film.dcm")], model)

    def compared(stone):
        """Resampling blurs the picture, so a possible mark may come or go."""
        return encoding.zoom == (1, 1) or stone.certainty is Certainty.PROBABLE

    stones, expected = result.analysis.stones, list(filter(compared, expected))
    assert places(filter(compared, stones)) == places(expected), result.analysis.reason
    segmentation = reread(result.objects["seg"])
    frames = segmentation.pixel_array.reshape(-1, segmentation.Rows, segmentation.Columns)
    outside = encoding.move(np.zeros_like(picture)) != 0
    found = [(stone, frame) for stone, frame in zip(stones, frames, strict=True) if compared(stone)]
    for (stone, frame), reference in zip(found, expected, strict=True):
        assert stone.long_axis_mm == pytest.approx(reference.long_axis_mm, rel=0.1)
        moved = encoding.move(reference.source_mask.on(picture.shape).astype(np.float32))
        assert dice(frame > 0, (moved > 0.5) & ~outside) > 0.8
    assert set(result.objects) == {"sc", "seg", "sr"} | (set() if name == "grey as RGB" else {"gsps"})
    assert_valid(result.objects, tmp_path)


def test_full_size_plate_gives_the_phantoms_own_stones(phantom, model, tmp_path):
    result = process_dataset(full_size_cr(phantom.pixels, phantom.spacing_mm), model)
    assert len(result.analysis.stones) == len(phantom.stones)
    for truth in phantom.stones:
        [stone] = [one for one in result.analysis.stones if (one.side, one.site) == (truth.side, truth.site)]
        centre_mm = np.multiply(truth.mask.centre, phantom.spacing_mm)
        assert np.multiply(stone.source_mask.centre, 0.1) == pytest.approx(centre_mm, abs=2)
    assert_valid(result.objects, tmp_path)


def test_each_half_of_a_two_film_kub_says_what_it_did_not_assess(phantom, model):
    rows = len(phantom.pixels)
    upper, lower = (
        process_dataset(radiograph(part, phantom.spacing_mm), model)
        for part in (phantom.pixels[: int(0.6 * rows)], phantom.pixels[int(0.5 * rows) :])
    )
    assert Site.KIDNEY in [stone.site for stone in upper.analysis.stones]
    assert [stone.site for stone in lower.analysis.stones] == [Site.BLADDER]
    for result, missing, seen in ((upper, "bladder", "kidney"), (lower, "kidney", "bladder")):
        not_assessed = ", ".join(result.analysis.not_assessed)
        assert missing in not_assessed
        assert seen not in not_assessed
        assert f"Not assessed: {not_assessed}." in result.objects["sc"].ImageComments


def test_pa_film_without_an_orientation_gets_no_side(phantom, model):
    source = radiograph(phantom.pixels, phantom.spacing_mm, ViewPosition="PA", PatientOrientation="")
    result = process_dataset(source, model)
    assert result.analysis.outcome is Outcome.STONES
    assert {stone.side for stone in result.analysis.stones} == {None}
    assert "No side is given" in result.objects["sc"].ImageComments
