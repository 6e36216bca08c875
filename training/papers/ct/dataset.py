"""A CT dataset as the network sees it: views on disk, their samples, and folds by patient."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kubnode.ct import preprocess as soft_tissue
from kubnode.ct.classifier import flanks, views, windowed
from kubnode.datasets import KnownFilms, Label, Use, without_tests
from kubnode.datasets.ct.case import SeriesCase, SliceCase
from kubnode.datasets.ct.read import CtCases
from kubnode.filters import Image, as_image
from kubnode.findings import Volume
from kubnode.inference.bundle import SliceClassifierSettings
from kubnode.pipeline.models import load_ct_model

from ...common.errors import TrainingError
from .settings import WINDOW_HU

# The slices that the node would score, or why it would skip the series.
SliceSelector = Callable[[Volume], Sequence[int] | str]

# Pictures of slices come windowed for soft tissue, so inference must use the same window.
PICTURE_WINDOW_HU = round(soft_tissue.WINDOW_HU[0]), round(soft_tissue.WINDOW_HU[1])
_HAS_STONE = {Label.STONE: True, Label.NORMAL: False}


class ScoreUnit(StrEnum):
    """What gets one score, and counts once in a metric."""

    SCAN = "scan"
    SLICE = "slice"
    FLANK = "flank"


@dataclass(frozen=True, eq=False)
class SliceSample:
    """A scan, slice or flank. A view is one input of the network: a resized slice or flank."""

    name: str
    group: str  # its patient, as in `Case.group`
    may_validate: bool
    fingerprint: str
    stone: bool | None  # None without a label: it serves pretraining alone
    rows: range  # its views in the dataset
    positive: NDArray[np.bool_]  # which of those count as showing a stone
    side: int = 0  # of a flank
    only_training: bool = False  # its patient enters no figure


@dataclass(frozen=True, eq=False)
class SliceDataset:
    unit: ScoreUnit
    settings: SliceClassifierSettings
    samples: list[SliceSample]
    views: NDArray[np.float16]
    digest: str

    def images(self, rows: Sequence[int]) -> Image:
        return as_image(self.views[list(rows)])[..., None]

    def describe(self, samples: Sequence[SliceSample]) -> str:
        stones, normal = (sum(sample.stone is label for sample in samples) for label in (True, False))
        patients = len({sample.group for sample in samples if sample.stone is not None})
        text = f"{stones} {self.unit}s with a stone and {normal} without, of {patients} patients"
        rest = len(samples) - stones - normal
        return f"{text}; {rest} more for pretraining alone" if rest else text


@dataclass(frozen=True, eq=False)
class _CaseViews:
    """The network's inputs for one sample, before they are written to disk."""

    case: SeriesCase | SliceCase
    views: Image
    stone: bool | None
    positive: NDArray[np.bool_] | None = None
    side: int = 0


def build_dataset(cases: CtCases, size_px: int, work: Path) -> SliceDataset:
    if series := [case for case in cases if isinstance(case, SeriesCase)]:
        return of_series(without_tests(series), load_ct_model(device="cpu").slices_to_classify, size_px, work)
    return of_slices(without_tests([case for case in cases if isinstance(case, SliceCase)]), size_px, work)


def of_series(cases: Sequence[SeriesCase], choose: SliceSelector, size_px: int, work: Path) -> SliceDataset:
    settings = SliceClassifierSettings(size_px=size_px, window_hu=WINDOW_HU)
    inputs = (each for case in cases for each in _series_views(case, choose, settings))
    # Scans that name no patient at all are taken to be of one patient each.
    return _store(inputs, ScoreUnit.SCAN, settings, work, by_name=not any(case.patient for case in cases))


def of_slices(cases: Sequence[SliceCase], size_px: int, work: Path) -> SliceDataset:
    """Where every stone is located, the task is within patients: one flank against the other."""
    if not any(case.patient for case in cases):
        raise TrainingError(
            "the slices name no patients, so neighbouring slices could be in both training and validation; "
            "give the patients in index.csv or with --patient-pattern"
        )
    if all(case.located for case in cases if case.label is Label.STONE):
        settings = SliceClassifierSettings(size_px=size_px, window_hu=PICTURE_WINDOW_HU, field="flanks")
        inputs = (each for case in cases for each in _flank_views(case, settings))
        return _store(inputs, ScoreUnit.FLANK, settings, work)
    settings = SliceClassifierSettings(size_px=size_px, window_hu=PICTURE_WINDOW_HU)
    inputs = (_CaseViews(case, views(_picture(case), settings), _HAS_STONE.get(case.label)) for case in cases)
    return _store(inputs, ScoreUnit.SLICE, settings, work)


