import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kubnode.findings import Film, SizeBasis
from kubnode.geometry import Mask, Orientation
from kubnode.inference.components import components
from kubnode.kub.measure import axes, contrast_to_noise
from kubnode.kub.preprocess import WorkingFilm, exposed_field, normalise


def busy(shape, seed=0):
    return np.random.default_rng(seed).integers(1000, 3000, shape).astype(np.uint16)


def ellipse(shape, centre, half_axes, angle=0):
    return cv2.ellipse(np.zeros(shape, np.uint8), centre, half_axes, angle, 0, 360, 1, -1) > 0


@pytest.mark.parametrize("grey", [0, 2000, 60000])
def test_borders_of_any_grey_are_left_out(grey):
    pixels = np.pad(busy((300, 200)), ((40, 7), (0, 90)), constant_values=grey)
    assert exposed_field(pixels) == (slice(40, 340), slice(0, 200))


def test_a_border_inside_padding_is_left_out_with_its_lettering():
    pixels = np.pad(np.pad(busy((300, 200)), 30, constant_values=500), 25)
    pixels[35:50, 100:110] = 4000
    assert exposed_field(pixels) == (slice(55, 355), slice(55, 255))


def test_a_blank_film_is_all_field():
    assert exposed_field(np.full((50, 40), 7, np.uint16)) == (slice(0, 50), slice(0, 40))
    assert not normalise(np.full((50, 40), 7, np.float32)).any()


def test_gain_and_offset_make_no_difference():
    image = busy((90, 90)).astype(np.float32)
    np.testing.assert_allclose(normalise(image * 13 + 500), normalise(image), atol=1e-5)


@settings(max_examples=40)
@example(orientation=Orientation(), spacing=(0.625, 0.125), centre=(90, 90))
@given(
    orientation=st.builds(Orientation, st.integers(0, 3), st.booleans()),
    spacing=st.tuples(st.floats(0.12, 0.7), st.floats(0.12, 0.7)),
    centre=st.tuples(st.integers(90, 210), st.integers(90, 290)),
)
def test_an_outline_comes_back_to_the_pixels_that_it_left(orientation, spacing, centre):
    film = Film(busy((400, 300)), spacing, SizeBasis.DETECTOR)
    stone = Mask.of(ellipse(film.shape, centre, (40, 25), 30))
    working = WorkingFilm.of(film, (slice(20, 380), slice(35, 290)), orientation, spacing[1], 0.5)

    [found] = components(working.from_source(stone, film.shape))
    back = working.to_source(found.top, found.left, found.probability)

    assert np.abs(np.subtract(back.centre, stone.centre)).max() < 0.5
    assert np.count_nonzero(back.on(film.shape) ^ stone.on(film.shape)) < 0.05 * stone.area


def test_neighbouring_candidates_keep_their_own_outlines_and_scores():
    probability, scores = np.zeros((2, 20, 20), np.float32)
    probability[5:9, 3:8], probability[5:9, 10:14], probability[15, 15] = 0.9, 0.8, 1
    scores[:, :9], scores[:, 9:] = 0.7, 0.2
    left, right = components(probability, scores)
    assert (left.score, right.score) == pytest.approx((0.7, 0.2))
    assert [np.count_nonzero(one.probability >= 0.5) for one in (left, right)] == [20, 16]


@pytest.mark.parametrize("angle", [0, 25, 45, 90])
def test_axes_do_not_depend_on_the_angle(angle):
    mask = Mask.of(ellipse((200, 200), (100, 100), (60, 20), angle))
    assert axes(mask, (0.1, 0.1)) == pytest.approx((12.1, 4.1), abs=0.2)


def test_axes_follow_unequal_spacing():
    mask = Mask.of(ellipse((200, 200), (100, 100), (30, 30)))
    assert axes(mask, (0.4, 0.2)) == pytest.approx((24.3, 12.3), abs=0.3)


def test_contrast_is_measured_above_a_sloping_background():
    inside = ellipse((120, 120), (60, 60), (12, 12))
    pixels = np.random.default_rng(0).normal(2000, 20, inside.shape) + 9 * np.arange(120) + 60 * inside
    film = Film(pixels.astype(np.uint16), (0.5, 0.5), SizeBasis.DETECTOR)
    assert contrast_to_noise(film, Mask.of(inside)) == pytest.approx(3, abs=0.25)
