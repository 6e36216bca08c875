import numpy as np
import pytest

from kubnode.filters import blur
from kubnode.inference.kub_parameters import UreterContrast
from kubnode.kub import atlas
from kubnode.kub.ureter_contrast import brightest_columns, shows_contrast

LIMITS = UreterContrast(min_contrast_to_noise=4.5, min_length_mm=80, min_width_mm=3.3)


def film(spacing_mm, brighter):
    """Noise, made brighter where `brighter(mm across from the left ureter, level)` holds."""
    across, down = np.meshgrid(np.arange(-150, 150, spacing_mm), np.arange(-200, 160, spacing_mm))
    ureter_x, ureter_y = np.array(atlas.URETER).T
    drawn = brighter(across - np.interp(down, ureter_y, ureter_x), down)
    noise = np.random.default_rng(0).normal(0, 0.01, across.shape)
    image = blur(np.float32(0.4 + 0.1 * drawn), 0.3 / spacing_mm) + np.float32(noise)
    return image, np.float32(np.dstack([across, down])), spacing_mm


@pytest.mark.parametrize("spacing_mm", [0.25, 0.5])
@pytest.mark.parametrize("width_mm", [4, 8])
def test_a_column_along_a_ureter_is_measured_and_called_contrast(width_mm, spacing_mm):
    drawn = film(spacing_mm, lambda off, level: (abs(off) < width_mm / 2) & (abs(level + 20) < 60))
    _, left = brightest_columns(*drawn, LIMITS.min_contrast_to_noise)
    assert (left.length_mm, left.width_mm) == (pytest.approx(120, abs=8), pytest.approx(width_mm, abs=0.6))
    assert shows_contrast(*drawn, LIMITS)
    assert not shows_contrast(*drawn, None)


@pytest.mark.parametrize(
    "brighter",
    [
        pytest.param(lambda off, level: abs(off) < 1.1, id="a stent"),
        pytest.param(lambda off, level: off < 0, id="the edge of the psoas"),
        pytest.param(lambda off, level: (abs(off) < 3) & (abs(level) < 20), id="a short stone"),
        pytest.param(lambda off, level: abs(off - 70) < 3, id="a drain in the flank"),
    ],
)
def test_other_bright_things_are_not_contrast(brighter):
    assert not shows_contrast(*film(0.5, brighter), LIMITS)


def test_a_field_without_the_ureters_has_no_column():
    image, places, spacing_mm = film(0.5, lambda off, level: abs(off) < 3)
    assert brightest_columns(image[:100], places[:100], spacing_mm, 4.5) == []
