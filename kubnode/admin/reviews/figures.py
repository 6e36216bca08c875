"""The site's figures: how each model did on the reviewed cases of the random sample."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Row, func, select

from kubnode.admin.reviews.cases import disagreements
from kubnode.admin.reviews.records import Conclusion, Review, Verdict
from kubnode.evaluation.statistics import Estimate, more_cases_needed, rate, share
from kubnode.store.database import Store
from kubnode.store.tables import JobState, cases, jobs, reviews

PRECISIONS = (0.1, 0.05, 0.025)  # half of an interval's width
FEWEST_PATIENTS = 10  # a bootstrap of fewer gives a rate too narrow an interval

# The outlines are only counted, since reading thousands of them would take most of the page's time.
_SAMPLE = (
    select(
        *cases.c["job_id", "modality", "model", "model_digest", "threshold", "outcome"],
        *cases.c["image", "patient", "month", "station", "readings"],
        *reviews.c["conclusion", "verdicts"],
        func.json_array_length(cases.c.findings["marks"]).label("marks"),
        func.json_array_length(reviews.c.missed).label("missed"),
    )
    .select_from(reviews.join(cases))
    .where(cases.c.is_sampled, ~cases.c.is_corrected)
    .order_by(reviews.c.id.desc())
)


class ModelKey(NamedTuple):
    """Another threshold gives other marks, and so other figures."""

    modality: str
    name: str
    digest: str
    threshold: float

    @property
    def in_url(self) -> str:
        return f"{self.modality}-{self.digest[:16]}-{self.threshold}"


@dataclass(frozen=True)
class CaseCounts:
    """One case, by its first reader. Leaving out the disputed cases would leave out the hard ones."""

    patient: str
    month: str
    station: str | None
    found: int  # accepted marks
    false: int
    undecided: int  # marks that are neither accepted nor rejected
    missed: int
    is_judged: bool  # False if the reader could tell nothing about it
    is_whole: bool  # a classifier's positive, which counts as one mark on the whole series
    is_read_twice: bool
    is_disputed: bool

    @staticmethod
    def of(row: Row[*tuple[Any, ...]], is_disputed: bool) -> CaseCounts:
        review = Review(
            Conclusion(row.conclusion), {int(mark): Verdict(said) for mark, said in row.verdicts.items()}
        )
        found, false, marks, missed = len(review.accepted), len(review.rejected), row.marks, row.missed
        if is_whole := row.outcome == "stones" and not marks:
            found, false = (
                int(review.conclusion is each) for each in (Conclusion.STONES, Conclusion.NO_STONE)
            )
            marks, missed = 1, 0
        return CaseCounts(
            patient=row.patient,
            month=row.month,
            station=row.station,
            found=found,
            false=false,
            undecided=marks - found - false,
            missed=missed,
            is_judged=review.conclusion is not Conclusion.CANNOT_TELL or false > 0,
            is_whole=is_whole,
            is_read_twice=row.readings > 1,
            is_disputed=is_disputed,
        )


@dataclass(frozen=True)
class SampleFigures:
    """Of some cases of one model. Intervals are by patient."""

    cases: Sequence[CaseCounts]
    is_classifier: bool

    @property
    def patients(self) -> int:
        return len({case.patient for case in self.cases})

    def total(self, field: str) -> int:
        """The sum of a field of `CaseCounts`."""
        return sum(getattr(case, field) for case in self.cases)

    @cached_property
    def sensitivity(self) -> Estimate:
        """A classifier finds or misses a whole series, however many stones it holds."""
        return self._share_found(lambda case: min(case.missed, 1) if self.is_classifier else case.missed)

    @cached_property
    def positive_predictive_value(self) -> Estimate:
        return self._share_found(lambda case: case.false)

    @cached_property
    def false_marks_per_image(self) -> Estimate:
        counts = [(case.patient, case.false) for case in self.cases if case.is_judged]
        estimate = rate(counts)
        if estimate["count"] and len(dict(counts)) < FEWEST_PATIENTS:
            estimate["low"] = estimate["high"] = None
        return estimate

    @property
    def at_worst(self) -> tuple[float, float] | None:
        """The positive predictive value and the false marks per image, if every undecided mark is false."""
        if not (undecided := self.total("undecided")):
            return None
        found, false = self.total("found"), self.total("false") + undecided
        images = sum(case.is_judged or case.undecided > 0 for case in self.cases)
        return found / (found + false), false / images

    def reviews_needed(self, estimate: Estimate, precision: float) -> int | None:
        return more_cases_needed(estimate, len(self.cases), precision)

    def by(self, field: str) -> dict[str | None, SampleFigures]:
        """By "month" or "station", in order."""
        groups = defaultdict(list)
        for case in self.cases:
            groups[getattr(case, field)].append(case)
        names = sorted(groups, key=lambda name: (name is None, name))
        return {name: SampleFigures(groups[name], self.is_classifier) for name in names}

    def _share_found(self, others: Callable[[CaseCounts], int]) -> Estimate:
        return share(
            (case.patient, number < case.found)
            for case in self.cases
            for number in range(case.found + others(case))
        )


def figures_by_model(store: Store) -> dict[ModelKey, SampleFigures]:
    """The model of the latest review comes first. An image counts once for each model."""
    disputed = {each.case.job_id for each in disagreements(store)}
    counts: dict[ModelKey, dict[tuple[str, str], CaseCounts]] = defaultdict(dict)
    with store.reading() as connection:
        rows = connection.execute(_SAMPLE).all()
    for row in rows:  # the first review of each comes last, and stays
        own = counts[ModelKey(row.modality, row.model, row.model_digest, row.threshold)]
        own[row.image, row.patient] = CaseCounts.of(row, row.job_id in disputed)
    return {
        model: SampleFigures(list(own.values()), any(case.is_whole for case in own.values()))
        for model, own in counts.items()
    }


def count_not_analysed(store: Store, modality: str) -> int:
    """The abdominal images that any model skipped or failed on. Only those get a "Not analysed" capture."""
    is_film = (jobs.c.study_id + 0).is_(None)  # as expressions, these leave the planner the index of states
    query = select(func.count()).where(
        jobs.c.state.in_((JobState.SKIPPED, JobState.FAILED)),
        jobs.c.objects.is_not(None),
        jobs.c.replaced_by.is_(None),
        (jobs.c.compares + 0).is_(None),
        is_film if modality == "KUB" else ~is_film,
    )
    with store.reading() as connection:
        return connection.scalar(query) or 0
