"""The groups of stones that are reported apart."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from kubnode.evaluation.scoring import Truth

NOT_GIVEN = "not given"
TARGET_MM = 4  # smaller stones mostly pass unaided


@dataclass(frozen=True)
class Bands:
    """Each band takes in its lower edge."""

    edges: Sequence[float]
    unit: str = ""

    @property
    def names(self) -> list[str]:
        between = (f"{low:g} to under {high:g}{self.unit}" for low, high in pairwise(self.edges))
        return [f"under {self.edges[0]:g}{self.unit}", *between, f"{self.edges[-1]:g}{self.unit} or more"]

    def name_of(self, value: float | None) -> str:
        return NOT_GIVEN if value is None else self.names[bisect_right(self.edges, value)]


SIZES = Bands((TARGET_MM, 6, 10, 20), " mm")


def contrasts(min_contrast: float | None) -> Bands:
    return Bands(sorted({1, 2, 4, 8} | ({min_contrast} if min_contrast is not None else set())))


def targets(min_contrast: float | None) -> dict[str, Callable[[Truth], bool]]:
    """The stones behind each headline sensitivity, by its key in the JSON."""

    def large(stone: Truth) -> bool:
        return stone.long_axis_mm is not None and stone.long_axis_mm >= TARGET_MM

    def large_and_visible(stone: Truth) -> bool:
        if min_contrast is None:
            return False
        # Only a failed film leaves the contrast unknown, and a failure must not raise the sensitivity.
        return large(stone) and (stone.contrast is None or stone.contrast >= min_contrast)

    return {"all": lambda stone: True, "from_4_mm": large, "from_4_mm_and_min_contrast": large_and_visible}
