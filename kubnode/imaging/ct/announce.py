"""Which skipped series of a study gets "Not analysed", so that silence is not read as a negative."""

from collections.abc import Mapping, Sequence
from statistics import mean

from kubnode.imaging.ct import traits
from kubnode.imaging.ct.slices import NOT_CT, Instance
from kubnode.imaging.ct.stacks import DUPLICATES, MIN_SLICES, Stack

Skipped = tuple[str, str]  # a series' UID, and the reason

_NEVER_READ = (traits.LOCALIZER, traits.DOSE_REPORT, NOT_CT, DUPLICATES)
_MARGIN_MM = 100  # by which a reformat may reach past the slices that it was made from


def to_announce(skipped: Mapping[Skipped, Sequence[Instance]], stacks: Sequence[Stack]) -> Skipped | None:
    """The largest series that a reader may take for analysed, and whose region is in none of `stacks`.

    A lone picture must name the abdomen.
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


def _is_another_region(members: Sequence[Instance], stack: Stack) -> bool:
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
