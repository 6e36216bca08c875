"""Which stacks of a study are analysed, from the headers alone.

Every acquisition gets its turn, whatever its tags say of contrast or of the body part: the pixels decide.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kubnode.imaging.ct import traits
from kubnode.imaging.ct.slices import NOT_CT, Instance, InstanceKey
from kubnode.imaging.ct.stacks import MIN_SLICES, Stack, find_stacks
from kubnode.imaging.limits import MAX_SLICES, MAX_VOXELS

DUPLICATES = "These slices repeat positions that others of the series hold."
TOO_FEW = f"Too few slices for a volume; {MIN_SLICES} is the least."

_NEVER_READ = (traits.LOCALIZER, traits.DOSE_REPORT, NOT_CT, DUPLICATES)
_SAME_TIME_S = 2
_LOWER_MM = 30  # a stack that both starts and ends this much lower is of another region
_WHOLE_BODY_MM = 300  # a field of view this wide holds both kidneys


@dataclass(frozen=True)
class Choice:
    """One job: stacks to analyse, or instances to skip.

    Two series may share SOP Instance UIDs. So find its files by `keys` and `related_keys`, in a mapping from
    `Instance.key` that is filled in order of arrival. `uids` and `related` do not tell such series apart.
    """

    keys: tuple[InstanceKey, ...]
    series_uid: str
    reason: str | None = None  # for skipping
    stacks: tuple[Stack, ...] = ()  # best first; a later one is read only if the pixels rule out those before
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


def choose(instances: Iterable[Instance], *, still_coming: bool = False) -> list[Choice]:
    """Those to analyse come first, and every instance is in a choice. Of two with one key, the last counts.

    While slices are `still_coming`, a stack with gaps may be preferred to a whole one that is worse.
    """
    latest = {instance.key: instance for instance in instances}
    series: dict[str, list[Instance]] = defaultdict(list)
    for instance in sorted(
        latest.values(), key=lambda one: (one.series_number or 0, one.series_uid, one.uid)
    ):
        series[instance.series_uid].append(instance)
    stacks = [stack for members in series.values() for stack in find_stacks(members)]
    reasons = {key: TOO_FEW for stack in stacks for key in stack.keys}
    chosen: list[Choice] = []
    for best, others in _acquisitions([one for one in stacks if len(one.frames) >= MIN_SLICES], still_coming):
        reasons |= {key: _passed_over(other, best) for other in others for key in other.keys}
        _add(chosen, best, others)
    taken = {key for choice in chosen for key in choice.stacks[0].keys}
    skipped: dict[tuple[str, str], list[Instance]] = defaultdict(list)
    for instance in (one for members in series.values() for one in members if one.key not in taken):
        reason = reasons.get(instance.key) or instance.objection or DUPLICATES
        skipped[instance.series_uid, reason].append(instance)
    loudest = None if chosen else _to_announce(skipped)
    for (series_uid, reason), members in skipped.items():
        keys = tuple(instance.key for instance in members)
        chosen.append(Choice(keys, series_uid, reason, (), frozenset(keys), (series_uid, reason) == loudest))
    return chosen


def size_objection(stack: Stack) -> str | None:
    slices, (rows, columns) = len(stack.frames), stack.frames[0].grid.shape
    if slices > MAX_SLICES:
        return f"The series has {slices:,} slices; the limit is {MAX_SLICES:,}."
    if slices * rows * columns > MAX_VOXELS:
        return f"The series has {slices:,} x {rows} x {columns} voxels; the limit is {MAX_VOXELS:,}."
    return None


def _acquisitions(stacks: list[Stack], still_coming: bool) -> Iterator[tuple[Stack, list[Stack]]]:
    """The best stack of each, and its other reconstructions, best first."""
    ranked = []
    while stacks:
        ranked.append(_best(stacks, still_coming))
        stacks = [stack for stack in stacks if stack is not ranked[-1]]
    while ranked:
        best, *rest = ranked
        others = [stack for stack in rest if _stands_for(best, stack)]
        ranked = [stack for stack in rest if stack not in others]
        yield best, others


def _best(stacks: list[Stack], still_coming: bool) -> Stack:
    # Each merit, and how far short of the best a stack may fall and still count as equal.
    merits: list[tuple[Callable[[Stack], float], float]] = [
        (lambda stack: not size_objection(stack), 0),
        (lambda stack: still_coming or not stack.gaps, 0),
        (lambda stack: not stack.frames[0].derived, 0),
        (lambda stack: min(_field_mm(stack), _WHOLE_BODY_MM), 50),
        (lambda stack: not stack.frames[0].sharp, 0),
        (lambda stack: stack.length_mm, 10),
        (lambda stack: -stack.thickness_mm, 0.01),
        (lambda stack: len(stack.frames), 0),
    ]
    for merit, slack in merits:
        enough = max(map(merit, stacks)) - slack
        stacks = [stack for stack in stacks if merit(stack) >= enough]
    return stacks[0]


def _stands_for(best: Stack, other: Stack) -> bool:
    """`best` covers most of `other`, and nothing says that they are two acquisitions."""
    shared_mm = min(best.span_mm[1], other.span_mm[1]) - max(best.span_mm[0], other.span_mm[0])
    if shared_mm < other.length_mm / 2 or _at_one_time(best, other) is False:
        return False
    if all(ours - theirs > _LOWER_MM for ours, theirs in zip(best.span_mm, other.span_mm, strict=True)):
        return False
    marks = zip(_marks(best), _marks(other), strict=True)
    return not any(ours and theirs and ours.isdisjoint(theirs) for ours, theirs in marks)


def _marks(stack: Stack) -> list[set[object]]:
    """Stacks that both have one of these marks, and share no value of it, were acquired apart."""
    marks = (
        (
            one.acquisition,
            one.irradiation,
            one.grid.frame_of_reference,
            one.grid.posture,
            one.contrast_claimed,
        )
        for one in stack.frames
    )
    return [set(values) - {""} for values in zip(*marks, strict=True)]


def _at_one_time(one: Stack, other: Stack) -> bool | None:
    ours, theirs = ([frame.time_s for frame in stack.frames if frame.time_s] for stack in (one, other))
    if not ours or not theirs:
        return None
    return max(min(ours), min(theirs)) <= min(max(ours), max(theirs)) + _SAME_TIME_S


def _is_sure(best: Stack, other: Stack) -> bool:
    """That they are one acquisition. Nobody reconstructs twice alike, so there the times may be made up."""
    alike = (best.thickness_mm, best.frames[0].kernel) == (other.thickness_mm, other.frames[0].kernel)
    return bool(_at_one_time(best, other)) and not alike


def _add(chosen: list[Choice], best: Stack, others: Sequence[Stack]) -> None:
    stacks = (best, *(other for other in others if not _is_sure(best, other)))
    keys = tuple(dict.fromkeys(key for stack in stacks for key in stack.keys))
    related = frozenset(keys).union(*(other.keys for other in others))
    for at, choice in enumerate(chosen):
        if set(choice.keys) == set(keys):  # several acquisitions in one enhanced file
            chosen[at] = replace(
                choice, stacks=choice.stacks + stacks, related_keys=choice.related_keys | related
            )
            return
    chosen.append(Choice(keys, best.series.series_uid, None, stacks, related))


def _passed_over(other: Stack, best: Stack) -> str:
    number = best.series.series_number
    name = "Another series" if number is None else f"Series {number}"
    if other.series.series_uid == best.series.series_uid:
        name = "Another stack of this series"
    if _is_sure(best, other):
        return f"{name} is a better reconstruction of the same acquisition."
    return f"{name} seems to be the same acquisition, and is tried first."


def _to_announce(skipped: dict[tuple[str, str], list[Instance]]) -> tuple[str, str] | None:
    """The largest series that a reader may take for analysed. A lone picture must name the abdomen."""
    due = {
        (series_uid, reason): size
        for (series_uid, reason), members in skipped.items()
        if (size := sum(member.frame_count for member in members))
        and reason not in _NEVER_READ
        and (members[0].abdominal or (members[0].abdominal is None and size >= MIN_SLICES))
    }
    return max(due, key=due.__getitem__, default=None)


def _field_mm(stack: Stack) -> float:
    grid = stack.frames[0].grid
    return max(size * mm for size, mm in zip(grid.shape, grid.spacing_mm, strict=True))
