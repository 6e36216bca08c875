import numpy as np
import pytest

from kubnode.inference.components import Candidate
from kubnode.inference.kub_parameters import KUB_WITH_PRIOR
from kubnode.kub.scoring import score_candidates


def scored(score, place, pixels=100):
    candidate = Candidate(0, 0, np.ones((1, pixels), np.float32), score)
    places = np.full((1, pixels, 2), place, np.float32)
    return score_candidates([candidate], places, 0.5, KUB_WITH_PRIOR.scorer)[0].score


@pytest.mark.parametrize("place", [(75, -130), (-75, -130), (41, -20), (0, 120)])
def test_a_stone_in_a_usual_place_keeps_its_score(place):
    assert scored(0.6, place) == pytest.approx(0.6)


def test_tiny_candidates_and_those_far_from_the_organs_score_lower():
    assert scored(0.6, (75, -130), pixels=12) < 0.2
    assert scored(0.6, (128, -160)) < 0.2
    assert scored(0.99, (128, -160)) > 0.8
