"""The shipped models outline what a reader clicks."""

from dataclasses import replace

import numpy as np
import pytest

from kubnode.dicom.read.ct.series import read_series
from kubnode.dicom.read.film import read_film
from kubnode.geometry import Orientation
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
