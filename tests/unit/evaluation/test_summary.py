from dataclasses import asdict, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubnode.datasets import Label
from kubnode.evaluation.headlines import headlines
from kubnode.evaluation.statistics import Confusion
from kubnode.evaluation.summary import froc, summarise
from kubnode.findings import Certainty, Film, Outcome, Site
from kubnode.kub.measure import contrast_to_noise
from tests.support.datasets import painted
from tests.support.scores import FILM, box, mark, scored, stone

A, B, ELSEWHERE = box(10, 10), box(10, 22), box(80, 60)


def counts(estimate):
    return estimate["count"], estimate["of"]


def counts_by(strata):
    return {name: counts(estimate) for name, estimate in strata.items()}


@pytest.mark.parametrize(
    ("marked", "finds"),
    [
        (A, (0,)),
        (box(12, 12, 2, 2), (0,)),
        (box(19, 10), (0,)),  # a tenth of the mark
        (box(19, 9), ()),
        (box(0, 0, 60, 60), ()),  # marking a whole region finds nothing
        (box(10, 15, 10, 17), (1, 0)),
        (box(10, 16, 10, 16), (1,)),
        (ELSEWHERE, ()),
    ],
)
def test_matching_rule(marked, finds):
    assert scored([stone(A), stone(B)], [mark(marked)]).marks[0].finds == finds


def test_split_stone_is_found_once_and_outlined_by_all_its_marks():
    pieces = [mark(box(10, 10, 10, 3), 0.9, mm=3), mark(box(10, 14, 10, 6), 0.6, mm=6.5), mark(ELSEWHERE)]
    film = scored([stone(A)], pieces)
    figures = summarise([film], 0.5)
    assert counts(figures["positive_predictive_value"]["all"]) == (1, 2)
    assert counts(figures["marks"]["false_per_film"]) == (1, 1)
    outlines = {name: estimate["value"] for name, estimate in figures["outlines"].items()}
    assert outlines == pytest.approx(
        {
            "mean_dice": 180 / 190,
            "pooled_dice": 180 / 190,
            "median_long_axis_error_mm": 1.5,
            "median_long_axis_bias_mm": -1.5,
            "median_volume_error": None,
            "median_volume_bias": None,
            "right_site": 1,
            "split": 1,
        }
    )
    assert summarise([film], 0.9)["outlines"]["split"]["value"] == 0


def test_probable_marks_are_also_counted_alone():
    weak = [replace(mark(place), certainty=Certainty.POSSIBLE) for place in (B, ELSEWHERE)]
    films = [scored([stone(A), stone(B)], [mark(A), *weak]), scored([], weak, Label.UNREAD)]
    figures = summarise(films, 0.5)
    both = figures, figures["probable"]
    assert [counts(each["sensitivity"]["all"]) for each in both] == [(2, 2), (1, 2)]
    assert [counts(each["marks"]["false_per_film"]) for each in both] == [(1, 1), (0, 1)]
    assert [counts(each["marks"]["unread_films_with_none"]) for each in both] == [(0, 1), (1, 1)]
    about = {"unit": "film", "min_contrast": None, "classifier": False, "model": {"probable_threshold": 0}}
    shown = {each.name: each.value for each in headlines(figures | about)["Probable marks alone"]}
    assert shown["Probable marks per unread film"] == "0.00"


def test_a_staghorn_counts_as_one_stone_only_with_one_mark_on_most_of_it():
    marked = [[A], [box(10, 10, 10, 6), box(10, 17, 10, 3)], [box(10, 10, 2, 2)], []]
    films = [
        scored([stone(A, shape="staghorn"), stone(B)], map(mark, each), outcome=Outcome.STONES)
        for each in marked
    ]
    assert counts(summarise(films, 0.5)["staghorns_as_one_stone"]) == (1, 4)


def test_pooled_dice_weighs_large_stones_more():
    film = scored([stone(A), stone(box(50, 50, 2, 2))], [mark(A), mark(box(50, 51, 2, 2))])
    outlines = summarise([film], 0.5)["outlines"]
    assert (outlines["mean_dice"]["value"], outlines["pooled_dice"]["value"]) == (0.75, 204 / 208)


