import numpy as np
import pytest

from kubnode.inference.components import components
from kubnode.inference.kub_parameters import KubCandidates
from kubnode.kub.candidates import join_branches


def two_pieces(side_mm, gap_mm):
    """A square, and one of 6 mm beside it, at 0.5 mm to the pixel."""
    probability = np.zeros((160, 160), np.float32)
    edge = 20 + 2 * side_mm
    probability[20:edge, 20:edge] = 0.9
    probability[22:34, edge + 2 * gap_mm : edge + 2 * gap_mm + 12] = 0.9
    return probability


@pytest.mark.parametrize(("side_mm", "gap_mm", "stones"), [(25, 2, 1), (25, 8, 2), (10, 2, 2)])
def test_only_a_staghorn_takes_in_the_pieces_that_nearly_touch_it(side_mm, gap_mm, stones):
    assert len(components(join_branches(two_pieces(side_mm, gap_mm), 0.5, KubCandidates()))) == stones


def test_the_clefts_of_a_lone_staghorn_stay_open():
    probability = np.zeros((100, 100), np.float32)
    probability[20:80, 20:80] = 0.9
    probability[20:60, 48:52] = 0
    assert np.array_equal(join_branches(probability, 0.5, KubCandidates()), probability)
