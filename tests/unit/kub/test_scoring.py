import cv2
import numpy as np
import pytest

from kubnode.filters import blur
from kubnode.inference.components import Candidate
from kubnode.inference.kub_parameters import KUB_FEATURES, KUB_WITH_PRIOR, BladderShadow
from kubnode.kub.scoring import extract_features, may_be_a_stone, score_of

KIDNEY, BLADDER = (75, -130), (0, 115)
ZONED = KUB_WITH_PRIOR.model_copy(
    update={
        "max_share_on_pubis": 0.6,
        "bladder_shadow": BladderShadow(min_diameter_mm=40, max_edge_to_noise=1),
    }
)


def disc(radius_px):
    return cv2.circle(np.zeros((200, 200), np.float32), (100, 100), radius_px, 1.0, -1)


def features(place, score=0.6, radius_px=6, shadow=None, views=()):
    """Of a round candidate, at 0.5 mm to the pixel."""
    noise = np.random.default_rng(0).normal(0.4, 0.02, (200, 200)).astype(np.float32)
    image = noise + 0.1 * (disc(radius_px) if shadow is None else shadow)
    places = np.full((200, 200, 2), place, np.float32)
    return extract_features(Candidate(0, 0, disc(radius_px), score, views), image, places, 0.5)


def scored(*arguments, **options):
    return score_of(features(*arguments, **options), KUB_WITH_PRIOR.scorer)


def test_a_candidate_has_every_feature_that_a_manifest_may_name():
    found = features(KIDNEY)
    assert set(found) == set(KUB_FEATURES)
    assert (found["diameter_mm"], found["contrast_to_noise"]) == pytest.approx((6, 5), rel=0.15)


@pytest.mark.parametrize("place", [KIDNEY, (-75, -130), (41, -20), (0, 120)])
def test_the_released_prior_leaves_the_score_of_a_stone_in_a_usual_place(place):
    assert scored(place) == pytest.approx(0.6)


def test_the_released_prior_lowers_tiny_candidates_and_those_far_from_the_organs():
    assert scored(KIDNEY, radius_px=2) < 0.2
    assert scored((128, -160)) < 0.2
    assert scored((128, -160), 0.99) > 0.8


def test_the_views_count_as_much_as_the_first_pass():
    assert features(KIDNEY, 0.5, views=(-3, -3))["views_logit"] == pytest.approx(-2)
    assert features(KIDNEY, 0.5)["views_logit"] == 0


def test_a_lucent_centre_shows_in_the_features():
    ring = features(BLADDER, shadow=disc(6) - 0.7 * disc(3))
    assert ring["core_excess"] < -0.3 < features(BLADDER)["core_excess"]


def test_nothing_on_the_pubic_bone_is_a_stone():
    assert may_be_a_stone(features((23, 128)), ZONED)
    assert not may_be_a_stone(features((20, 150)), ZONED)
    assert may_be_a_stone(features((20, 150)), KUB_WITH_PRIOR)


def test_a_large_soft_shadow_in_the_pelvis_is_the_bladder():
    soft = blur(disc(60), 15)
    assert not may_be_a_stone(features(BLADDER, radius_px=60, shadow=soft), ZONED)
    assert may_be_a_stone(features(BLADDER, radius_px=60), ZONED)
    assert may_be_a_stone(features(KIDNEY, radius_px=60, shadow=soft), ZONED)
