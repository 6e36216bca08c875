"""From the files of two studies to their comparison. The node and `kubnode compare` both use it."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Generic

from pydicom import Dataset

from kubnode.compare.changes import compare, reason_not_to_compare, second_look
from kubnode.compare.places import AlignedStudy
from kubnode.dicom.read.ct.stacks import StackRecord
from kubnode.dicom.read.dates import made_after, study_date
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.patient import patient_mismatch
from kubnode.dicom.read.scope import is_ct
from kubnode.dicom.write.comparison import ComparisonHeader, encode_comparison
from kubnode.dicom.write.header import KINDS, Header
from kubnode.findings import Analysis, EarlierResult, ModelIdentity, Outcome
from kubnode.inference.model import Input_contra, Model
from kubnode.pipeline import film, with_key, with_replaced
from kubnode.pipeline.ct import examine_series
from kubnode.pipeline.result import Result, no_dicom_warnings
from kubnode.report.comparison import summarise_comparison
from kubnode.report.pictures.comparison import draw_comparison

if TYPE_CHECKING:
    from kubnode.pipeline.models import Models


@dataclass(frozen=True)
class WithFaintMarks(Generic[Input_contra]):
    """A model whose analysis also has the marks below its threshold. A threshold changes no score."""

    model: Model[Input_contra]

    @property
    def identity(self) -> ModelIdentity:
        return self.model.identity

    @property
    def device(self) -> str:
        return self.model.device

    def analyze(self, image: Input_contra, /) -> Analysis:
        identity, model = self.identity, self.model
        low = min(identity.threshold, identity.comparison.second_look_threshold)
        lowered: Model[Input_contra] = replace(model, identity=replace(identity, threshold=low))  # type: ignore[type-var]
        return second_look(lowered.analyze(image), identity.threshold)


@no_dicom_warnings()
def examine_study(paths: Sequence[Path], models: Models, chosen: Sequence[StackRecord] = ()) -> Result:
    """The findings and the key of the study's own result, with the faint marks too."""
    if chosen or len(paths) != 1:
        return with_key(examine_series(paths, WithFaintMarks(models.ct), chosen))
    try:
        dataset = read_file(paths[0])
    except Unreadable as error:
        return with_key(film.not_analysed(Dataset(), error, models.kub))
    if is_ct(dataset):
        return with_key(examine_series([dataset], WithFaintMarks(models.ct)))
    return with_key(film.examine_film(dataset, WithFaintMarks(models.kub)))


@no_dicom_warnings()
def compare_examined(
    earlier: Result, later: Result, kinds: Collection[str] = KINDS, replaces: Sequence[EarlierResult] = ()
) -> Result:
    """The later study's result, with the comparison's key and objects; or else skipped, with the reason."""
    dates = [str(study_date(result.source)) for result in (earlier, later)]
    key = sha256(json.dumps(["comparison", earlier.key, later.key, dates]).encode()).hexdigest()
    if reason := _reason_to_refuse(earlier, later):
        failed = Outcome.FAILED in (earlier.analysis.outcome, later.analysis.outcome)
        outcome, analysis = Outcome.FAILED if failed else Outcome.SKIPPED, later.analysis
        refused = Analysis(
            outcome, analysis.model, reason=reason, is_ct=analysis.is_ct, extent=analysis.extent
        )
        return replace(later, analysis=refused, key=key)
    comparison = compare(_study(earlier), _study(later))
    entry = summarise_comparison(comparison, *((one.source, one.source_uids) for one in (earlier, later)))
    result = with_replaced(replace(later, key=key, comparison=entry), replaces)
    picture = draw_comparison(comparison, entry, (earlier.planes, later.planes))
    header = ComparisonHeader(result.source, result.analysis, result.key, result.series, entry=entry)
    objects = encode_comparison(header, comparison, (_header(earlier), _header(later)), picture, kinds)
    return replace(result, objects=objects, overlay=picture)


def _reason_to_refuse(earlier: Result, later: Result) -> str | None:
    if earlier.source and later.source:
        if mismatch := patient_mismatch(earlier.source, later.source):
            return mismatch
        if set(earlier.source_uids) & set(later.source_uids):
            return "Both studies hold the same image."
        if made_after(earlier.source, later.source):
            return "The earlier study is dated after the later one."
    return reason_not_to_compare(earlier.analysis, later.analysis)


def _study(result: Result) -> AlignedStudy:
    image = result.volume or result.film
    assert image
    return AlignedStudy(image, result.analysis)


def _header(result: Result) -> Header:
    return Header(result.source, result.analysis, result.key, result.series)
