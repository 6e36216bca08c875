"""Folds by patient. Nothing of a validation patient is in its fold's training, labelled or not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kubnode.datasets import KnownFilms

from ..errors import TrainingError
from .corpus import Sample


@dataclass(frozen=True)
class Fold:
    number: int  # from 1
    pretraining: list[Sample]
    validation: list[Sample]

    @property
    def training(self) -> list[Sample]:
        return [sample for sample in self.pretraining if sample.stone is not None]


def split(samples: Sequence[Sample], count: int, seed: int) -> list[Fold]:
    """Patients with stones are dealt out in turn, and then those without."""
    labelled = [sample for sample in samples if sample.stone is not None and sample.may_validate]
    with_stones = {sample.group for sample in labelled if sample.stone}
    without = {sample.group for sample in labelled} - with_stones
    rng = np.random.default_rng(seed)
    patients = [str(group) for groups in (with_stones, without) for group in rng.permutation(sorted(groups))]
    folds = [_fold(number + 1, samples, set(patients[number::count])) for number in range(count)]
    for fold in folds:
        if any(
            {sample.stone for sample in part} != {True, False} for part in (fold.training, fold.validation)
        ):
            raise TrainingError(
                f"{len(with_stones)} patients with stones and {len(without)} without do not give each of "
                f"{count} folds both classes to train and to score on; add patients, or lower --folds"
            )
    return folds


def _fold(number: int, samples: Sequence[Sample], patients: set[str]) -> Fold:
    held_out = [sample for sample in samples if sample.group in patients]
    # One scan may have been filed twice, under two names.
    copies = KnownFilms({sample.fingerprint for sample in held_out})
    rest = [sample for sample in samples if sample.group not in patients and sample.fingerprint not in copies]
    return Fold(number, rest, [sample for sample in held_out if sample.stone is not None])
