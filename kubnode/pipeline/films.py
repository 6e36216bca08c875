"""From one radiograph to its findings."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.film import read_radiograph
from kubnode.dicom.read.scope import check_radiograph, says_abdominal
from kubnode.dicom.write.header import check_fileable
from kubnode.findings import Analysis, Outcome
from kubnode.pipeline.examination import Examination, check_foreign, heed_body_part, quietly, unseen

if TYPE_CHECKING:
    from kubnode.pipeline.models import Model


@quietly()
def examine(dataset: Dataset, model: Model) -> Examination:
    """The findings alone, with nothing encoded."""
    try:
        _check(dataset)
        radiograph = read_radiograph(dataset)
    except (Unreadable, OutOfScope) as error:
        return unseen_film(dataset, error, model)
    analysis = model.analyze(radiograph.film)
    if radiograph.objection:
        analysis = Analysis(
            Outcome.SKIPPED,
            model.identity,
            reason=radiograph.objection,
            orientation=analysis.orientation,
            abdominal=analysis.abdominal,
        )
    if analysis.size_objection:  # so that no result object passes the spacing on, and their UIDs differ
        radiograph = replace(radiograph, film=radiograph.film.without_spacing())
    return Examination(dataset, _uids(dataset), heed_body_part(analysis, dataset), radiograph)


def unseen_film(dataset: Dataset, error: Unreadable | OutOfScope, model: Model) -> Examination:
    return Examination(dataset, _uids(dataset), unseen(error, model.identity, _is_due_a_capture(dataset)))


def _check(dataset: Dataset) -> None:
    """Raise for what is no radiograph, or could not be filed. These get no object."""
    check_foreign(dataset)
    check_radiograph(dataset)
    check_fileable(dataset)


def _is_due_a_capture(dataset: Dataset) -> bool:
    """Without pixels, doubt counts as yes: a needless capture costs less than silence about a KUB."""
    try:
        _check(dataset)
    except (Unreadable, OutOfScope):
        return False
    return says_abdominal(dataset) is not False


def _uids(dataset: Dataset) -> tuple[str, ...]:
    return tuple(filter(None, [tags.text(dataset, "SOPInstanceUID")]))
