"""From input files to result objects: read, model, report, write.

The node, `kubnode analyze` and `kubnode evaluate` all use this package. A job is one radiograph, or the files
of a CT series in any order. A bad input gives a failed or skipped result, never an exception.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import highdicom as hd
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from kubnode.dicom.read.ct.series import InstanceFile, SeriesFiles, Source
from kubnode.dicom.read.ct.stacks import StackRecord
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.overlay_planes import read_overlay_planes
from kubnode.dicom.read.scope import is_ct
from kubnode.dicom.write.encode import encode_results
from kubnode.dicom.write.header import KINDS, Header
from kubnode.dicom.write.key import film_key, pixels_digest, series_key
from kubnode.findings import EarlierResult, Outcome
from kubnode.interruption import checkpoint
from kubnode.pipeline import ct, film
from kubnode.pipeline.ct import examine_series
from kubnode.pipeline.film import examine_film
from kubnode.pipeline.result import Result, no_dicom_warnings
from kubnode.report.pictures.ct import draw_overview
from kubnode.report.pictures.page import draw_overlay

if TYPE_CHECKING:
    from kubnode.pipeline.models import Models

__all__ = ["Result", "examine_film", "examine_series"]


@no_dicom_warnings()
def process(
    paths: Sequence[Path],
    models: Models,
    kinds: Collection[str] = KINDS,
    replaces: Sequence[EarlierResult] = (),
) -> Result:
    """The result of one job. It names the results that it `replaces`, which change none of its UIDs."""
    if len(paths) > 1:
        return process_series(paths, models, kinds, replaces)
    try:
        dataset = read_file(paths[0])
    except Unreadable as error:
        return reject(str(error), models)
    return process_dataset(dataset, models, kinds, replaces)


@no_dicom_warnings()
def process_dataset(
    dataset: Dataset, models: Models, kinds: Collection[str] = KINDS, replaces: Sequence[EarlierResult] = ()
) -> Result:
    result = examine_series([dataset], models.ct) if is_ct(dataset) else examine_film(dataset, models.kub)
    return _write(result, kinds, replaces)


def process_series(
    sources: Sequence[Source | InstanceFile],
    models: Models,
    kinds: Collection[str] = KINDS,
    replaces: Sequence[EarlierResult] = (),
    chosen: Sequence[StackRecord] = (),
) -> Result:
    """`chosen` has the stacks that were chosen when the study was made into jobs."""
    return _write(examine_series(sources, models.ct, chosen), kinds, replaces)


@no_dicom_warnings()
def _write(result: Result, kinds: Collection[str], replaces: Sequence[EarlierResult] = ()) -> Result:
    """Add the key, the overlay picture and the DICOM objects."""
    result = with_replaced(with_key(result), replaces)
    source, analysis, image, series, planes = (
        result.source,
        result.analysis,
        result.film,
        result.series,
        result.planes,
    )
    if not analysis.abdominal:
        return result
    checkpoint()
    overlay = draw_overview(series, analysis) if series else draw_overlay(image, analysis, planes)
    checkpoint()
    objects = encode_results(
        Header(source, analysis, result.key, series, planes), result.radiograph, overlay, kinds
    )
    return replace(result, objects=objects, overlay=overlay)


def with_key(result: Result) -> Result:
    source, analysis, image, series = result.source, result.analysis, result.film, result.series
    pixels = pixels_digest(image.pixels) if image else result.pixels_digest
    planes = read_overlay_planes(source, image.shape) if image else None
    if analysis.is_ct:
        key = series_key(source, result.source_uids, series, pixels, analysis)
    else:
        key = film_key(source, image, analysis, planes)
    return replace(result, key=key, pixels_digest=pixels, planes=planes)


def with_replaced(result: Result, replaces: Sequence[EarlierResult]) -> Result:
    key, analysis, pixels = result.key, result.analysis, result.pixels_digest
    while any(one.withdrawn and one.key == key for one in replaces):  # a correction has been undone
        key = sha256(f"{key} again".encode()).hexdigest()
    replaces = [one for one in replaces if not one.withdrawn]
    if analysis.outcome is not Outcome.FAILED:  # a damaged resend must not withdraw a good result
        replaced = (one for one in replaces if one.key != key and one.only_if_pixels in (None, pixels))
        analysis = replace(analysis, replaces=tuple(replaced))
    return replace(result, analysis=analysis, key=key)


@no_dicom_warnings()
def skip(
    paths: Sequence[Path | InstanceFile],
    models: Models,
    reason: str,
    kinds: Collection[str] = KINDS,
    replaces: Sequence[EarlierResult] = (),
) -> Result:
    """The result of CT files that are not to be analysed. With no `kinds`, no picture is drawn."""
    result = ct.not_analysed(SeriesFiles(paths), OutOfScope(reason), models.ct, capture=bool(kinds))
    return _write(result, kinds, replaces)


@no_dicom_warnings()
def abandon(paths: Sequence[Path], models: Models, reason: str, kinds: Collection[str] = KINDS) -> Result:
    """The failed result of a job that cannot be finished. No pixel is decoded."""
    error = Unreadable(reason)
    if len(paths) == 1:
        try:
            header = read_file(paths[0], header_only=True)
        except Unreadable:
            header = Dataset()
        if not is_ct(header):
            return _write(film.not_analysed(header, error, models.kub), kinds)
    return _write(ct.not_analysed(SeriesFiles(paths), error, models.ct), kinds)


def reject(reason: str, models: Models) -> Result:
    """The failed result of a file with no readable header."""
    return _write(film.not_analysed(Dataset(), Unreadable(reason), models.kub), ())


@no_dicom_warnings()
def read_pixels_digest(
    paths: Sequence[Path], models: Models, chosen: Sequence[StackRecord] = ()
) -> str | None:
    """The `pixels_digest` that these files' result would have. It tells whether a prior is a correction."""
    try:
        if len(paths) == 1 and not is_ct(header := read_file(paths[0], header_only=True)):
            return film.read_digest(paths[0], header)
        return ct.read_digest(paths, models.ct, chosen)
    except (Unreadable, OutOfScope):
        return None


def warm_up() -> None:
    """highdicom parses its tables of the standard on first use. This keeps that out of the first job."""
    hd.SOPClass(hd.UID(), hd.UID(), 1, hd.UID(), SecondaryCaptureImageStorage, 1, "OT")
