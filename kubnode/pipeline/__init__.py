"""From input files to result objects: imaging, then analysis, then results.

The node, `kubnode analyze` and `kubnode evaluate` all come through here. A bad input is an outcome, never an
exception. A job is one radiograph, or the files of a CT series in any order.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from kubnode.dicom.read.ct.series import InstanceFile, SeriesFiles, Source
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.overlay_planes import read_overlay_planes
from kubnode.dicom.read.scope import is_ct
from kubnode.dicom.write.encode import encode_results
from kubnode.dicom.write.header import KINDS, Header
from kubnode.dicom.write.key import film_key, pixels_digest, series_key
from kubnode.findings import Analysis, EarlierResult, Outcome
from kubnode.pipeline.examination import Examination, quietly
from kubnode.pipeline.films import examine, unseen_film
from kubnode.pipeline.series import examine_series, unseen_parts
from kubnode.report.pictures.ct import draw_overview
from kubnode.report.pictures.page import draw_overlay
from kubnode.report.summary import summarise

if TYPE_CHECKING:
    from kubnode.pipeline.models import Models

__all__ = [
    "Examination",
    "Result",
    "abandon",
    "examine",
    "examine_series",
    "process",
    "process_dataset",
    "process_series",
    "reject",
    "skip",
    "warm_up",
]

Earlier = Sequence[EarlierResult]


@dataclass(frozen=True, eq=False)
class Result:
    analysis: Analysis
    key: str  # from which the objects' UIDs derive
    pixels_digest: str | None  # None where none were decoded
    objects: dict[str, Dataset]  # each ready to save; by kind, and a CT's key images as "sc-1", "sc-2"...
    overlay: NDArray[np.uint8] | None  # the first capture, RGB
    entry: dict[str, Any]

    @property
    def replaces(self) -> tuple[EarlierResult, ...]:
        return self.analysis.replaces

    def summary(self) -> dict[str, Any]:
        """Its entry of findings.json."""
        return self.entry


@quietly()
def process(
    paths: Sequence[Path], models: Models, kinds: Collection[str] = KINDS, replaces: Earlier = ()
) -> Result:
    """The result of one job. What it `replaces` is stated in it, and changes none of its UIDs."""
    if len(paths) > 1:
        return process_series(paths, models, kinds, replaces)
    try:
        dataset = read_file(paths[0])
    except Unreadable as error:
        return reject(str(error), models)
    return process_dataset(dataset, models, kinds, replaces)


@quietly()
def process_dataset(
    dataset: Dataset, models: Models, kinds: Collection[str] = KINDS, replaces: Earlier = ()
) -> Result:
    if is_ct(dataset):
        return process_series([dataset], models, kinds, replaces)
    return _conclude(examine(dataset, models.kub), kinds, replaces)


@quietly()
def process_series(
    sources: Sequence[Source | InstanceFile],
    models: Models,
    kinds: Collection[str] = KINDS,
    replaces: Earlier = (),
) -> Result:
    return _conclude(examine_series(sources, models.ct), kinds, replaces)


@quietly()
def abandon(
    paths: Sequence[Path], models: Models, reason: str, kinds: Collection[str] = KINDS, replaces: Earlier = ()
) -> Result:
    """The failed result of a job that cannot be finished. No pixel is decoded."""
    error = Unreadable(reason)
    if len(paths) == 1:
        try:
            header = read_file(paths[0], header_only=True)
        except Unreadable:
            header = Dataset()
        if not is_ct(header):
            return _conclude(unseen_film(header, error, models.kub), kinds, replaces)
    return _conclude(unseen_parts(SeriesFiles(paths), error, models.ct), kinds, replaces)


@quietly()
def skip(
    paths: Sequence[Path | InstanceFile],
    models: Models,
    reason: str,
    kinds: Collection[str] = KINDS,
    replaces: Earlier = (),
) -> Result:
    """The result of CT files that are not to be analysed. With no `kinds`, not even a picture is drawn."""
    return _conclude(
        unseen_parts(SeriesFiles(paths), OutOfScope(reason), models.ct, bool(kinds)), kinds, replaces
    )


def reject(reason: str, models: Models) -> Result:
    """The failed result of a file that gave no header at all."""
    return _conclude(unseen_film(Dataset(), Unreadable(reason), models.kub), (), ())


def warm_up() -> None:
    """Pay now for what the first result would: highdicom parses its tables of the standard on first use."""
    hd.SOPClass(hd.UID(), hd.UID(), 1, hd.UID(), SecondaryCaptureImageStorage, 1, "OT")


def _conclude(examination: Examination, kinds: Collection[str], replaces: Earlier) -> Result:
    source, analysis, film, series = (
        examination.source,
        examination.analysis,
        examination.film,
        examination.series,
    )
    pixels = pixels_digest(series.volume.hu) if series else pixels_digest(film.pixels) if film else None
    planes = read_overlay_planes(source, film.shape) if film else None
    if analysis.extent:
        key = series_key(source, examination.uids, series, pixels, analysis)
    else:
        key = film_key(source, film, analysis, planes)
    if analysis.outcome is not Outcome.FAILED:  # a damaged resend must not withdraw a good result
        replaced = (one for one in replaces if one.key != key and one.only_if_pixels in (None, pixels))
        analysis = replace(analysis, replaces=tuple(replaced))
    entry = summarise(source, examination.uids, analysis, series)
    if not analysis.abdominal:
        return Result(analysis, key, pixels, {}, None, entry)
    overlay = draw_overview(series, analysis) if series else draw_overlay(film, analysis, planes)
    header = Header(source, analysis, key, series, planes)
    objects = encode_results(header, examination.radiograph, overlay, kinds)
    return Result(analysis, key, pixels, objects, overlay, entry)
