"""Made-up results for readers to review, with no pixels."""

from uuid import uuid4

import numpy as np
from sqlalchemy import update

from kubnode.admin.reviews.cases import find_case, read_cases
from kubnode.admin.reviews.figures import figures_by_model
from kubnode.admin.reviews.images import case_images, fetch_images
from kubnode.admin.reviews.records import Conclusion, Review, Verdict
from kubnode.admin.reviews.saving import save_review
from kubnode.config import load_config
from kubnode.geometry import Mask, outline_to_json
from kubnode.queue.attempts import claim_job, commit_job
from kubnode.queue.jobs import PatientStudy
from kubnode.service.worker import earlier_results
from kubnode.store.audit import digest
from kubnode.store.tables import cases, jobs
from tests.support.jobs import queue
from tests.support.programs import wait_until

SHAPE = (1, 400, 300)
SAMPLE, INSTRUCTIVE = 1, 0  # as a `share`


def square(top, left=20, size=8, index=0):
    return {index: Mask(top, left, np.ones((size, size), bool))}


def add_result(
    store,
    *sides,
    patient=None,
    name="Quimby^Ramona",
    day="2026-03-10",
    share=SAMPLE,
    ct=False,
    score=0.9,
    model="one",
    pixels=None,
    not_assessed=(),
    **received,
):
    """A finished job with a mark on each of `sides`. Returns its case."""
    patient = uuid4().hex if patient is None else patient
    subject = PatientStudy(
        "CR", patient or None, name, filing=digest(patient, name), study_date=day, station="XR1"
    )
    job_id, pixels = queue(store, subject=subject, **received), pixels or uuid4().hex
    if ct:
        with store.engine.begin() as connection:
            connection.execute(update(jobs).where(jobs.c.id == job_id).values(study_id=job_id))
    stone = {"site": "kidney", "level": None, "certainty": "probable", "score": score, "long_axis_mm": 4.0}
    stones = [
        stone | {"number": number, "side": side, "row": 20 * number + 4, "column": 24}
        for number, side in enumerate(sides, start=1)
    ]
    marks = [{"slice": 0, "outline": outline_to_json(square(20 * each["number"]))} for each in stones]
    outcome, attempt = "stones" if sides else "no_stone_detected", claim_job(store)
    key = digest(pixels, model, patient)
    summary = {
        "outcome": outcome,
        "stones": stones,
        "not_assessed": list(not_assessed),
        "model": {"name": "kub", "version": model, "digest": model, "threshold": 0.5},
    }
    result = {
        "outcome": outcome,
        "key": key,
        "objects": {kind: f"{key}.{kind}" for kind in attempt.kinds},
        "summary": summary,
        "geometry": {"shape": SHAPE, "orientation": [0, False], "marks": marks},
        "pixels_digest": pixels,
        "replaces": frozenset(one.key for one in earlier_results(attempt) if one.key != key),
    }
    commit_job(store, attempt, result, sample_share=share)
    return find_case(store, job_id).case


def reviewed_cases(store, *where):
    with store.reading() as connection:
        return read_cases(connection, cases.c.readings > 0, *where)


def sampled_cases(store):
    """Those that the figures count."""
    found = reviewed_cases(store, cases.c.is_sampled, ~cases.c.is_corrected)
    assert len(found) == sum(len(each.cases) for each in figures_by_model(store).values())
    return found


def review(store, case, reader, *verdicts, missed=(), conclusion=None, note=""):
    """With no `verdicts`, every mark is accepted."""
    by_mark = dict(enumerate(map(Verdict, verdicts or ["stone"] * len(case.marks)), start=1))
    has_stone = missed or Verdict.STONE in by_mark.values()
    conclusion = Conclusion(conclusion or ("stones" if has_stone else "no_stone"))
    save_review(store, case.job_id, reader, Review(conclusion, by_mark, tuple(missed), note), case.result_key)


def fetched(node, job_id):
    store, config = node.store, load_config(node.file)
    fetch_images(store, config, job_id, "ann")
    wait_until(lambda: case_images(store, config, job_id).state != "fetching", "the fetch to end")
    return case_images(store, config, job_id)