def test_each_kind_of_film_counts_where_it_should():
    films = [
        scored([stone(A)], [mark(A), mark(ELSEWHERE)]),
        scored([stone(A)], [mark(ELSEWHERE)]),
        scored([stone(A), stone(B)], outcome=Outcome.SKIPPED),
        scored([stone(A)], outcome=Outcome.FAILED),
        scored(),
        scored(marks=[mark(A)]),
        scored(outcome=Outcome.SKIPPED),
        scored(marks=[mark(A), mark(B), mark(ELSEWHERE, 0.2)], label=Label.UNREAD),
        scored(label=Label.UNREAD),
        scored(label=Label.UNREAD, outcome=Outcome.SKIPPED),
        scored(label=Label.NOT_KUB, outcome=Outcome.SKIPPED),
        scored(label=Label.NOT_KUB, outcome=Outcome.FAILED),
        scored(marks=[mark(A)], label=Label.NOT_KUB),
    ]
    figures = summarise(films, 0.5)
    assert counts(figures["sensitivity"]["all"]) == (1, 5)
    assert counts(figures["positive_predictive_value"]["all"]) == (1, 4)
    assert counts_by(figures["marks"]) == {
        "false_per_film": (3, 4),
        "false_per_stone_film": (2, 2),
        "false_per_normal_film": (1, 2),
        "per_unread_film": (2, 2),
        "unread_films_with_none": (1, 2),
    }
    assert counts_by(figures["by_film"]) == {
        "sensitivity": (2, 4),
        "sensitivity_on_a_stone": (1, 4),
        "specificity": (1, 2),
        "accuracy": (3, 6),
        "precision": (2, 3),
        "f1": (None, 5),
        "auc": (None, 6),
    }
    assert counts_by(figures["gate"]) == {"analysed": (6, 10), "not_kub_skipped": (1, 3)}
    assert [figures["pixels"][key] for key in ("tp", "fp", "fn")] == [100, 300, 400]
    assert (
        figures["pixels"]["stone_intervals"]["f1"]["value"] == figures["pixels"]["stone"]["f1"] == 200 / 900
    )


def test_stones_are_grouped_by_their_labels_and_marks_by_their_own_words():
    films = [
        scored([stone(A, Site.URETER, 3.9, 9.0, "oval")]),
        scored([stone(A, Site.URETER, 4.0, 2.5, "oval")], [mark(A, site=Site.BLADDER, mm=7)]),
        scored([stone(A, None, 25.0, 2.4)], [mark(ELSEWHERE, mm=3)]),
    ]
    figures = summarise(films, 0.5, min_contrast=2.5)
    sensitivity, predictive = figures["sensitivity"], figures["positive_predictive_value"]
    assert counts(sensitivity["from_4_mm"]) == (1, 2)
    assert counts(sensitivity["from_4_mm_and_min_contrast"]) == (1, 1)
    assert {key: counts_by(sensitivity[key]) for key in sensitivity if key.startswith("by_")} == {
        "by_size": {"under 4 mm": (0, 1), "4 to under 6 mm": (1, 1), "20 mm or more": (0, 1)},
        "by_site": {"ureter": (1, 2), "not given": (0, 1)},
        "by_contrast": {"2 to under 2.5": (0, 1), "2.5 to under 4": (1, 1), "8 or more": (0, 1)},
        "by_shape": {"oval": (1, 2), "not given": (0, 1)},
    }
    assert counts_by(predictive["by_site"]) == {"kidney": (0, 1), "bladder": (1, 1)}
    assert counts_by(predictive["by_size"]) == {"under 4 mm": (0, 1), "6 to under 10 mm": (1, 1)}


def test_size_and_contrast_are_measured_unless_given_and_no_spacing_gives_no_size():
    bare = stone(box(10, 10, 1, 12), mm=None, contrast=None)
    [measured] = scored([bare]).stones
    assert measured.long_axis_mm == pytest.approx(12, abs=0.5)
    assert measured.contrast == contrast_to_noise(FILM, bare.mask)
    assert scored([bare], film=Film(FILM.pixels)).stones[0].long_axis_mm is None


sides = st.integers(1, 19)
boxes = st.lists(st.tuples(st.integers(0, 10), sides, sides), max_size=4).map(
    lambda sizes: [box(top, 20 * place, height, width) for place, (top, height, width) in enumerate(sizes)]
)


@given(boxes, boxes)
def test_pixel_counts_equal_those_of_the_whole_film(stones, marks):
    film = scored(map(stone, stones), list(map(mark, marks)), label=Label.STONE)
    assert asdict(film.pixels) == asdict(Confusion.of(painted(*stones), painted(*marks)))


@settings(max_examples=15)
@given(st.lists(st.tuples(boxes, boxes, st.randoms()), min_size=1, max_size=4))
def test_froc_agrees_with_the_summary_at_each_threshold(drawn):
    films = []
    for stones, masks, random in drawn:
        marks = [mark(mask, random.choice([0.2, 0.5, 0.8])) for mask in masks]
        labelled = [stone(mask, mm=random.choice([3, 5])) for mask in stones]
        films += [scored(labelled, marks), scored(marks=marks, label=Label.UNREAD)]
    for point in froc(films, thresholds=(0.1, 0.5, 0.9)):
        figures = summarise(films, point["threshold"])
        assert point["sensitivity_all"] == figures["sensitivity"]["all"]["value"]
        assert point["sensitivity_from_4_mm"] == figures["sensitivity"]["from_4_mm"]["value"]
        assert point["false_marks_per_film"] == figures["marks"]["false_per_film"]["value"]
        assert point["marks_per_unread_film"] == figures["marks"]["per_unread_film"]["value"]
        assert point["unread_films_with_none"] == figures["marks"]["unread_films_with_none"]["value"]
