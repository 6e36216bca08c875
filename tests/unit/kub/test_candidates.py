import numpy as np
import pytest

from kubnode.inference.components import components
from kubnode.inference.kub_parameters import KubCandidates
from kubnode.kub.candidates import join_branches, likely_outline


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


def test_a_large_stone_with_no_branches_leaves_its_neighbour_apart():
    limits, probability = KubCandidates(staghorn_max_solidity=0.92), two_pieces(25, 2)
    assert len(components(join_branches(probability, 0.5, limits))) == 2
    probability[35:55, 20:50] = 0
    assert len(components(join_branches(probability, 0.5, limits))) == 1


@pytest.mark.parametrize(("length_mm", "likely_mm", "kept_mm"), [(100, 50, 100), (100, 20, 20), (60, 30, 30)])
def test_a_very_long_piece_is_kept_whole_if_enough_of_it_is_likely(length_mm, likely_mm, kept_mm):
    outline, scores = np.zeros((2, 120, 20), np.float32)
    outline[:length_mm, 5:15], scores[:likely_mm] = 0.9, 0.5
    assert (
        np.count_nonzero(likely_outline(outline, scores, 1.0, KubCandidates(whole_from_mm=80))[:, 10])
        == kept_mm
    )
