"""Boxes, points and whole-film labels give the figures that they can, and no others."""

import pytest

from kubnode.datasets import Label
from kubnode.evaluation.summary import summarise
from tests.support.scores import box, boxed, mark, pointed, scored, stone

FALSE_MARK = scored(marks=[mark(box(80, 60))], patient="normal")


@pytest.mark.parametrize(
    ("stones", "mask", "finds"),
    [
        ([boxed(box(20, 20, 20, 20))], box(21, 21, 4, 4), (0,)),
        ([boxed(box(20, 20, 6, 6))], box(10, 10, 30, 30), (0,)),
        ([boxed(box(20, 20, 20, 20))], box(36, 30), ()),
        ([boxed(box(20, 20, 20, 20)), boxed(box(18, 18, 8, 8))], box(23, 23, 3, 3), (1,)),
        ([pointed(30, 30)], box(31, 28), (0,)),
        ([pointed(30, 30)], box(34, 28), ()),
        ([stone(box(20, 20)), pointed(33, 25)], box(20, 20, 16, 10), (0, 1)),
    ],
)
def test_a_mark_finds_a_box_or_a_point(stones, mask, finds):
    assert scored(stones, [mark(mask)]).marks[0].finds == finds


def test_a_box_gives_sensitivity_and_false_marks_but_no_dice_size_or_pixels():
    case = scored([boxed(box(20, 20)), pointed(70, 20)], [mark(box(20, 20))])
    figures = summarise([case, FALSE_MARK], 0.5, min_contrast=1)
    assert (
        figures["sensitivity"]["all"]["value"] == figures["positive_predictive_value"]["all"]["value"] == 0.5
    )
    assert figures["marks"]["false_per_film"]["value"] == 0.5
    absent = [
        figures["sensitivity"]["from_4_mm"],
        *(figures["outlines"][key] for key in ("mean_dice", "pooled_dice", "median_long_axis_error_mm")),
        *figures["pixels"]["stone_intervals"].values(),
    ]
    assert [each["value"] for each in absent] == [None] * 8


def test_among_boxes_only_the_outlined_stones_give_dice():
    cases = [
        scored([each(box(20, 20))], [mark(box(20, 20, 10, width))])
        for each, width in ((stone, 10), (boxed, 4))
    ]
    figures = summarise(cases, 0.5)
    assert figures["outlines"]["mean_dice"]["value"] == figures["pixels"]["stone"]["f1"] == 1


def test_a_whole_film_label_gives_figures_by_film_and_calls_no_mark_on_it_false():
    figures = summarise([scored(marks=[mark(box(20, 20))], label=Label.STONE), FALSE_MARK], 0.5)
    assert (figures["by_film"]["sensitivity"]["value"], figures["by_film"]["specificity"]["value"]) == (1, 0)
    assert figures["marks"]["false_per_film"]["of"] == 1
    assert figures["sensitivity"]["all"]["value"] is None
    assert figures["positive_predictive_value"]["all"]["value"] is None
    assert figures["pixels"]["stone"]["precision"] is None
