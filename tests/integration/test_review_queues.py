"""The random sample, the most instructive cases, and the CT that checks a film."""

from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import update

from kubnode.admin.reviews.cases import find_case
from kubnode.admin.reviews.ct_checks import ct_check, model_labelled
from kubnode.admin.reviews.queues import RESERVED_S, QueueCount, next_cases, queue_counts, release
from kubnode.config import Config, ReviewSettings
from kubnode.queue.jobs import JobOptions
from kubnode.store.tables import ReviewQueue, reservations
from tests.support.cases import INSTRUCTIVE, SAMPLE, add_result, review, reviewed_cases, sampled_cases, square

CONFIG = Config()
SETTINGS = CONFIG.review
BACKFILL = JobOptions(silent=True, backfill_id=1, backfill_study_id=1)


def take(store, reader, count=3, queue=ReviewQueue.SAMPLE, settings=SETTINGS, **options):
    return [
        case.job_id for case in next_cases(store, Config(review=settings), reader, queue, count, **options)
    ]


def in_sample_order(store, count):
    return sorted((add_result(store, *["left"] * (n % 3)) for n in range(count)), key=lambda case: case.image)


def ids(cases):
    return [getattr(each, "case", each).job_id for each in cases]


def test_readers_who_ask_at_once_get_different_cases(store):
    every = ids(in_sample_order(store, 8))
    with ThreadPoolExecutor(4) as pool:
        taken = list(pool.map(lambda reader: take(store, reader, 2), "abcd"))

    assert sorted(number for own in taken for number in own) == sorted(every)
    assert take(store, "e") == []


def test_the_cases_that_a_reader_has_preloaded_come_next_whatever_arrives(store):
    first, *later = in_sample_order(store, 3)
    assert take(store, "ann") == ids([first, *later])
    in_sample_order(store, 6)

    assert take(store, "ann", 2, exclude=[first.job_id]) == ids(later)
    assert first.job_id not in take(store, "bo", 9)
    review(store, first, "ann")
    assert take(store, "ann", 2) == ids(later)


def test_a_reservation_ends_and_a_late_review_still_counts(store):
    first, second = in_sample_order(store, 2)
    take(store, "ann", 1)
    with store.engine.begin() as connection:
        connection.execute(update(reservations).values(ends_at=reservations.c.ends_at - RESERVED_S - 1))
    assert take(store, "bo") == ids([first, second])
    release(store, "bo")
    review(store, first, "ann")

    assert take(store, "cy") == ids([second])
    assert ids(sampled_cases(store)) == ids([first])


def test_double_reading_hands_each_case_to_two_readers_and_no_more(store):
    first, second = in_sample_order(store, 2)
    take(store, "ann")
    review(store, first, "ann")

    assert take(store, "ann", double=True) == ids([second])
    assert take(store, "bo", double=True) == ids([first, second])
    assert take(store, "cy", double=True) == []


def test_a_patient_stays_in_one_queue_however_the_id_is_written_or_the_share_is_set(store):
    spread = [add_result(store, share=0.5) for _ in range(30)]
    first = add_result(store, patient="00ab12", share=SAMPLE)
    again = add_result(store, patient="AB12", name="Married^Ramona", share=INSTRUCTIVE, ct=True)

    assert {case.queue for case in spread} == set(ReviewQueue)
    assert (again.patient, again.queue) == (first.patient, ReviewQueue.SAMPLE)
    assert "ab12" not in first.patient


def test_an_image_with_no_patient_id_can_be_reviewed_but_is_in_neither_queue(store):
    case = add_result(store, "left", patient="")
    assert [take(store, "ann", queue=queue) for queue in ReviewQueue] == [[], []]
    review(store, case, "ann")

    assert ids(reviewed_cases(store)) == ids([case])
    assert not sampled_cases(store)
    assert case.queue is None


def test_a_case_that_was_picked_by_hand_counts_only_once_the_random_order_reaches_it(store):
    first, picked, third, last = in_sample_order(store, 4)
    for case in (picked, last, add_result(store, "left", share=INSTRUCTIVE)):
        review(store, case, "ann")
    assert take(store, "ann") == ids([first, third])
    assert not sampled_cases(store)

    review(store, first, "ann")
    take(store, "ann")
    assert set(ids(sampled_cases(store))) == set(ids([first, picked]))
    assert queue_counts(store, CONFIG) == {
        ReviewQueue.SAMPLE: QueueCount(waiting=1, reviewed=2, by_ct=0),
        ReviewQueue.INSTRUCTIVE: QueueCount(waiting=0, reviewed=1, by_ct=0),
    }
    review(store, third, "ann")
    assert take(store, "ann") == []
    assert len(sampled_cases(store)) == 4


