"""Reads one CT series and runs the CT model on it. `film` has the same functions for a radiograph."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydicom import Dataset

from kubnode.dicom.read.ct.choose import TOO_FEW, Choice
from kubnode.dicom.read.ct.series import InstanceFile, SeriesFiles, Source
from kubnode.dicom.read.ct.stacks import Stack, StackRecord
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.scope import age_skip_reason, ct_meant_for_abdomen
from kubnode.dicom.write.header import check_fileable
from kubnode.dicom.write.key import pixels_digest
from kubnode.findings import Analysis, SeriesExtent, SideBasis, SizeBasis, Volume, was_analysed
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
def examine_series(
    sources: Sequence[Source | InstanceFile], model: Model[Volume], chosen: Sequence[StackRecord] = ()
) -> Result:
    """The findings, with no object written. The slices may be in any order.

    They are of the first stack that the model accepts, unless a later one shows more of the urinary tract.
    """
    files = SeriesFiles(sources, chosen)
    try:
        files.check()
    except Unreadable as error:
        return not_analysed(files, error, model)
    stacks, announced = files.stacks, [choice for choice in files.choices if choice.announce]
    if not stacks:
        choice = _main_choice(files)
        return not_analysed(files, OutOfScope(choice.reason), model, capture=choice.announce)
    skipped = []
    for at, stack in enumerate(stacks):
        result = _examine_stack(files, stack, model)
        if len(stacks) == 1 and not announced:
            return result
        if was_analysed(result.analysis):
            missed = count_gaps(result.analysis)
            longer = [other for other in stacks[at + 1 :] if other.reaches_past(stack)]
            if not missed or not longer:
                return result
            del result  # only one volume is in memory at a time
            return _better_coverage(files, longer, missed, model) or _examine_stack(files, stack, model)
        skipped.append(replace(result, series=None, pixels_digest=None))
        del result
    skipped += [_without_pixels(files, choice, OutOfScope(choice.reason), model) for choice in announced]
    return max(skipped, key=lambda result: result.analysis.abdominal)


def not_analysed(
    files: SeriesFiles, error: Unreadable | OutOfScope, model: Model[Volume], capture: bool = True
) -> Result:
    """Without `capture`, even an abdomen gets no "Not analysed" capture."""
    choice = _main_choice(files)
    images = choice.stacks[0] if choice.stacks else choice
    return _without_pixels(files, images, error, model, capture and len(files.owners) == 1)


def read_digest(paths: Sequence[Path], model: Model[Volume], chosen: Sequence[StackRecord]) -> str | None:
    files = SeriesFiles(paths, chosen)
    files.check()
    if len(files.stacks) == 1:
        return pixels_digest(files.read(files.stacks[0]).volume.hu)
    # With several stacks, only the model can tell which one the result would use.
    return examine_series(paths, model, chosen).pixels_digest


def _examine_stack(files: SeriesFiles, stack: Stack, model: Model[Volume]) -> Result:
    try:
        source = files.header(stack.keys[0])
        _check(source)
        if reason := age_skip_reason(source):
            raise OutOfScope(reason)
        series = files.read(stack)
    except (Unreadable, OutOfScope) as error:
        return _without_pixels(files, stack, error, model)
    with ThreadPoolExecutor(1) as thread:  # most of the model uses one core
        digest = thread.submit(pixels_digest, series.volume.hu)
        found = model.analyze(series.volume)
    analysis = replace(
        with_header_body_part(found, ct_meant_for_abdomen(source)),
        is_ct=True,
        extent=_extent(files, stack),
        side_basis=SideBasis.TAG,
        size_basis=SizeBasis.CALIBRATED,
    )
    return Result(source, stack.uids, analysis, series=series, pixels_digest=digest.result())


def _better_coverage(
    files: SeriesFiles, stacks: Sequence[Stack], missed: float, model: Model[Volume]
) -> Result | None:
    """The result of the longest stack that misses less of the urinary tract."""
    while stacks:
        longest = max(stack.length_mm for stack in stacks)
        tried = next(stack for stack in stacks if stack.length_mm >= longest - stack.thickness_mm)
        result = _examine_stack(files, tried, model)
        if not was_analysed(result.analysis):
            stacks = [stack for stack in stacks if stack is not tried]
        elif count_gaps(result.analysis) < missed:
            return result
        else:
            stacks = [stack for stack in stacks if stack.reaches_past(tried)]
        del result
    return None


def count_gaps(analysis: Analysis) -> float:
    return sum(0.5 if name.startswith("part") else 1 for name in analysis.not_assessed)


def _without_pixels(
    files: SeriesFiles,
    images: Stack | Choice,
    error: Unreadable | OutOfScope,
    model: Model[Volume],
    capture: bool = True,
) -> Result:
    source, keys = Dataset(), images.keys
    try:
        source = files.header(keys[0]) if keys else source
        _check(source)
    except (Unreadable, OutOfScope):
        capture = False
    abdominal = capture and files.instances[keys[0]].abdominal is not False
    analysis = analysis_for_error(error, model.identity, abdominal)
    analysis = replace(
        analysis, is_ct=True, extent=_extent(files, images), partial=analysis.reason == TOO_FEW
    )
    return Result(source, images.uids, analysis)


def _check(source: Dataset) -> None:
    """Raise if the series gets no result object at all."""
    check_not_own_result(source)
    check_fileable(source)


def _main_choice(files: SeriesFiles) -> Choice:
    nothing = Choice((), "", "There are no slices.")
    return max(files.choices, key=lambda choice: bool(choice.stacks or choice.announce), default=nothing)


def _extent(files: SeriesFiles, images: Stack | Choice) -> SeriesExtent:
    if isinstance(images, Stack):
        number, slices = images.series.series_number, len(images.frames)
        return SeriesExtent(number, slices, images.thickness_mm, images.length_mm, images.contrast_claimed)
    instances = [files.instances[key] for key in images.keys]
    number = instances[0].series_number if instances else None
    return SeriesExtent(number, sum(instance.frame_count for instance in instances))
