"""The shipped models outline what a reader clicks."""

from dataclasses import replace

import numpy as np
import pytest

from kubnode.dicom.read.ct.series import read_series
from kubnode.dicom.read.film import read_film
from kubnode.geometry import Orientation
from kubnode.inference.bundle import SlidingWindowSettings
from kubnode.kub.sliding_window import SlidingWindowDetector
from kubnode.phantom.kub import make_phantom
from kubnode.pipeline.clicks import outline_in_series, outline_on_film
from kubnode.pipeline.models import load_models
from tests.support.series import ORIENTATIONS, ct_series


@pytest.fixture(scope="module")
def models():
    return load_models()


@pytest.fixture(scope="module")
def phantom():
    return make_phantom()


@pytest.mark.parametrize("orientation", [Orientation(), Orientation(1, mirrored=True), Orientation(3)])
def test_click_near_a_stones_middle_outlines_it_on_the_sources_pixels(models, phantom, orientation):
    film = read_film(phantom.dataset())
    film = replace(film, pixels=orientation.inverse.apply(film.pixels).copy(), orientation=orientation)
    for stone in phantom.stones:
        true = orientation.inverse.apply_to_mask(stone.mask, phantom.pixels.shape)
        row, column = map(round, true.centre)
        [found] = outline_on_film(models.kub, film, row + 3, column - 3).values()
        shared = np.count_nonzero(found.on(film.shape) & true.on(film.shape))
        assert 2 * shared / (found.area + true.area) > 0.7


def test_sliding_window_model_outlines_with_its_segmenter_in_a_window_around_the_click(models, phantom):
    settings = SlidingWindowSettings(spacing_mm=0.4, clahe_limit=2, window_px=100, stride_px=50)
    disc = np.hypot(*(np.indices((100, 100)) - 50)) < 10
    detector = SlidingWindowDetector(settings, None, lambda windows: [np.float32(disc)[None, ..., None]])
    [found] = outline_on_film(
        replace(models.kub, detector=detector), read_film(phantom.dataset()), 300, 620
    ).values()
    assert found.centre == pytest.approx((300, 620), abs=1)
    assert found.area == pytest.approx(disc.sum(), rel=0.1)


def test_click_outside_the_exposed_field_has_no_outline(models, phantom):
    film = read_film(phantom.dataset())
    assert outline_on_film(models.kub, replace(film, pixels=np.pad(film.pixels, 60)), 5, 5) is None


@pytest.mark.parametrize("orientation", ORIENTATIONS[::3])
def test_click_on_ct_outlines_the_stone_on_every_slice_and_soft_tissue_has_no_outline(models, orientation):
    datasets = ct_series(orientation=orientation)
    hu = np.array([each.pixel_array for each in datasets]) - 1024.0
    series = read_series(datasets)
    outline = outline_in_series(models.ct, series, *map(int, np.argwhere(hu == 700)[0]))
    drawn = np.zeros(hu.shape, bool)
    for index, mask in outline.items():
        drawn[index] = mask.on(hu.shape[1:])
    assert np.array_equal(drawn, hu == 700)
    assert outline_in_series(models.ct, series, 0, 18, 22) is None
