import numpy as np
import pytest

from kubnode.geometry import Mask, Orientation
from kubnode.inference.bundle import SlidingWindowSettings
from kubnode.kub import atlas
from kubnode.kub.anatomy import AnatomyMap, ViewClass
from kubnode.kub.preprocess import WorkingFilm
from kubnode.kub.sliding_window import SlidingWindowDetector, cut, prepare

SETTINGS = SlidingWindowSettings(spacing_mm=0.5, clahe_limit=2, window_px=100, stride_px=50)
TOP_MM, LEFT_MM = -260, -170


def film(*spots_mm, shape=(840, 680), top_mm=TOP_MM, radius_mm=4):
    """A film aligned with the atlas. Returns it, its anatomy, and where its bright spots are."""
    rows, columns = (np.indices(shape, np.float32) + 0.5) * SETTINGS.spacing_mm
    places = np.dstack([columns + LEFT_MM, rows + top_mm])
    bright = np.zeros(shape, bool)
    for spot in spots_mm:
        bright |= np.linalg.norm(places - spot, axis=2) < radius_mm
    image = np.where(bright, 1, 0.3).astype(np.float32)
    working = WorkingFilm(image, SETTINGS.spacing_mm, np.s_[: shape[0], : shape[1]], Orientation())
    return working, AnatomyMap(ViewClass.FRONTAL, 0, places), bright


def by_brightness(score=0.9):
    return SlidingWindowDetector(
        SETTINGS,
        classifier=lambda windows: [score * (windows.max(axis=(1, 2)) > 0.8)],
        segmenter=lambda windows: [(windows > 0.8).astype(np.float32)],
    )


@pytest.mark.parametrize("radius_mm", [2, 35])
def test_overlapping_windows_merge_into_one_exact_outline_for_each_stone(radius_mm):
    working, anatomy, bright = film((-80, -135), (78, -110), radius_mm=radius_mm)
    found = by_brightness().detect(working, anatomy)
    assert [one.score for one in found] == pytest.approx([0.9, 0.9])
    masks = [Mask.of(one.probability >= 0.5, one.top, one.left).on(working.shape) for one in found]
    np.testing.assert_array_equal(masks[0] | masks[1], bright)


def test_nothing_is_outlined_in_a_window_that_the_classifier_rejects():
    assert by_brightness(score=0.4).detect(*film((-80, -135))[:2]) == []


@pytest.mark.parametrize("spot_mm", [(10, -130), (100, 10), (0, 130)], ids=["spine", "ilium", "bladder"])
def test_bone_and_all_below_the_crests_is_passed_over(spot_mm):
    assert by_brightness().detect(*film(spot_mm)[:2]) == []


def test_windows_cover_the_zones_above_the_pelvis_and_keep_to_their_side():
    working, anatomy, _ = film()
    regions = prepare(working.image, anatomy.places, SETTINGS)
    covered = np.zeros(working.shape, bool)
    midline = -LEFT_MM / SETTINGS.spacing_mm
    for top, left in regions.corners:
        covered[top : top + 100, left : left + 100] = True
        assert left + 100 <= midline + 1 or left >= midline - 1
    assert covered[atlas.in_urinary_zones(anatomy.places) & regions.searched].all()
    assert anatomy.places[covered][:, 1].max() <= by_brightness().lowest_mm
    assert not regions.image[atlas.in_zone("spine", anatomy.places)].any()


def test_a_film_of_the_pelvis_alone_has_no_windows():
    assert by_brightness().detect(*film((0, 130), shape=(400, 680), top_mm=0)[:2]) == []


def test_a_film_shorter_than_a_window_is_still_searched():
    assert len(by_brightness().detect(*film((80, -130), shape=(60, 680), top_mm=-145)[:2])) == 1


def test_a_cut_beyond_the_edge_is_filled_with_zeros():
    pixels = np.arange(1, 5).reshape(2, 2)
    assert cut(pixels, (-1, 1), 3).tolist() == [[0, 0, 0], [2, 0, 0], [4, 0, 0]]
