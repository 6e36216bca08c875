"""From the slices of one series to its stacks: each one pass over the patient, in order of position."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import median

from kubnode.dicom.read.ct.slices import CtInstance, Frame, Grid, InstanceKey, dot

MIN_SLICES = 8
SAME_FIELD_MM = 50
WHOLE_BODY_MM = 300  # a field of view this wide holds both kidneys
DUPLICATES = "These slices repeat positions that others of the series hold."

_SAME_PLACE_MM = 0.05
_WIDE_STEP = 1.5  # times the step that was to be expected
_PAUSE_S = 5  # between the slices of one run
_LONGEST_BREATH_S = 60  # between the runs of one stack
_MAX_OVERLAP_MM = 10  # of the runs of one stack
_LONG_RUN_MM = 100
_DAY_S = 86400
_SAME_REACH_MM = 10

# A stack as a job stores it: its series' UID, its frame of reference, and each frame's UID and number.
StackRecord = tuple[str, str, Sequence[tuple[str, int]]]


@dataclass(frozen=True, eq=False)
class Stack:
    series: CtInstance  # any one of the series' instances
    frames: tuple[Frame, ...]  # from head to foot, one for each position

    def to_record(self) -> StackRecord:
        frames = [(frame.uid, frame.number) for frame in self.frames]
        return self.series.series_uid, self.frames[0].grid.frame_of_reference, frames

    @classmethod
    def from_record(cls, record: StackRecord, instances: Mapping[InstanceKey, CtInstance]) -> Stack:
        series_uid, frame_of_reference, names = record
        members = [instances[series_uid, uid] for uid in dict.fromkeys(uid for uid, _ in names)]
        known = {(frame.uid, frame.number): frame for member in members for frame in member.frames}
        frames = (known[uid, number] for uid, number in names)
        return cls(
            members[0],
            tuple(
                replace(one, grid=replace(one.grid, frame_of_reference=frame_of_reference)) for one in frames
            ),
        )

    @property
    def uids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(frame.uid for frame in self.frames))

    @property
    def keys(self) -> tuple[InstanceKey, ...]:
        return tuple((self.series.series_uid, uid) for uid in self.uids)

    @cached_property
    def steps_mm(self) -> list[float]:
        return [below - above for above, below in pairwise(_depths(self.frames))]

    @cached_property
    def thickness_mm(self) -> float:
        stated = [frame.thickness_mm for frame in self.frames if frame.thickness_mm]
        return median(stated or self.steps_mm or [1.0])

    @cached_property
    def gaps(self) -> int:
        """The places where slices are missing.

        There the patient was not imaged or, among slices that overlap, one step is wider than its neighbours.
        """
        count, steps = 0, self.steps_mm
        for at, (above, below) in enumerate(pairwise(self.frames)):
            expected = max(above.thickness_mm or self.thickness_mm, below.thickness_mm or self.thickness_mm)
            if (above.acquisition, above.thickness_mm) == (below.acquisition, below.thickness_mm):
                neighbours = steps[max(at - 1, 0) : at] + steps[at + 1 : at + 2]
                expected = min(expected, max(neighbours, default=expected))
            count += steps[at] > _WIDE_STEP * expected
        return count

    @cached_property
    def span_mm(self) -> tuple[float, float]:
        """The lowest and the highest that it reaches along the patient."""
        heights = [_centre_height(frame) for frame in (self.frames[-1], self.frames[0])]
        return heights[0] - self.thickness_mm / 2, heights[1] + self.thickness_mm / 2

    @property
    def contrast_claimed(self) -> bool:
        return any(frame.contrast_claimed for frame in self.frames)

    @property
    def length_mm(self) -> float:
        return self.span_mm[1] - self.span_mm[0]

    @property
    def field_mm(self) -> float:
        """The width of its field of view, as far as that matters."""
        grid = self.frames[0].grid
        return min(
            max(size * mm for size, mm in zip(grid.shape, grid.spacing_mm, strict=True)), WHOLE_BODY_MM
        )

    def reaches_past(self, other: Stack) -> bool:
        """It shows some of the patient that `other` does not."""
        (bottom, top), (their_bottom, their_top) = self.span_mm, other.span_mm
        longer = max(their_bottom - bottom, top - their_top) > _SAME_REACH_MM
        return longer or self.field_mm - other.field_mm > SAME_FIELD_MM


def find_stacks(series: Sequence[CtInstance]) -> list[Stack]:
    """The same, whatever the order of `series`."""
    first = min(series, key=lambda instance: instance.uid)
    frames = sorted((frame for instance in series for frame in instance.frames), key=_as_acquired)
    if len({frame.grid.frame_of_reference for frame in frames}) > max(len(frames) / 2, 1):
        # Some de-identifiers give each slice a frame of reference of its own.
        frames = [replace(frame, grid=replace(frame.grid, frame_of_reference="")) for frame in frames]
    stacks = []
    for on_one_grid in _by_grid(frames):
        runs = sorted(_runs(on_one_grid), key=lambda run: _as_acquired(run[0]))
        stacks += [Stack(first, _in_order(joined)) for joined in _join(runs)]
    return stacks


def _as_acquired(frame: Frame) -> tuple[float, int, str, int]:
    return frame.time_s or 0, *_as_numbered(frame)


def _as_numbered(frame: Frame) -> tuple[int, str, int]:
    return frame.instance_number, frame.uid, frame.number


def _by_grid(frames: Iterable[Frame]) -> Iterable[list[Frame]]:
    """Scanners round a slice's orientation and spacing differently from one slice to the next."""
    groups: dict[Grid, list[Frame]] = defaultdict(list)
    for frame in frames:
        known = frame.grid in groups
        grid = (
            frame.grid if known else next((grid for grid in groups if _alike(grid, frame.grid)), frame.grid)
        )
        groups[grid].append(frame)
    return groups.values()


