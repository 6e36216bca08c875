"""What a simulated pair holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kubnode.compare.changes import Change
from kubnode.compare.places import Point
from kubnode.findings import Film, Volume

FATES = {Change.UNCHANGED: 0.3, Change.MOVED: 0.3, Change.LARGER: 0.2, Change.NOT_SEEN: 0.2}
GROWTH = (1.5, 2.0)  # of the long axis
MIN_GROWTH_MM = 3.0
MIN_MOVE_MM = 35.0
FOLLOW_UPS = 4  # of each earlier image; every second has no change


@dataclass(frozen=True, eq=False)
class TrueStone:
    change: Change
    earlier: Point | None  # its centre: a film's row and column, or a volume's slice, row and column
    later: Point | None


@dataclass(frozen=True, eq=False)
class FollowUp:
    image: Film | Volume
    stones: Sequence[TrueStone]


@dataclass(frozen=True, eq=False)
class PairedCase:
    """One earlier image, which makes a pair with each of its follow-ups."""

    patient: str
    earlier: Film | Volume
    follow_ups: Sequence[FollowUp]


def grown_mm(rng: np.random.Generator, length_mm: float) -> float:
    return max(length_mm * rng.uniform(*GROWTH), length_mm + MIN_GROWTH_MM)
