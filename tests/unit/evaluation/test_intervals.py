import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubnode.evaluation.statistics import median, more_cases_needed, rate, ratio, share


def width(estimate):
    return estimate["high"] - estimate["low"]


def test_independent_trials_give_the_textbook_interval():
    estimate = share((str(n), n < 320) for n in range(400))
    assert (estimate["value"], estimate["count"], estimate["of"]) == (0.8, 320, 400)
    assert (estimate["low"], estimate["high"]) == pytest.approx((0.76, 0.84), abs=0.005)


def test_many_stones_of_few_patients_prove_little():
    apart = share((str(n), n < 320) for n in range(400))
    together = share((str(n // 40), n < 320) for n in range(400))
    assert width(together) > 5 * width(apart)


def test_interval_covers_the_truth_where_patients_differ():
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(100):
        chances = random.beta(3, 1, size=40)
        estimate = share(
            (str(p), bool(hit)) for p, chance in enumerate(chances) for hit in random.random(6) < chance
        )
        covered += estimate["low"] <= 0.75 <= estimate["high"]
    assert covered >= 90


def test_perfect_score_of_ten_patients_is_not_certain():
    estimate = share((str(n % 10), True) for n in range(100))
    assert (estimate["low"], estimate["high"]) == pytest.approx((0.722, 1), abs=0.001)
    assert rate((str(n), 0) for n in range(10))["high"] == pytest.approx(0.369, abs=0.001)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), max_size=8))
def test_interval_of_a_share_mirrors_that_of_its_opposite(trials):
    trials = [("a", False), ("b", False), *trials]
    estimate, opposite = share(trials), share((patient, not holds) for patient, holds in trials)
    assert 0 <= estimate["low"] <= estimate["value"] < estimate["high"] <= 1
    assert (estimate["low"], estimate["high"]) == pytest.approx((1 - opposite["high"], 1 - opposite["low"]))


def test_one_patient_gives_no_interval_and_none_no_value():
    assert share([("a", True), ("a", False)]) == {
        "value": 0.5,
        "low": None,
        "high": None,
        "count": 1,
        "of": 2,
    }
    assert median([("a", 1), ("a", 2)])["low"] is None
    assert {each([])["value"] for each in (share, rate, ratio, median)} == {None}


def test_median_has_the_interval_of_its_order_statistics():
    estimate = median((str(n), float(n)) for n in range(1, 101))
    assert estimate["value"] == 50.5
    assert (estimate["low"], estimate["high"]) == pytest.approx((40.5, 60.5), abs=1.5)


def test_many_patients_with_equal_counts_give_the_textbook_interval():
    counts = np.random.default_rng(0).poisson(0.5, 3000)
    estimate = rate((str(n), int(count)) for n, count in enumerate(counts))
    assert width(estimate) == pytest.approx(2 * 1.96 * counts.std() / 3000**0.5, rel=0.06)


def test_the_cases_that_are_asked_for_give_the_precision():
    def estimate(cases):
        return share((str(n), n % 5 > 0) for n in range(cases))

    more = more_cases_needed(estimate(100), 100, 0.03)
    assert width(estimate(100 + more)) / 2 == pytest.approx(0.03, rel=0.1)
    assert more_cases_needed(estimate(100), 100, 0.2) == 0
    assert more_cases_needed(estimate(9), 9, 0.03) is None
