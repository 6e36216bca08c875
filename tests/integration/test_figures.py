"""The site's figures count what the random sample's first readers decided, and nothing else."""

import pytest
from sqlalchemy import update

from kubnode.admin.reviews.figures import figures_by_model
from kubnode.admin.reviews.queues import next_cases
from kubnode.config import Config
from kubnode.evaluation.statistics import share
from kubnode.store.tables import ReviewQueue, cases
from tests.support.cases import INSTRUCTIVE, add_result, review, square


def sampled(store, *sides, **details):
    case = add_result(store, *sides, **details)
    next_cases(store, Config(), "draws all", ReviewQueue.SAMPLE, 1000, double=True)
    return case


def counts(figures):
    estimates = figures.sensitivity, figures.positive_predictive_value, figures.false_marks_per_image
    return [(each["count"], each["of"]) for each in estimates]


def only(store):
    [figures] = figures_by_model(store).values()
    return figures


def test_accepted_rejected_and_missed_stones_give_the_three_figures(store):
    review(store, sampled(store, "left", "right"), "ann", "stone", "phlebolith", missed=[square(200)])
    review(store, sampled(store, "left"), "ann")
    review(store, sampled(store), "ann")
    sampled(store, "left")
    assert counts(only(store)) == [(2, 3), (2, 3), (1, 3)]


def test_the_instructive_queue_and_cases_picked_by_hand_enter_no_figure(store):
    review(store, add_result(store, "left", share=INSTRUCTIVE), "ann", "bone")
    review(store, add_result(store, "left"), "ann", "bone")
    assert figures_by_model(store) == {}


def test_an_undecided_mark_is_neither_true_nor_false_and_hides_no_rejected_one(store):
    review(store, sampled(store, "left"), "ann")
    review(store, sampled(store, "left", "right"), "ann", "bone", "cannot_tell", conclusion="cannot_tell")
    review(store, sampled(store), "ann", conclusion="cannot_tell")
    figures = only(store)
    assert counts(figures) == [(1, 1), (1, 2), (1, 2)]
    assert figures.at_worst == pytest.approx((1 / 3, 1))


def test_a_case_read_twice_counts_once_by_its_first_reader(store):
    case = sampled(store, "left")
    review(store, case, "ann", "bone")
    review(store, case, "bob")
    figures = only(store)
    assert counts(figures) == [(0, 0), (0, 1), (1, 1)]
    assert (figures.total("is_read_twice"), figures.total("is_disputed")) == (1, 1)


def test_models_and_months_are_counted_apart(store):
    review(store, sampled(store, "left", day="2026-04-02"), "ann")
    review(store, sampled(store, "left", day="2026-03-10"), "ann", "bone")
    review(store, sampled(store, model="two"), "ann", missed=[square(200)])
    models = {model.name: figures for model, figures in figures_by_model(store).items()}
    assert list(models) == ["kub two", "kub one"]
    assert counts(models["kub two"]) == [(0, 1), (0, 0), (0, 1)]
    by_month = {month: counts(own)[1] for month, own in models["kub one"].by("month").items()}
    assert list(by_month.items()) == [("2026-03", (0, 1)), ("2026-04", (1, 1))]


def test_intervals_are_by_patient(store):
    trials = [(f"P{number % 3}", number % 3 > 0) for number in range(18)]
    for patient, is_stone in trials:
        review(store, sampled(store, "left", patient=patient), "ann", "stone" if is_stone else "bone")
    apart = share((str(number), is_stone) for number, (_, is_stone) in enumerate(trials))
    assert only(store).positive_predictive_value["low"] < apart["low"] - 0.2


def test_two_patients_with_one_false_mark_each_give_no_interval(store):
    for _ in range(2):
        review(store, sampled(store, "left"), "ann", "bone")
    estimate = only(store).false_marks_per_image
    assert (estimate["value"], estimate["low"], estimate["high"]) == (1, None, None)


def test_a_classifiers_series_counts_as_one_mark_and_one_stone(store):
    positive, negative = sampled(store, ct=True), sampled(store, ct=True)
    with store.engine.begin() as connection:
        connection.execute(update(cases).filter_by(job_id=positive.job_id).values(outcome="stones"))
    for case in (positive, negative):
        review(store, case, "ann", missed=[square(100), square(200)])
    assert counts(only(store)) == [(1, 2), (1, 1), (0, 2)]
