import numpy as np
import pytest

from kubnode.kub.scoring import weigh


def candidate(x, y, pixels=100):
    return np.full((pixels, 2), (x, y), np.float32)


@pytest.mark.parametrize("place", [(75, -130), (-75, -130), (41, -20), (0, 120)])
def test_a_stone_in_a_usual_place_keeps_its_score(place):
    assert weigh(0.6, candidate(*place), 0.5) == pytest.approx(0.6)


def test_specks_and_marks_at_the_rim_need_more_evidence():
    assert weigh(0.6, candidate(75, -130, pixels=12), 0.5) < 0.2
    assert weigh(0.6, candidate(128, -160), 0.5) < 0.2
    assert weigh(0.99, candidate(128, -160), 0.5) > 0.8
