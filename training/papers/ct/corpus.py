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
from kubnode.datasets import KnownFilms, Label
from kubnode.datasets.ct.case import SeriesCase, SliceCase
from kubnode.datasets.ct.read import CtCases
from kubnode.filters import Image, as_image
from kubnode.findings import Volume
from kubnode.inference.bundle import SliceClassifierSettings
from kubnode.pipeline.models import load_ct_model

from ...common.errors import TrainingError
from .settings import WINDOW_HU

Chooser = Callable[[Volume], Sequence[int] | str]  # the slices that the node would score, or why it would not

# Pictures of slices come windowed for soft tissue, so a network that learnt from them is served that way.
PICTURE_WINDOW_HU = round(soft_tissue.WINDOW_HU[0]), round(soft_tissue.WINDOW_HU[1])
_HAS_STONE = {Label.STONE: True, Label.NORMAL: False}


class ScoreUnit(StrEnum):
    """What gets one score, and counts once in a figure."""

    SCAN = "scan"
    SLICE = "slice"
    FLANK = "flank"


@dataclass(frozen=True, eq=False)
class SliceSample:
    name: str
    group: str  # its patient, as in `Case.group`
    may_validate: bool
    fingerprint: str
    stone: bool | None  # None without a label: it serves pretraining alone
    rows: range  # its views in the corpus
    marked: NDArray[np.bool_]  # which of those count as showing a stone
    side: int = 0  # of a flank


@dataclass(frozen=True, eq=False)
class Corpus:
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
class _Cut:
    case: SeriesCase | SliceCase
    views: Image
    stone: bool | None
    marked: NDArray[np.bool_] | None = None
    side: int = 0


def read_corpus(cases: CtCases, size_px: int, work: Path) -> Corpus:
    if series := [case for case in cases if isinstance(case, SeriesCase)]:
        return of_series(series, load_ct_model(device="cpu").slices_to_classify, size_px, work)
    return of_slices([case for case in cases if isinstance(case, SliceCase)], size_px, work)


def of_series(cases: Sequence[SeriesCase], choose: Chooser, size_px: int, work: Path) -> Corpus:
    settings = SliceClassifierSettings(size_px=size_px, window_hu=WINDOW_HU)
    cuts = (cut for case in cases for cut in _cut_series(case, choose, settings))
    # Scans that name no patient at all are taken to be of one patient each.
    return _store(cuts, ScoreUnit.SCAN, settings, work, by_name=not any(case.patient for case in cases))


def of_slices(cases: Sequence[SliceCase], size_px: int, work: Path) -> Corpus:
    """Where every stone is outlined, the task is within patients: one flank against the other."""
    if not any(case.patient for case in cases):
        raise TrainingError(
            "the slices name no patients, so neighbouring ones would be both trained and scored on; "
            "give the patients in index.csv or with --patient-pattern"
        )
    if all(case.outlined for case in cases if case.label is Label.STONE):
        settings = SliceClassifierSettings(size_px=size_px, window_hu=PICTURE_WINDOW_HU, field="flanks")
        cuts = (cut for case in cases for cut in _cut_flanks(case, settings))
        return _store(cuts, ScoreUnit.FLANK, settings, work)
    settings = SliceClassifierSettings(size_px=size_px, window_hu=PICTURE_WINDOW_HU)
    cuts = (_Cut(case, views(_picture(case), settings), _HAS_STONE.get(case.label)) for case in cases)
    return _store(cuts, ScoreUnit.SLICE, settings, work)


def _cut_series(case: SeriesCase, choose: Chooser, settings: SliceClassifierSettings) -> Iterator[_Cut]:
    """Without a mask, each slice takes its scan's label."""
    if case.fingerprint is None:
        print(f"{case.name} is left out. It is no axial series that the node would analyse.", flush=True)
        return
    volume = case.volume()
    if isinstance(slices := choose(volume), str):
        print(f"{case.name} is left out. {slices}", flush=True)
        return
    seen = np.concatenate([views(windowed(volume.hu[number], settings), settings) for number in slices])
    mask = case.mask(volume)
    marked = None if mask is None else np.array([mask[number].any() for number in slices])
    yield _Cut(case, seen, _HAS_STONE.get(case.label), marked)


def _cut_flanks(case: SliceCase, settings: SliceClassifierSettings) -> Iterator[_Cut]:
    """Only a slice with a stone in just one flank is labelled, so both classes have the same slices."""
    image, mask = _picture(case), case.mask()
    marked = [mask is not None and bool(mask[box].any()) for box in flanks(image)]
    for side, view in enumerate(views(image, settings)):
        yield _Cut(case, view[None], marked[side] if sum(marked) == 1 else None, side=side)


def _picture(case: SliceCase) -> Image:
    return as_image(case.pixels() / 255)


def _store(
    cuts: Iterable[_Cut],
    unit: ScoreUnit,
    settings: SliceClassifierSettings,
    work: Path,
    *,
    by_name: bool = False,
) -> Corpus:
    """One scan is in memory at a time."""
    work.mkdir(parents=True, exist_ok=True)
    path, samples, digest, count = work / "views.float16", [], hashlib.sha256(), 0
    path.unlink(missing_ok=True)  # Another run may have it mapped.
    with path.open("wb") as file:
        for cut in cuts:
            case, rows = cut.case, range(count, count := count + len(cut.views))
            name = (
                f"{case.name}, {('left', 'right')[cut.side]} of image"
                if unit is ScoreUnit.FLANK
                else case.name
            )
            marked = np.full(len(rows), bool(cut.stone)) if cut.marked is None else cut.marked
            may_validate, fingerprint = by_name or case.patient is not None, case.fingerprint or ""
            samples.append(
                SliceSample(name, case.group, may_validate, fingerprint, cut.stone, rows, marked, cut.side)
            )
            content = cut.views.astype(np.float16).tobytes()
            file.write(content)
            digest.update(content + marked.tobytes() + f"{case.group!a} {cut.stone}".encode())
    if {sample.stone for sample in samples} >= {True, False}:
        stored = np.memmap(path, np.float16, "r", shape=(count, settings.size_px, settings.size_px))
        return Corpus(unit, settings, samples, stored, digest.hexdigest()[:12])
    needed = (
        "slices with a stone on one side only" if unit is ScoreUnit.FLANK else f"stone and normal {unit}s"
    )
    raise TrainingError(f"the dataset has no two classes to tell apart; it needs {needed}")


@dataclass(frozen=True)
class Fold:
    number: int  # from 1
    pretraining: list[SliceSample]
    validation: list[SliceSample]

    @property
    def training(self) -> list[SliceSample]:
        return [sample for sample in self.pretraining if sample.stone is not None]


def split(samples: Sequence[SliceSample], count: int, seed: int) -> list[Fold]:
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


def _fold(number: int, samples: Sequence[SliceSample], patients: set[str]) -> Fold:
    held_out = [sample for sample in samples if sample.group in patients]
    # One scan may have been filed twice, under two names.
    copies = KnownFilms({sample.fingerprint for sample in held_out})
    rest = [sample for sample in samples if sample.group not in patients and sample.fingerprint not in copies]
    return Fold(number, rest, [sample for sample in held_out if sample.stone is not None])
