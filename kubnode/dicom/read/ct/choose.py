"""Which stacks of a study are analysed, from the headers alone.

Every acquisition is analysed, whatever its tags say of contrast or of the body part: the pixels decide.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import mean

from kubnode.dicom.read.ct import image_type
from kubnode.dicom.read.ct.slices import NOT_CT, CtInstance, Frame, InstanceKey
from kubnode.dicom.read.ct.stacks import (
    DUPLICATES,
    MIN_SLICES,
    SAME_FIELD_MM,
    WHOLE_BODY_MM,
    Stack,
    find_stacks,
)
from kubnode.dicom.read.errors import MAX_SLICES, MAX_VOXELS

TOO_FEW = f"Too few slices for a volume; {MIN_SLICES} is the least."

_THIN_MM = 1.5
_SAME_TIME_S = 2
_LOWER_MM = 30  # a stack that both starts and ends this much lower is of another region
_TRACT_MM = 330  # a stack this long may hold the whole urinary tract; only its pixels can tell

Skipped = tuple[str, str]  # a series' UID, and the reason

_NEVER_READ = (image_type.LOCALIZER, image_type.DOSE_REPORT, NOT_CT, DUPLICATES)
_MARGIN_MM = 100  # by which a reformat may reach past the slices that it was made from


@dataclass(frozen=True)
class Choice:
    """One job: stacks to analyse, or instances to skip.

    Two series may share SOP Instance UIDs. So find its files by `keys` and `related_keys`, in a mapping from
    `CtInstance.key` that is filled in order of arrival. `uids` and `related` do not tell such series apart.
    """

    keys: tuple[InstanceKey, ...]
    series_uid: str
    reason: str | None = None  # for skipping
    # Best first. A later one is read only if those before are ruled out, or miss part of the urinary tract.
    stacks: tuple[Stack, ...] = ()
    related_keys: frozenset[InstanceKey] = frozenset()  # of every reconstruction of this acquisition
    announce: bool = False  # skipped, and nothing else in the study would tell a reader so

    @property
    def uids(self) -> tuple[str, ...]:
        return tuple(uid for _, uid in self.keys)

    @property
    def related(self) -> frozenset[str]:
        return frozenset(uid for _, uid in self.related_keys)

    @property
    def has_gaps(self) -> bool:
        return any(stack.gaps for stack in self.stacks[:1])

    @property
    def seems_finished(self) -> bool:
        """Its best stack is as good as any that may follow, and its images are numbered from the first on."""
        if not self.stacks or self.has_gaps:
            return False
        best = self.stacks[0]
        numbers = sorted({frame.uid: frame.instance_number for frame in best.frames}.values())
        in_full = numbers in (list(range(first, first + len(numbers))) for first in (0, 1))
        return in_full and is_first_rate(best.frames) and best.field_mm >= WHOLE_BODY_MM - SAME_FIELD_MM


def is_first_rate(frames: Sequence[Frame]) -> bool:
    """Thin, original, and of a soft kernel."""
    return all(
        0 < (frame.thickness_mm or 0) <= _THIN_MM and not (frame.derived or frame.reformat or frame.sharp)
        for frame in frames
    )


def choose(instances: Iterable[CtInstance], *, still_coming: bool = False) -> list[Choice]:
    """Those to analyse come first, and every instance is in a choice. Of two with one key, the last counts.

    While slices are `still_coming`, a stack with gaps may be preferred to a whole one that is worse.
    """
    latest = {instance.key: instance for instance in instances}
    series: dict[str, list[CtInstance]] = defaultdict(list)
    for instance in sorted(
        latest.values(), key=lambda one: (one.series_number or 0, one.series_uid, one.uid)
    ):
        series[instance.series_uid].append(instance)
    stacks = [stack for members in series.values() for stack in find_stacks(members)]
    reasons = {key: TOO_FEW for stack in stacks for key in stack.keys}
    chosen: list[Choice] = []
    for best, others in _acquisitions([one for one in stacks if len(one.frames) >= MIN_SLICES], still_coming):
        reasons |= {key: _passed_over_reason(other, best) for other in others for key in other.keys}
        _add(chosen, best, others)
    taken = {key for choice in chosen for key in choice.stacks[0].keys}
    skipped: dict[Skipped, list[CtInstance]] = defaultdict(list)
    for instance in (one for members in series.values() for one in members if one.key not in taken):
        reason = reasons.get(instance.key) or instance.skip_reason or DUPLICATES
        skipped[instance.series_uid, reason].append(instance)
    related = frozenset[InstanceKey]().union(*(choice.related_keys for choice in chosen))
    unrelated = {name: members for name, members in skipped.items() if members[0].key not in related}
    announced = to_announce(unrelated, [stack for choice in chosen for stack in choice.stacks])
    for (series_uid, reason), members in skipped.items():
        keys = tuple(instance.key for instance in members)
        chosen.append(
            Choice(keys, series_uid, reason, (), frozenset(keys), (series_uid, reason) == announced)
        )
    return chosen


def size_skip_reason(stack: Stack) -> str | None:
    slices, (rows, columns) = len(stack.frames), stack.frames[0].grid.shape
    if slices > MAX_SLICES:
        return f"The series has {slices:,} slices; the limit is {MAX_SLICES:,}."
    if slices * rows * columns > MAX_VOXELS:
        return f"The series has {slices:,} x {rows} x {columns} voxels; the limit is {MAX_VOXELS:,}."
    return None


def _acquisitions(stacks: list[Stack], still_coming: bool) -> list[tuple[Stack, list[Stack]]]:
    """The best stack of each, and its other reconstructions, best first."""
    ranked = []
    while stacks:
        ranked.append(_best(stacks, still_coming))
        stacks = [stack for stack in stacks if stack is not ranked[-1]]
    found = []
    while ranked:
        best, *rest = ranked
        others = [stack for stack in rest if _is_same_acquisition(best, stack)]
        ranked = [stack for stack in rest if stack not in others]
        found.append((best, others))
    # A reformat may bear the time and the number of its making, so these do not show another acquisition.
    scans = [(best, others) for best, others in found if not best.frames[0].reformat]
    for reformat, copies in [one for one in found if one not in scans]:
        sources = [(best, others) for best, others in scans if _may_be_source(best, reformat)]
        if sources:
            _, others = max(sources, key=lambda one: one[0].contrast_claimed == reformat.contrast_claimed)
            others += [reformat, *copies]
            found.remove((reformat, copies))
    return found


def _best(stacks: list[Stack], still_coming: bool) -> Stack:
    # Each criterion, and how far short of the best a stack may fall and still count as equal.
    criteria: list[tuple[Callable[[Stack], float], float]] = [
        (lambda stack: not size_skip_reason(stack), 0),
        (lambda stack: still_coming or not stack.gaps, 0),
        (lambda stack: stack.field_mm, SAME_FIELD_MM),
        (lambda stack: min(stack.length_mm, _TRACT_MM), _LOWER_MM),
        (lambda stack: not stack.frames[0].reformat, 0),
        (lambda stack: not stack.frames[0].derived, 0),
        (lambda stack: not stack.frames[0].sharp, 0),
        (lambda stack: stack.length_mm, 10),
        (lambda stack: -stack.thickness_mm, 0.01),
        (lambda stack: len(stack.frames), 0),
    ]
    for criterion, tolerance in criteria:
        enough = max(map(criterion, stacks)) - tolerance
        stacks = [stack for stack in stacks if criterion(stack) >= enough]
    return stacks[0]


def _is_same_acquisition(best: Stack, other: Stack) -> bool:
    return _same_region(best, other) and not _acquired_apart(best, other)


def _may_be_source(scan: Stack, reformat: Stack) -> bool:
    places = ((one.frames[0].grid.frame_of_reference, one.frames[0].grid.posture) for one in (scan, reformat))
    differ = any(ours and theirs and ours != theirs for ours, theirs in zip(*places, strict=True))
    return not differ and _same_region(scan, reformat)


def _same_region(best: Stack, other: Stack) -> bool:
    """`best` covers most of `other` or lies within it, and `other` is not the next region down."""
    if all(ours - theirs > _LOWER_MM for ours, theirs in zip(best.span_mm, other.span_mm, strict=True)):
        return False
    shared_mm = min(best.span_mm[1], other.span_mm[1]) - max(best.span_mm[0], other.span_mm[0])
    return shared_mm >= other.length_mm / 2 or shared_mm >= max(
        best.length_mm - _LOWER_MM, best.length_mm / 2
    )


def _acquired_apart(one: Stack, other: Stack) -> bool:
    values_by_tag = zip(_acquisition_tags(one), _acquisition_tags(other), strict=True)
    differ = any(ours and theirs and ours.isdisjoint(theirs) for ours, theirs in values_by_tag)
    return differ or _at_one_time(one, other) is False


def _acquisition_tags(stack: Stack) -> list[set[object]]:
    """Stacks that both have one of these tags, and share no value of it, were acquired apart."""
    values_by_tag = (
        (
            one.acquisition,
            one.irradiation,
            one.grid.frame_of_reference,
            one.grid.posture,
            one.contrast_claimed,
        )
        for one in stack.frames
    )
    return [set(values) - {""} for values in zip(*values_by_tag, strict=True)]


def _at_one_time(one: Stack, other: Stack) -> bool | None:
    ours, theirs = ([frame.time_s for frame in stack.frames if frame.time_s] for stack in (one, other))
    if not ours or not theirs:
        return None
    return max(min(ours), min(theirs)) <= min(max(ours), max(theirs)) + _SAME_TIME_S


def _is_surely_same_scan(best: Stack, other: Stack) -> bool:
    """Equal kernel and thickness suggest two scans, whatever the times say."""
    alike = (best.thickness_mm, best.frames[0].kernel) == (other.thickness_mm, other.frames[0].kernel)
    return bool(_at_one_time(best, other)) and not alike and not _acquired_apart(best, other)


def _is_kept(best: Stack, other: Stack) -> bool:
    """Whether `other` joins the job of `best`, to be read if `best` cannot be used."""
    return other.reaches_past(best) or not _is_surely_same_scan(best, other)


def _add(chosen: list[Choice], best: Stack, others: Sequence[Stack]) -> None:
    stacks = (best, *(other for other in others if _is_kept(best, other)))
    keys = tuple(dict.fromkeys(key for stack in stacks for key in stack.keys))
    related = frozenset(keys).union(*(other.keys for other in others))
    for at, choice in enumerate(chosen):
        if set(choice.keys) == set(keys):  # several acquisitions in one enhanced file
            chosen[at] = replace(
                choice, stacks=choice.stacks + stacks, related_keys=choice.related_keys | related
            )
            return
    chosen.append(Choice(keys, best.series.series_uid, None, stacks, related))


def _passed_over_reason(other: Stack, best: Stack) -> str:
    number = best.series.series_number
    name = "Another series" if number is None else f"Series {number}"
    if other.series.series_uid == best.series.series_uid:
        name = "Another stack of this series"
    if not _is_kept(best, other):
        return f"{name} is a better reconstruction of the same acquisition."
    shared = "The two share one result, which names the series that it used."
    return f"{name} seems to be the same acquisition, and is tried first. {shared}"


def to_announce(skipped: Mapping[Skipped, Sequence[CtInstance]], stacks: Sequence[Stack]) -> Skipped | None:
    """The largest series that a reader may take for analysed, and whose region is in none of `stacks`.

    A series of very few images counts only if its header names the abdomen.
    """
    due = {
        (series_uid, reason): size
        for (series_uid, reason), members in skipped.items()
        if (size := sum(member.frame_count for member in members))
        and reason not in _NEVER_READ
        and (members[0].abdominal or (members[0].abdominal is None and size >= MIN_SLICES))
        and all(_is_another_region(members, stack) for stack in stacks)
    }
    return max(due, key=due.__getitem__, default=None)


def _is_another_region(members: Sequence[CtInstance], stack: Stack) -> bool:
    """Position counts for more than a series' own name: one scan often has one body part for all."""
    series, (bottom, top) = members[0], stack.span_mm
    if series.abdominal and stack.series.abdominal is False:
        return True
    if heights := [height for member in members for height in member.span_mm or ()]:
        # A square picture reaches as far above a short stack as below it.
        if bottom - min(heights) - max(max(heights) - top, 0) > _MARGIN_MM:
            return True
        if bottom <= mean((min(heights), max(heights))) <= top:
            return False
    return bool(series.abdominal) and stack.series.names_other_part and not series.names_other_part
