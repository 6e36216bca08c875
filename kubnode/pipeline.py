"""From input files to result objects: imaging, then analysis, then results.

The node, `kubnode analyze` and `kubnode evaluate` all come through here. A bad input is an outcome, never an
exception.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from kubnode.findings import Analysis, Film, Outcome
from kubnode.imaging.errors import NotJudged, Unreadable
from kubnode.imaging.files import read_file
from kubnode.imaging.radiograph import Radiograph, read_radiograph
from kubnode.imaging.scope import check_radiograph, says_abdominal
from kubnode.results.encode import encode_results
from kubnode.results.header import KINDS, Header, check_fileable
from kubnode.results.key import result_key
from kubnode.results.origin import is_own_result
from kubnode.results.overlay import draw_overlay
from kubnode.results.summary import SourceNames, summarise

if TYPE_CHECKING:
    from kubnode.analysis.model import Model


@dataclass(frozen=True)
class Examination:
    radiograph: Radiograph | None  # None where there was no picture to look at
    analysis: Analysis

    @property
    def film(self) -> Film | None:
        return self.radiograph.film if self.radiograph else None


@dataclass(frozen=True, eq=False)
class Result:
    source: SourceNames
    analysis: Analysis
    key: str  # from which the objects' UIDs derive
    objects: dict[str, Dataset]  # by kind, each ready to save
    overlay: NDArray[np.uint8] | None  # RGB

    def summary(self) -> dict[str, Any]:
        """Its entry of findings.json."""
        return summarise(self.source, self.analysis)


def process(paths: Sequence[Path], model: Model, kinds: Collection[str] = KINDS) -> Result:
    """The result of one job. A radiograph is one path."""
    [path] = paths
    with _quietly():
        try:
            dataset = read_file(path)
        except Unreadable as error:
            return reject(str(error), model)
    return process_dataset(dataset, model, kinds)


def process_dataset(dataset: Dataset, model: Model, kinds: Collection[str] = KINDS) -> Result:
    with _quietly():
        return _conclude(dataset, examine(dataset, model), kinds)


def examine(dataset: Dataset, model: Model) -> Examination:
    """The findings alone, with nothing encoded."""
    with _quietly():
        if refusal := _refusal(dataset, model):
            return refusal
        try:
            radiograph = read_radiograph(dataset)
        except (Unreadable, NotJudged) as error:
            return _unseen(error, model, abdominal=_may_be_abdominal(dataset))
        analysis = model.analyze(radiograph.film)
        if radiograph.objection:
            analysis = Analysis(
                Outcome.SKIPPED,
                model.identity,
                reason=radiograph.objection,
                orientation=analysis.orientation,
                abdominal=analysis.abdominal,
            )
        if says_abdominal(dataset):
            # The model may be wrong about the body part, and silence would be read as a negative.
            analysis = replace(analysis, abdominal=True)
        return Examination(radiograph, analysis)


def abandon(paths: Sequence[Path], model: Model, reason: str, kinds: Collection[str] = KINDS) -> Result:
    """The failed result of a job that cannot be finished. No pixel is decoded."""
    with _quietly():
        try:
            header = read_file(paths[0], header_only=True)
        except Unreadable:
            return reject(reason, model)
        abdominal = not _refusal(header, model) and _may_be_abdominal(header)
        return _conclude(header, _unseen(Unreadable(reason), model, abdominal), kinds)


def reject(reason: str, model: Model) -> Result:
    """The failed result of a file that gave no header at all."""
    return _conclude(Dataset(), _unseen(Unreadable(reason), model, abdominal=False), ())


def warm_up() -> None:
    """Pay now for what the first result would: highdicom parses its tables of the standard on first use."""
    hd.SOPClass(hd.UID(), hd.UID(), 1, hd.UID(), SecondaryCaptureImageStorage, 1, "OT")


def _refusal(dataset: Dataset, model: Model) -> Examination | None:
    """For what is no radiograph, or could not be filed. These get no object."""
    try:
        if is_own_result(dataset):
            raise NotJudged("This is one of kubnode's own results.")
        check_radiograph(dataset)
        check_fileable(dataset)
    except (Unreadable, NotJudged) as error:
        return _unseen(error, model, abdominal=False)
    return None


def _may_be_abdominal(dataset: Dataset) -> bool:
    """Without pixels, doubt counts as yes: a needless capture costs less than silence about a KUB."""
    return says_abdominal(dataset) is not False


def _unseen(error: Unreadable | NotJudged, model: Model, abdominal: bool) -> Examination:
    outcome = Outcome.FAILED if isinstance(error, Unreadable) else Outcome.SKIPPED
    return Examination(None, Analysis(outcome, model.identity, reason=str(error), abdominal=abdominal))


def _conclude(dataset: Dataset, examination: Examination, kinds: Collection[str]) -> Result:
    analysis, names = examination.analysis, SourceNames.of(dataset)
    key = result_key(dataset, examination.film, analysis)
    if not analysis.abdominal:
        return Result(names, analysis, key, {}, None)
    overlay = draw_overlay(examination.film, analysis)
    objects = encode_results(Header(dataset, analysis, key), examination.radiograph, overlay, kinds)
    return Result(names, analysis, key, objects, overlay)


@contextmanager
def _quietly() -> Iterator[None]:
    """pydicom warns of every sloppy value and quotes it, which would put patient details in the log."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(pydicom|highdicom)\b")
        yield