def test_an_image_is_handed_out_once_for_each_model(store):
    same = {"patient": "7", "pixels": "same"}
    live, _ = add_result(store, **same), add_result(store, terms=BACKFILL, **same)
    newer = add_result(store, terms=BACKFILL, model="two", **same)

    assert sorted(take(store, "ann")) == ids([live, newer])
    assert take(store, "ann", model_digest="two") == ids([newer])
    assert take(store, "ann", modality="CT") == []


def test_a_review_outlasts_a_new_model_but_not_a_correction_of_the_patient(store):
    old = add_result(store, "left", uid="1", patient="7", pixels="a")
    misfiled = add_result(store, "left", uid="2", patient="8", pixels="b")
    for case in next_cases(store, CONFIG, "ann", ReviewQueue.SAMPLE):
        review(store, case, "ann")
    new = add_result(store, uid="1", patient="7", pixels="a", model="two")
    refiled = add_result(store, "left", uid="2", patient="9", pixels="b")

    assert ids(sampled_cases(store)) == ids([old])
    assert find_case(store, misfiled.job_id).case.is_corrected
    assert sorted(take(store, "bo", 4, double=True)) == ids([new, refiled])


def test_films_that_conflict_with_a_ct_come_first_and_then_the_unsure_marks(store):
    def film(*sides, **options):
        return add_result(store, *sides, share=INSTRUCTIVE, **options)

    plain, sure, unsure = film(), film("left", score=0.99), film("left", score=0.55)
    miss = film(patient="1")
    film("left", patient="1", ct=True, day="2026-03-20")
    film(patient="2", ct=True, day="2026-03-09")
    false = film("right", patient="2", score=1.0)

    def order(**settings):
        release(store, "ann")
        return take(store, "ann", 9, ReviewQueue.INSTRUCTIVE, ReviewSettings(**settings), modality="KUB")

    assert order() == ids([false, miss, unsure, sure, plain])
    assert order(ct_within_days=9)[:3] == ids([false, unsure, sure])
    assert queue_counts(store, CONFIG)[ReviewQueue.INSTRUCTIVE].by_ct == 2
    assert [(case.job_id, check.is_clear) for case, check in model_labelled(store, SETTINGS)] == [
        (miss.job_id, False),
        (false.job_id, True),
    ]
    review(store, false, "ann", "phlebolith")
    assert [case.job_id for case, _ in model_labelled(store, SETTINGS)] == ids([miss])


def test_a_ct_does_not_change_the_order_of_the_sample(store):
    films = sorted(
        (add_result(store, "left", patient=f"p{n}") for n in range(5)), key=lambda case: case.image
    )
    for n in range(5):
        if find_case(store, n + 1).case == films[-1]:
            add_result(store, patient=f"p{n}", ct=True)

    assert ct_check(store, SETTINGS, films[-1]).false_marks == (1,)
    assert take(store, "ann", 5, modality="KUB") == ids(films)
    assert not model_labelled(store, SETTINGS)


def test_a_ct_checks_each_side_of_the_film(store):
    film = add_result(store, "left", None, patient="1")
    add_result(store, patient="1", ct=True, day="2026-02-28")
    nearer = add_result(store, "right", patient="1", ct=True, day="2026-03-13")
    one_sided = add_result(store, "left", patient="1")

    check = ct_check(store, SETTINGS, film)
    assert (check.ct.job_id, check.days, check.false_marks, check.missed) == (nearer.job_id, 3, (1,), ())
    assert [mark.side for mark in ct_check(store, SETTINGS, one_sided).missed] == ["right"]
    assert ct_check(store, ReviewSettings(ct_within_days=2), film) is None


def test_a_ct_of_a_namesake_or_of_part_of_the_tract_clears_no_film(store):
    film = add_result(store, "left", patient="1", share=INSTRUCTIVE)
    add_result(store, patient="1", name="Other^Person", ct=True)
    add_result(store, patient="01", ct=True)
    add_result(store, patient="1", ct=True, day=None)
    assert ct_check(store, SETTINGS, film) is None

    add_result(store, patient="1", ct=True, not_assessed=["bladder"])
    assert ct_check(store, SETTINGS, film).false_marks == ()
    assert not model_labelled(store, SETTINGS)


def test_a_review_of_the_ct_counts_in_place_of_its_model(store):
    film = add_result(store, "left", patient="1", share=INSTRUCTIVE)
    ct = add_result(store, "left", patient="1", ct=True)
    assert not ct_check(store, SETTINGS, film).is_clear

    review(store, ct, "ann", "phlebolith")
    assert ct_check(store, SETTINGS, film).is_clear
    assert queue_counts(store, CONFIG)[ReviewQueue.INSTRUCTIVE].by_ct == 1
    review(store, ct, "ann", "phlebolith", missed=[square(99)])
    assert ct_check(store, SETTINGS, film).false_marks == ()
