import numpy as np
import pytest

from kubnode.inference.components import Candidate
from kubnode.inference.kub_parameters import KubView, KubViews
from kubnode.kub.views import with_view_logits

VIEWS = (KubView(degrees=-12, zoom=1.12, mirrored=True), KubView(degrees=30, zoom=0.89, mirrored=False))


def brightness(crops):
    """A stand-in for the stone network, whose logit is the first channel."""
    return [crops[..., :1], crops[..., :1]]


def viewed(candidates, max_pixels):
    channels = np.zeros((300, 300, 3), np.float32)
    for one in candidates:
        channels[one.mask.box] = 5 * one.mask.pixels[..., None]
    settings = KubViews(views=VIEWS, min_score=0.1, margin_px=16, max_pixels=max_pixels)
    return [one.view_logits for one in with_view_logits(candidates, channels, brightness, settings)]


def corner(top, left, score):
    """It has no symmetry, so a mask that is turned or mirrored wrongly misses it."""
    return Candidate(top, left, np.float32(np.tri(30, 36)), score)


@pytest.mark.parametrize("place", [(0, 0), (100, 200)])
def test_each_view_is_read_where_the_candidate_lies_in_it(place):
    assert viewed([corner(*place, 0.5)], 10**6) == [pytest.approx((5, 5), abs=0.4)]


def test_the_highest_scores_are_viewed_until_the_films_limit():
    candidates = [corner(20, 20, 0.2), corner(100, 100, 0.9), corner(200, 200, 0.5)]
    assert list(map(len, viewed(candidates, 2 * 2 * 64 * 64))) == [0, 2, 2]


def test_a_very_weak_candidate_costs_no_second_look():
    assert viewed([corner(20, 20, 0.05)], 10**6) == [()]
