"""Reads one radiograph and runs the KUB model on it. `ct` has the same functions for a CT series."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.film import read_radiograph
from kubnode.dicom.read.scope import check_radiograph, says_abdominal
from kubnode.dicom.write.header import check_fileable
from kubnode.dicom.write.key import pixels_digest
from kubnode.findings import Analysis, Film, Outcome
from kubnode.pipeline.result import (
    Result,
    analysis_for_error,
    check_not_own_result,
    no_dicom_warnings,
    with_header_body_part,
)

if TYPE_CHECKING:
    from kubnode.inference.model import Model


@no_dicom_warnings()
def examine_film(dataset: Dataset, model: Model[Film]) -> Result:
    """The findings, with no object written."""
    try:
        _check(dataset)
        radiograph = read_radiograph(dataset)
    except (Unreadable, OutOfScope) as error:
        return not_analysed(dataset, error, model)
    analysis = model.analyze(radiograph.film)
    if radiograph.skip_reason:  # the model ran only to find the body part and the orientation
        analysis = Analysis(
            Outcome.SKIPPED,
            model.identity,
            reason=radiograph.skip_reason,
            orientation=analysis.orientation,
            abdominal=analysis.abdominal,
        )
    if analysis.size_objection:  # no result object may pass on a spacing that cannot be true
        radiograph = replace(radiograph, film=radiograph.film.without_spacing())
    analysis = with_header_body_part(analysis, says_abdominal(dataset))
    return Result(dataset, _uids(dataset), analysis, radiograph)


def not_analysed(dataset: Dataset, error: Unreadable | OutOfScope, model: Model[Film]) -> Result:
    """If the header names no body part, it counts as an abdomen, and so gets a "Not analysed" capture."""
    try:
        _check(dataset)
        abdominal = says_abdominal(dataset) is not False
    except (Unreadable, OutOfScope):
        abdominal = False
    return Result(dataset, _uids(dataset), analysis_for_error(error, model.identity, abdominal))


def read_digest(path: Path, header: Dataset) -> str:
    check_radiograph(header)
    return pixels_digest(read_radiograph(read_file(path)).film.pixels)


def _check(dataset: Dataset) -> None:
    """Raise if the image gets no result object at all."""
    check_not_own_result(dataset)
    check_radiograph(dataset)
    check_fileable(dataset)


def _uids(dataset: Dataset) -> tuple[str, ...]:
    return tuple(filter(None, [tags.text(dataset, "SOPInstanceUID")]))
