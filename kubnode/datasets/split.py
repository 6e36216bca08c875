"""Splitting by patient, so that nobody is on both sides."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from kubnode.datasets.case import AnyCase, Label, Labelled, Use
from kubnode.datasets.errors import DatasetError
from kubnode.datasets.fingerprints import KnownFilms


def patients_known(cases: Sequence[Labelled]) -> bool:
    """Only then may a report speak of patients."""
    return all(case.patient is not None for case in cases)


def without_tests(cases: Sequence[AnyCase]) -> list[AnyCase]:
    """What may be trained on: no case of a patient who has a test case."""
    tested = {case.group for case in cases if case.use is Use.TEST}
    return [case for case in cases if case.group not in tested]


def split_by_patient(
    cases: Sequence[AnyCase], validation_share: float, seed: int, *, for_figures: bool = False
) -> tuple[list[AnyCase], list[AnyCase]]:
    """Training and validation cases. The order in which they come makes no difference.

    Patients with stones and without are shared out apart, so that each side has both if it can.
    Cases with no patient stay in training; if no case has one, the split is by case.
    A patient also stays in training if a copy of one of their images is there, such as a JPEG export.
    If the validation cases are `for_figures`, so does a patient who has a case whose use is training.
    """
    if not 0 <= validation_share < 1:
        raise ValueError(f"the validation share is {validation_share:g}; it must be from 0 to below 1")
    named = [case for case in cases if case.patient is not None] or cases
    if for_figures:
        named = _may_enter_figures(named)
    sizes = Counter(case.group for case in named)
    with_stones = {case.group for case in named if case.label is Label.STONE}
    strata = [_shuffled(groups, seed) for groups in (with_stones, set(sizes) - with_stones)]
    held_out = {group for groups in strata for group in _share_of(groups, sizes, validation_share)}
    if validation_share > 0 and not held_out:
        if len({case.group for case in cases}) < 2:
            raise DatasetError.at(
                "the dataset",
                "all of its films are of one patient, so none can be kept for validation; "
                "if they are not, give the patients in index.csv or with --patient-pattern",
            )
        held_out = set((strata[1] or strata[0])[:1])
    while copied := _copied_in_training(cases, held_out):
        held_out -= copied.keys()
        if not held_out:
            raise DatasetError.at(
                min(copied.values()),
                "has a copy among the training films, so no film is left for validation; "
                "keep one of each film, or give its copies one patient",
            )
    return (
        [case for case in cases if case.group not in held_out],
        [case for case in cases if case.group in held_out],
    )


def _may_enter_figures(cases: Sequence[AnyCase]) -> list[AnyCase]:
    """No case of a patient who has a case for training only. Raises DatasetError if that leaves none."""
    only_training = {case.group for case in cases if case.use is Use.TRAINING}
    if kept := [case for case in cases if case.group not in only_training]:
        return kept
    raise DatasetError.at(
        "the dataset",
        "has no patient to measure on, since a case whose use is training never enters a figure; "
        "add patients with an empty use",
    )


def _copied_in_training(cases: Sequence[Labelled], held_out: set[str]) -> dict[str, str]:
    """The held-out groups that have an image on both sides, each with that image's name."""
    known = KnownFilms(case.fingerprint for case in cases if case.fingerprint and case.group not in held_out)
    return {
        case.group: case.name
        for case in cases
        if case.group in held_out and case.fingerprint and case.fingerprint in known
    }


def _shuffled(groups: set[str], seed: int) -> list[str]:
    return sorted(groups, key=lambda group: hashlib.sha256(f"{seed} {group!a}".encode()).digest())


def _share_of(groups: list[str], sizes: Counter[str], share: float) -> list[str]:
    """The groups whose cases come nearest to the share: never all, and not none if there is a choice."""
    wanted = share * sum(sizes[group] for group in groups)
    chosen: list[str] = []
    for group in groups:
        if sizes[group] < 2 * wanted and len(chosen) < len(groups) - 1:
            chosen.append(group)
            wanted -= sizes[group]
    if not chosen and share > 0 and len(groups) > 1:
        return [min(groups, key=sizes.__getitem__)]
    return chosen
