"""From the files of one CT job to its findings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pydicom import Dataset

from kubnode.dicom.read.ct.choose import Choice
from kubnode.dicom.read.ct.series import InstanceFile, SeriesFiles, Source
from kubnode.dicom.read.ct.slices import InstanceKey
from kubnode.dicom.read.ct.stacks import Stack
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.scope import age_objection
from kubnode.dicom.write.header import check_fileable
from kubnode.findings import Analysis, Extent, SideBasis, SizeBasis, was_analysed
from kubnode.pipeline.examination import Examination, check_foreign, heed_body_part, quietly, unseen

if TYPE_CHECKING:
    from kubnode.ct.model import CtModel


@quietly()
def examine_series(sources: Sequence[Source | InstanceFile], model: CtModel) -> Examination:
    """The findings alone, of the first stack that can be judged, unless a later one shows more of the tract.

    The slices may be in any order.
    """
    parts = SeriesFiles(sources)
    try:
        parts.check()
    except Unreadable as error:
        return unseen_parts(parts, error, model)
    stacks = [stack for choice in parts.choices for stack in choice.stacks]
    if not stacks:
        choice = _foremost(parts)
        return unseen_parts(parts, OutOfScope(choice.reason), model, due=choice.announce)
    refusals = []
    for at, stack in enumerate(stacks):
        examination = _examine(parts, stack, model)
        if len(stacks) == 1 and not any(choice.announce for choice in parts.choices):
            return examination
        if was_analysed(examination.analysis):
            missed = _missed(examination.analysis)
            longer = [other for other in stacks[at + 1 :] if other.reaches_past(stack)]
            if not missed or not longer:
                return examination
            del examination
            return _fuller(parts, longer, missed, model) or _examine(parts, stack, model)
        refusals.append(replace(examination, series=None))  # one volume at a time
        del examination
    for choice in (choice for choice in parts.choices if choice.announce):
        refusals.append(_unseen_choice(parts, choice, OutOfScope(choice.reason), model, due=True))
    return max(refusals, key=lambda refusal: refusal.analysis.abdominal)


def unseen_parts(
    parts: SeriesFiles, error: Unreadable | OutOfScope, model: CtModel, due: bool = True
) -> Examination:
    """`due` is False where no capture is to be made, even for an abdomen."""
    return _unseen_choice(parts, _foremost(parts), error, model, due and len(parts.owners) == 1)


def _unseen_choice(
    parts: SeriesFiles, choice: Choice, error: Unreadable | OutOfScope, model: CtModel, due: bool
) -> Examination:
    if choice.stacks:
        return _unseen(parts, choice.stacks[0].keys, _extent(choice.stacks[0]), error, model, due)
    members = [parts.instances[key] for key in choice.keys]
    slices = sum(member.frame_count for member in members)
    extent = Extent(members[0].series_number if members else None, slices)
    return _unseen(parts, choice.keys, extent, error, model, due)


def _fuller(parts: SeriesFiles, stacks: Sequence[Stack], missed: float, model: CtModel) -> Examination | None:
    """Of the longest stack that misses less of the urinary tract."""
    while stacks:
        longest = max(stack.length_mm for stack in stacks)
        tried = next(stack for stack in stacks if stack.length_mm >= longest - stack.thickness_mm)
        examination = _examine(parts, tried, model)
        if not was_analysed(examination.analysis):
            stacks = [stack for stack in stacks if stack is not tried]
        elif _missed(examination.analysis) < missed:
            return examination
        else:
            stacks = [stack for stack in stacks if stack.reaches_past(tried)]
        del examination
    return None


def _missed(analysis: Analysis) -> float:
    return sum(0.5 if name.startswith("part") else 1 for name in analysis.not_assessed)


def _examine(parts: SeriesFiles, stack: Stack, model: CtModel) -> Examination:
    try:
        source = parts.header(stack.keys[0])
        _check(source)
        if objection := age_objection(source):
            raise OutOfScope(objection)
        series = parts.read(stack)
    except (Unreadable, OutOfScope) as error:
        return _unseen(parts, stack.keys, _extent(stack), error, model, due=True)
    analysis = replace(
        heed_body_part(model.analyze(series.volume), source),
        extent=_extent(stack),
        side_basis=SideBasis.TAG,
        size_basis=SizeBasis.CALIBRATED,
    )
    return Examination(source, stack.uids, analysis, series=series)


def _unseen(
    parts: SeriesFiles,
    keys: tuple[InstanceKey, ...],
    extent: Extent,
    error: Unreadable | OutOfScope,
    model: CtModel,
    due: bool,
) -> Examination:
    source = Dataset()
    try:
        source = parts.header(keys[0]) if keys else source
        _check(source)
    except (Unreadable, OutOfScope):
        due = False
    abdominal = due and parts.instances[keys[0]].abdominal is not False
    uids = tuple(uid for _, uid in keys)
    return Examination(source, uids, replace(unseen(error, model.identity, abdominal), extent=extent))


def _check(source: Dataset) -> None:
    check_foreign(source)
    check_fileable(source)


def _foremost(parts: SeriesFiles) -> Choice:
    nothing = Choice((), "", "There are no slices.")
    return max(parts.choices, key=lambda choice: bool(choice.stacks or choice.announce), default=nothing)


def _extent(stack: Stack) -> Extent:
    number, slices = stack.series.series_number, len(stack.frames)
    return Extent(number, slices, stack.thickness_mm, stack.length_mm, stack.contrast_claimed)
