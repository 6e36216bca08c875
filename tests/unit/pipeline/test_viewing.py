"""The pixels that a reader is sent, and the way back from them to the source's."""

from itertools import product

import numpy as np
import pytest

from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.write.key import pixels_digest
from kubnode.findings import Film
from kubnode.geometry import Orientation
from kubnode.pipeline.viewing import ViewedFilm, ViewedSeries, read_film, read_series
from tests.support.films import save
from tests.support.node import film
from tests.support.series import ORIENTATIONS, ct_series, save_series


def shown_and_source_places(image):
    layout = image.layout()
    shape = layout["rows"], layout["columns"]
    places = np.tensordot(layout["to_source"], np.stack([*np.indices(shape), np.ones(shape, int)]), 1)
    return np.frombuffer(image.pixels(slice(None)), "<u2").reshape(-1, *shape), tuple(places)


@pytest.mark.parametrize(("turns", "mirrored"), list(product(range(4), (False, True))))
def test_each_upright_pixel_leads_back_to_its_own_in_the_source(turns, mirrored):
    source = np.arange(1000, 1000 + 20 * 30, dtype=np.uint16).reshape(20, 30)
    image = ViewedFilm(Film(source, (0.2, 0.1)), Orientation(turns, mirrored), None)
    [shown], places = shown_and_source_places(image)
    assert np.array_equal(shown, Orientation(turns, mirrored).apply(source))
    assert np.array_equal(shown, source[places])
    assert image.layout()["pixel_size"] == ([0.1, 0.2] if turns % 2 else [0.2, 0.1])


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_ct_has_the_patients_left_on_the_right_however_it_was_stored(tmp_path, orientation):
    datasets = ct_series(orientation=orientation)
    image = ViewedSeries(read_series(save_series(datasets, tmp_path), (), None))
    shown, places = shown_and_source_places(image)
    assert np.array_equal(shown, [each.pixel_array[places] for each in datasets])
    _, row, column = np.argwhere(shown == 1000 + image.layout()["zero_hu"]).mean(axis=0)
    assert column > shown.shape[2] / 2 and row > shown.shape[1] / 2  # that stone is left, and at the back


def test_other_pixels_than_were_analysed_are_not_shown(tmp_path):
    other = pixels_digest(np.zeros((2, 2), np.uint16))
    with pytest.raises(Unreadable, match="not the ones that were analysed"):
        read_film(save(film(), tmp_path / "film.dcm"), other)
    with pytest.raises(Unreadable, match="not the ones that were analysed"):
        read_series(save_series(ct_series(), tmp_path / "ct"), (), other)


def test_side_marker_in_an_overlay_plane_is_shown():
    graphics = np.zeros((20, 30), np.uint8)
    graphics[2, 3] = 255
    [shown], _ = shown_and_source_places(
        ViewedFilm(Film(np.ones((20, 30), np.uint16)), Orientation(), graphics)
    )
    assert np.argwhere(shown == 65535).tolist() == [[2, 3]]
