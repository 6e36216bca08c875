"""No review is lost or wrong."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kubnode.admin.audit import trail
from kubnode.admin.reviews.cases import disagreements, find_case
from kubnode.admin.reviews.records import Conclusion, Review, Verdict
from kubnode.admin.reviews.saving import ReviewError, save_review
from tests.support.cases import add_result, review, square
from tests.support.jobs import analyse, list_jobs

STONES, NO_STONE, CANNOT_TELL = Conclusion
BONE = {1: Verdict.BONE}


def actions(store):
    return [(each.action, each.party, each.detail) for each in trail(store) if "review" in each.action]


def test_a_review_keeps_each_verdict_and_each_outline(store):
    case = add_result(store, "left", "right")
    review(store, case, "ann", "stone", "phlebolith", missed=[square(200, 100)], note=" faint\0 ")

    found = find_case(store, case.job_id)
    assert (found.review.verdicts, found.review.note) == ({1: "stone", 2: "phlebolith"}, "faint")
    outlines = found.case.marks[0].outline, *found.review.missed
    assert [(each[0].top, each[0].left, each[0].area) for each in outlines] == [
        (20, 20, 64),
        (200, 100, 64),
    ]
    assert (case.model, case.month, case.station, case.modality) == ("kub one", "2026-03", "XR1", "KUB")
    assert list_jobs(store)[0].review == "false_mark_and_missed_stone"


def test_a_review_that_contradicts_itself_or_the_result_is_refused(store):
    case, clear = add_result(store, "left"), add_result(store)
    refused = [
        (clear, Review(NO_STONE, BONE), "has no mark 1"),
        (clear, Review(STONES), "no mark is accepted"),
        (case, Review(NO_STONE), "Mark 1 has no verdict"),
        (case, Review(NO_STONE, {1: Verdict.STONE}), "mark 1 is accepted"),
        (case, Review(CANNOT_TELL, {1: Verdict.STONE}), "mark 1 is accepted"),
        (case, Review(NO_STONE, {1: Verdict.CANNOT_TELL}), 'mark 1 is "cannot tell"'),
        (case, Review(NO_STONE, BONE, (square(99),)), "a stone is outlined"),
        (case, Review(STONES, BONE, (square(21),)), "lies on mark 1"),
        (case, Review(STONES, BONE, (square(99), square(100))), "outlined twice"),
        (case, Review(STONES, BONE, (square(395),)), "outside the image"),
        (case, Review(STONES, BONE, (square(99, index=1),)), "outside the image"),
        (case, Review(STONES, BONE, ({},)), "is empty"),
        (case, Review(NO_STONE, BONE, note="x" * 2001), "limit is 2,000"),
    ]
    for of, wrong, cause in refused:
        with pytest.raises(ReviewError, match=cause):
            save_review(store, of.job_id, "ann", wrong, of.result_key)

    with pytest.raises(ReviewError, match="another result"):
        save_review(store, case.job_id, "ann", Review(NO_STONE, BONE), clear.result_key)
    assert not find_case(store, case.job_id).reviews
    assert not actions(store)


def test_a_job_with_no_result_takes_no_review(store):
    analyse(store, outcome="failed")
    for number in (1, 2, 2**70):
        with pytest.raises(ReviewError, match="no result to review"):
            save_review(store, number, "ann", Review(NO_STONE), "key")


def test_saving_twice_changes_nothing_and_a_reader_can_correct_their_review(store):
    case = add_result(store, "left")
    review(store, case, "ann", missed=[square(99)])
    first = find_case(store, case.job_id).reviews[0]
    review(store, case, "ann", missed=[square(99)])
    assert find_case(store, case.job_id).reviews[0].saved_at == first.saved_at

    review(store, case, "ann", "bone")
    (saved,) = find_case(store, case.job_id).reviews
    assert saved.review == Review(NO_STONE, BONE)
    assert actions(store) == [("reviewed", "ann", "missed_stone"), ("review corrected", "ann", "false_mark")]


def test_readers_who_save_at_once_each_keep_their_review(store):
    case, readers = add_result(store, "left"), ["ann", "bo", "ann", "cy", "bo"]
    with ThreadPoolExecutor(len(readers)) as pool:
        list(pool.map(lambda reader: review(store, case, reader), readers))

    assert sorted(each.reader for each in find_case(store, case.job_id).reviews) == ["ann", "bo", "cy"]


def test_a_second_reader_overwrites_nothing_and_a_disagreement_is_listed_until_it_is_settled(store):
    case, other = add_result(store, "left", "right"), add_result(store, "left")
    review(store, case, "ann", "stone", "stone", note="two")
    review(store, case, "bo", "stone", "bone", missed=[square(99)])
    review(store, other, "ann", "bone", missed=[square(99)])
    review(store, other, "bo", "phlebolith", missed=[square(102)])

    (disputed,) = disagreements(store)
    assert disputed.differences == [
        "Mark 2: ann says stone, and bo says bone.",
        "bo outlined a missed stone that ann did not.",
    ]
    assert (list_jobs(store)[0].review, list_jobs(store)[0].review_note) == ("agree", "two")
    review(store, case, "bo", "stone", "stone")
    assert not disagreements(store)