def _series_views(
    case: SeriesCase, choose: SliceSelector, settings: SliceClassifierSettings
) -> Iterator[_CaseViews]:
    """Without a mask, each slice takes its scan's label."""
    if case.fingerprint is None:
        print(f"{case.name} is left out. It is not an axial series that the node would analyse.", flush=True)
        return
    volume = case.volume()
    if isinstance(slices := choose(volume), str):
        print(f"{case.name} is left out. {slices}", flush=True)
        return
    seen = np.concatenate([views(windowed(volume.hu[number], settings), settings) for number in slices])
    mask = case.mask(volume)
    positive = None if mask is None else np.array([mask[number].any() for number in slices])
    yield _CaseViews(case, seen, _HAS_STONE.get(case.label), positive)


def _flank_views(case: SliceCase, settings: SliceClassifierSettings) -> Iterator[_CaseViews]:
    """Only a slice with a stone in just one flank is labelled, so both classes have the same slices."""
    image, stones = _picture(case), [stone.mask.on(case.shape) for stone in case.stones()]
    positive = [any(stone[box].any() for stone in stones) for box in flanks(image)]
    for side, view in enumerate(views(image, settings)):
        yield _CaseViews(case, view[None], positive[side] if sum(positive) == 1 else None, side=side)


def _picture(case: SliceCase) -> Image:
    return as_image(case.pixels() / 255)


def _store(
    inputs: Iterable[_CaseViews],
    unit: ScoreUnit,
    settings: SliceClassifierSettings,
    work: Path,
    *,
    by_name: bool = False,
) -> SliceDataset:
    """One scan is in memory at a time."""
    work.mkdir(parents=True, exist_ok=True)
    path, samples, digest, count = work / "views.float16", [], hashlib.sha256(), 0
    path.unlink(missing_ok=True)  # Another run may have it mapped.
    with path.open("wb") as file:
        for each in inputs:
            case, rows = each.case, range(count, count := count + len(each.views))
            name = (
                f"{case.name}, {('left', 'right')[each.side]} of image"
                if unit is ScoreUnit.FLANK
                else case.name
            )
            positive = np.full(len(rows), bool(each.stone)) if each.positive is None else each.positive
            may_validate, fingerprint = by_name or case.patient is not None, case.fingerprint or ""
            samples.append(
                SliceSample(
                    name,
                    case.group,
                    may_validate,
                    fingerprint,
                    each.stone,
                    rows,
                    positive,
                    each.side,
                    case.use is Use.TRAINING,
                )
            )
            content = each.views.astype(np.float16).tobytes()
            file.write(content)
            digest.update(content + positive.tobytes() + f"{case.group!a} {each.stone}".encode())
    if {sample.stone for sample in samples} >= {True, False}:
        stored = np.memmap(path, np.float16, "r", shape=(count, settings.size_px, settings.size_px))
        return SliceDataset(unit, settings, samples, stored, digest.hexdigest()[:12])
    needed = (
        "slices with a stone on one side only" if unit is ScoreUnit.FLANK else f"stone and normal {unit}s"
    )
    raise TrainingError(f"the dataset does not have both classes; it needs {needed}")


@dataclass(frozen=True)
class Fold:
    number: int  # from 1
    pretraining: list[SliceSample]
    validation: list[SliceSample]

    @property
    def training(self) -> list[SliceSample]:
        return [sample for sample in self.pretraining if sample.stone is not None]


def split(samples: Sequence[SliceSample], count: int, seed: int, *, for_figures: bool = False) -> list[Fold]:
    """Folds by patient, stratified by whether the patient has a stone."""
    barred = {sample.group for sample in samples if for_figures and sample.only_training}
    labelled = [
        one for one in samples if one.stone is not None and one.may_validate and one.group not in barred
    ]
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
                f"{count} folds both classes in training and validation; add patients, or lower --folds"
                + (f". {len(barred)} more have the use training, so they enter no figure" if barred else "")
            )
    return folds


def _fold(number: int, samples: Sequence[SliceSample], patients: set[str]) -> Fold:
    held_out = [sample for sample in samples if sample.group in patients]
    # One scan may have been filed twice, under two names.
    copies = KnownFilms({sample.fingerprint for sample in held_out})
    rest = [sample for sample in samples if sample.group not in patients and sample.fingerprint not in copies]
    return Fold(number, rest, [sample for sample in held_out if sample.stone is not None])
