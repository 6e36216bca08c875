import numpy as np
import pytest

from kubnode.datasets import Label
from kubnode.evaluation.changes import case_change, changes
from kubnode.evaluation.comparison import Pair, Tally, compare
from kubnode.evaluation.scoring import CaseUnit
from kubnode.evaluation.statistics import paired_difference


def pair(patient, found=((), ()), false=(0, 0)):
    label = Label.STONE if found[0] else Label.NORMAL
    return Pair(
        *(
            Tally(str(patient), str(patient), label, True, any(own) or bool(marks), own, sum(own), marks)
            for own, marks in zip(found, false, strict=True)
        )
    )


def verdicts(pairs):
    return {one.name: one.verdict for one in changes(compare(pairs), CaseUnit.FILM)}


def test_pairing_shows_a_difference_that_separate_intervals_hide():
    figure = compare([pair(at, false=(at % 8 + 1, at % 8)) for at in range(30)])["figures"][
        "false_marks_per_film"
    ]
    assert figure["after"]["high"] > figure["before"]["low"]
    assert figure["difference"]["value"] == -1
    assert figure["difference"]["high"] < 0


@pytest.mark.parametrize(
    ("pairs", "verdict"),
    [
        ([pair(at, ((True,), (True,))) for at in range(8)], "too few labels to tell"),
        ([pair(at, ((True,), (True,))) for at in range(80)], "about the same"),
        ([pair(at, ((True,), (at > 11,))) for at in range(40)], "worse"),
        ([pair(at, ((at > 11,), (True,))) for at in range(40)], "better"),
        ([pair("one", ((False,), (True,)))] * 40, "too few labels to tell"),
        ([pair(at % 2, ((False,), (True,))) for at in range(40)], "too few labels to tell"),
    ],
)
def test_a_verdict_needs_enough_patients(pairs, verdict):
    assert verdicts(pairs)["Sensitivity"] == verdict


def test_fewer_false_marks_are_better_and_normal_films_give_no_sensitivity():
    assert verdicts([pair(at, false=(1, 0)) for at in range(20)]) == {
        "False positives per film": "better",
        "Normal films not flagged": "better",
    }


def test_the_cases_that_differ_are_listed_with_lost_stones_first():
    pairs = [pair("same"), pair("fewer", false=(2, 0)), pair("swap", ((True, False), (False, True)))]
    assert [(case["file"], case_change(case)) for case in compare(pairs)["films"]] == [
        ("swap", "1 stone now missed; 1 stone now found"),
        ("fewer", "false positives from 2 to 0"),
    ]


def test_the_paired_interval_covers_the_true_difference():
    random, covered = np.random.default_rng(0), 0
    for _ in range(100):
        drawn = random.choice([-1, 0, 1], 30, p=[0.02, 0.9, 0.08]).tolist()
        estimate = paired_difference([(str(at), each) for at, each in enumerate(drawn)], of_shares=True)
        covered += estimate["low"] <= 0.06 <= estimate["high"]
    assert covered >= 93
