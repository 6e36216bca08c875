"""Matching, on films whose pixels are millimetres of the atlas."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from pydicom import Dataset

from kubnode.compare.changes import compare, reason_not_to_compare, second_look
from kubnode.compare.places import AlignedStudy
from kubnode.findings import (
    Analysis,
    AtlasMap,
    ComparisonLimits,
    Film,
    FilmStone,
    ModelIdentity,
    Outcome,
    SideBasis,
    SizeBasis,
)
from kubnode.geometry import Mask
from kubnode.kub import atlas
from kubnode.report.comparison import summarise_comparison

MODEL = ModelIdentity("kub", "1", "digest", 0.02)
LEFT_KIDNEY, RIGHT_KIDNEY = (80, -140), (-80, -140)
LEFT_UPPER_URETER, LEFT_LOWER_URETER, RIGHT_LOWER_URETER = (42, -50), (50, 95), (-50, 95)
BLADDER = (5, 125)


def study(*marks, top=-240, bottom=180, left=-170, unmarked=(), model=MODEL, **values):
    """A mark is a place, then a length and a score. The same body lies behind every film."""
    body = cv2.GaussianBlur(np.random.default_rng(0).normal(2000, 900, (600, 600)), (0, 0), 3)
    pixels, stones = body[top + 300 : bottom + 300, left + 300 : 470].copy(), []
    rows, columns = np.indices(pixels.shape)
    for number, mark in enumerate([*marks, *unmarked], start=1):
        place, length, score = (*mark, *(8, 0.9)[len(mark) - 1 :])
        inside = np.hypot(columns + left - place[0], rows + top - place[1]) < length / 2
        pixels[inside] += 500
        site, level = atlas.site_of(place, length)
        stones.append(
            FilmStone(number, atlas.side_of(place), site, level, length, length, score, Mask.of(inside))
        )
    places = AtlasMap(
        np.dstack([columns + left, rows + top]).astype(float), (slice(0, len(pixels)), slice(0, 170 - left))
    )
    values = {"size_basis": SizeBasis.DETECTOR, "side_basis": SideBasis.TAG} | values
    analysis = Analysis(Outcome.STONES, model, tuple(stones[: len(marks)]), atlas=places, **values)
    return AlignedStudy(
        Film(pixels.astype(np.uint16), (1, 1), SizeBasis.DETECTOR), second_look(analysis, 0.3)
    )


def changes(earlier, later):
    return [stone.change for stone in compare(earlier, later).stones]


def test_a_stone_is_matched_by_the_anatomy_whatever_the_field_and_the_breath():
    assert changes(study([LEFT_KIDNEY]), study([(82, -125)], top=-190, left=-120)) == ["unchanged"]


@pytest.mark.parametrize(
    ("start", "end"),
    [(LEFT_KIDNEY, LEFT_UPPER_URETER), (LEFT_UPPER_URETER, LEFT_LOWER_URETER), (LEFT_KIDNEY, BLADDER)],
)
def test_a_stone_moves_down_its_own_side(start, end):
    assert changes(study([start]), study([end])) == ["moved"]


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ([LEFT_UPPER_URETER], [RIGHT_LOWER_URETER]),
        ([LEFT_KIDNEY], [RIGHT_KIDNEY]),
        ([LEFT_LOWER_URETER], [LEFT_UPPER_URETER]),
        ([BLADDER], [LEFT_LOWER_URETER]),
        ([LEFT_KIDNEY, 20], [LEFT_LOWER_URETER, 5]),
    ],
)
def test_no_stone_moves_across_or_up_or_into_another_size(start, end):
    assert changes(study(start), study(end)) == ["new", "not_seen"]


def test_stones_are_matched_one_to_one_and_keep_the_later_numbers():
    earlier, later = study([(80, -150)], [RIGHT_KIDNEY]), study([(80, -132)], [(80, -152)])
    found = [
        (stone.number, stone.change, stone.earlier and stone.earlier.stone.number)
        for stone in compare(earlier, later).stones
    ]
    assert found == [(1, "new", None), (2, "unchanged", 1), (3, "not_seen", 2)]


def test_a_score_that_crosses_the_threshold_is_no_change():
    strong, faint = study([LEFT_KIDNEY, 8, 0.31]), study([(80, -128), 12, 0.1])
    assert (faint.analysis.outcome, faint.analysis.stones) == (Outcome.NO_STONE_DETECTED, ())
    for earlier, later in ((strong, faint), (faint, strong)):
        [stone] = compare(earlier, later).stones
        assert (stone.change, stone.sizes_compared) == ("unchanged", False)
    assert changes(faint, faint) == changes(faint, study()) == []


def test_a_weak_mark_on_one_film_alone_shows_no_change():
    weak = study([LEFT_KIDNEY, 8, 0.35])
    assert changes(weak, study()) == changes(study(), weak) == ["not_assessed"]


def test_an_opacity_that_both_films_show_is_no_change_though_only_one_has_a_mark():
    marked, unmarked = study([LEFT_KIDNEY]), study(unmarked=[[LEFT_KIDNEY]], top=-200)
    assert changes(marked, unmarked) == changes(unmarked, marked) == ["unchanged"]


@pytest.mark.parametrize(
    ("was", "now", "change"),
    [(5, 7.4, "unchanged"), (5, 8, "larger"), (20, 24, "unchanged"), (20, 14, "smaller")],
)
def test_a_size_changes_only_beyond_the_repeatability(was, now, change):
    assert changes(study([LEFT_KIDNEY, was]), study([LEFT_KIDNEY, now])) == [change]


def test_the_repeatability_is_the_bundles():
    exact = replace(MODEL, comparison=ComparisonLimits(repeatability_mm=0.5, repeatability_share=0.05))
    assert changes(study([LEFT_KIDNEY, 5]), study([LEFT_KIDNEY, 6], model=exact)) == ["larger"]


@pytest.mark.parametrize("basis", [SizeBasis.CALIBRATED, None])
def test_sizes_with_different_bases_are_not_compared(basis):
    [stone] = compare(study([LEFT_KIDNEY, 8]), study([LEFT_KIDNEY, 14], size_basis=basis)).stones
    assert (stone.change, stone.sizes_compared) == ("unchanged", False)


@pytest.mark.parametrize(
    ("limits", "change"),
    [
        ({"top": -100}, "not_assessed"),
        ({"not_assessed": ("kidneys",)}, "not_assessed"),
        ({"not_assessed": ("part of the kidneys",), "top": -150}, "not_assessed"),
        ({"not_assessed": ("part of the kidneys",), "top": -170}, None),
        ({"not_assessed": ("right kidney", "bladder")}, None),
    ],
)
def test_what_one_study_did_not_cover_is_not_assessed(limits, change):
    whole, limited = study([LEFT_KIDNEY]), study(**limits)
    assert changes(whole, limited) == [change or "not_seen"]
    assert changes(limited, whole) == [change or "new"]


def test_a_stone_has_not_moved_from_a_place_that_is_out_of_view():
    assert changes(study([LEFT_KIDNEY]), study([LEFT_LOWER_URETER], top=-60)) == ["new", "not_assessed"]


def test_a_film_that_may_be_mirrored_is_not_compared():
    assert "mirrored" in reason_not_to_compare(study().analysis, study(side_basis=SideBasis.UNKNOWN).analysis)


def words(earlier, later):
    return summarise_comparison(compare(earlier, later), (Dataset(), ()), (Dataset(), ()))["report"].split(
        "IMPRESSION"
    )[1]


def test_the_impression_calls_no_stone_unchanged_whose_size_was_not_compared():
    said = words(study([LEFT_KIDNEY, 10]), study([LEFT_KIDNEY, 16], size_basis=SizeBasis.CALIBRATED))
    assert "size not compared" in said
    assert "unchanged" not in said


def test_the_impression_names_a_ureteric_stone_that_is_still_there():
    said = words(study([LEFT_LOWER_URETER, 7]), study([LEFT_LOWER_URETER, 8]))
    assert "8 mm stone over the left lower ureter: no measurable change, previously 7 mm." in said


def test_a_stone_on_a_film_of_the_pelvis_may_have_come_from_above():
    said = words(study([LEFT_UPPER_URETER]), study([LEFT_LOWER_URETER], [RIGHT_LOWER_URETER], top=0))
    assert "left lower ureter: new here; it may have come from the left upper ureter" in said
    assert "New 8 mm stone over the right lower ureter." in said