def _alike(one: Grid, other: Grid) -> bool:
    return (
        (one.shape, one.posture) == (other.shape, other.posture)
        and one.frame_of_reference == other.frame_of_reference
        and math.dist(one.spacing_mm, other.spacing_mm) < 1e-3
        and math.dist(one.orientation, other.orientation) < 2e-3
    )


def _runs(frames: list[Frame]) -> Iterator[list[Frame]]:
    """Slices that nothing tells apart but their position."""
    groups: dict[object, list[Frame]] = defaultdict(list)
    for frame in frames:
        thickness = round(frame.thickness_mm or 0, 2)
        groups[frame.acquisition, frame.irradiation, frame.kernel, thickness].append(frame)
    for group in groups.values():
        for run in _cut(group, lambda run, frame: _seconds(run[-1], frame) > _PAUSE_S):
            yield from _passes(run)


def _passes(run: list[Frame]) -> list[list[Frame]]:
    """Where the numbering turns back and goes over the patient again, that is another acquisition."""

    def turns_back(so_far: list[Frame], frame: Frame) -> bool:
        first, last, new = _depths([so_far[0], so_far[-1], frame])
        return (last - first) * (new - last) < 0

    passes = _cut(sorted(run, key=_as_numbered), turns_back)
    if len(_in_order(run)) == len(run) or min(map(len, passes)) < MIN_SLICES:
        return [run]
    return [sorted(one, key=_as_acquired) for one in passes]


def _cut(frames: list[Frame], starts_piece: Callable[[list[Frame], Frame], bool]) -> list[list[Frame]]:
    pieces = [frames[:1]]
    for frame in frames[1:]:
        if starts_piece(pieces[-1], frame):
            pieces.append([])
        pieces[-1].append(frame)
    return pieces


@dataclass
class _Span:
    """Slices, and the depths between which they lie."""

    frames: list[Frame]
    top: float
    bottom: float


def _join(runs: list[list[Frame]]) -> list[list[Frame]]:
    """A scanner that steps, or waits for a breath, gives each part of one stack a number of its own."""
    stacks: list[_Span] = []
    for frames in runs:
        depths = _depths(frames, runs[0][0].grid)
        run = _Span(frames, min(depths), max(depths))
        if stack := next((stack for stack in reversed(stacks[-8:]) if _continues(stack, run)), None):
            stack.frames += run.frames
            stack.top, stack.bottom = min(stack.top, run.top), max(stack.bottom, run.bottom)
        else:
            stacks.append(run)
    return [stack.frames for stack in stacks]


def _continues(stack: _Span, run: _Span) -> bool:
    last, first = stack.frames[-1], run.frames[0]
    apart_mm = max(run.top - stack.bottom, stack.top - run.bottom)
    extends = run.top < stack.top - _SAME_PLACE_MM or run.bottom > stack.bottom + _SAME_PLACE_MM
    another_region = (
        last.acquisition != first.acquisition
        and min(stack.bottom - stack.top, run.bottom - run.top, apart_mm * 2) > _LONG_RUN_MM
    )
    return (
        extends
        and apart_mm >= -_MAX_OVERLAP_MM
        and not another_region
        and (last.kernel, last.contrast_claimed) == (first.kernel, first.contrast_claimed)
        and _seconds(last, first) <= _LONGEST_BREATH_S
    )


def _in_order(frames: list[Frame]) -> tuple[Frame, ...]:
    """Of the slices at one position, the one with the lowest number is kept."""
    depth = dict(zip(frames, _depths(frames), strict=True))
    by_depth = sorted(frames, key=depth.__getitem__)
    places = _cut(by_depth, lambda place, frame: depth[frame] - depth[place[0]] > _SAME_PLACE_MM)
    return tuple(min(place, key=_as_numbered) for place in places)


def _depths(frames: Sequence[Frame], grid: Grid | None = None) -> list[float]:
    footward = (grid or frames[0].grid).footward
    return [dot(frame.position_mm, footward) for frame in frames]


def _centre_height(frame: Frame) -> float:
    return frame.position_mm[2] + frame.grid.corner_rises_mm[-1] / 2


def _seconds(earlier: Frame, later: Frame) -> float:
    """By the time of day alone: the date may not turn over when a scan runs past midnight."""
    return math.remainder(later.time_s - earlier.time_s, _DAY_S) if earlier.time_s and later.time_s else 0
