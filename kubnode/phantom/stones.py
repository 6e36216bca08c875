"""Stones: where one is asked for, and the thickness that it adds there."""

from dataclasses import dataclass

import numpy as np

from kubnode.findings import Side, Site
from kubnode.geometry import Mask
from kubnode.phantom.canvas import Image, on_side, spline
from kubnode.phantom.soft_tissue import kidney_point

URETER = [(44, -100), (39, -75), (37, -45), (37, -10), (40, 25), (47, 62), (45, 84), (30, 100)]


@dataclass(frozen=True)
class StonePlan:
    site: Site
    side: Side | None  # None only in the bladder
    long_axis_mm: float  # on a film, at the detector
    along: float = 0.5  # 0 to 1: down the kidney or the ureter; across the bladder from the patient's right
    hu: float = 800  # on a CT

    def __post_init__(self) -> None:
        if (self.side is None) != (self.site == Site.BLADDER):
            raise ValueError("a kidney or ureter stone has a side, and a bladder stone has none")
        if not (0 <= self.along <= 1 and self.long_axis_mm > 0):
            raise ValueError("a stone needs `along` from 0 to 1, and a long axis above 0")

    @property
    def place(self) -> tuple[float, float]:
        """In the standard body."""
        sign = 1 if self.side == Side.LEFT else -1
        if self.site == Site.KIDNEY:
            return kidney_point(sign, 2, 76 * (self.along - 0.5))
        if self.site == Site.BLADDER:
            return 56 * (self.along - 0.5), 108
        course = spline(on_side(sign, URETER))
        x, y = course[round(self.along * (len(course) - 1))]
        return x, y


@dataclass(frozen=True)
class PhantomStone:
    mask: Mask
    side: Side | None
    site: Site
    long_axis_mm: float


def add_stone(
    image: Image, plan: StonePlan, centre: tuple[float, float], spacing_mm: float, rng: np.random.Generator
) -> PhantomStone:
    """Add a lobed ellipsoid to `image`, around the pixel at `centre` (x, y)."""
    reach = int(0.6 * plan.long_axis_mm / spacing_mm) + 2
    left, top = round(centre[0]) - reach, round(centre[1]) - reach
    patch = image[max(top, 0) : top + 2 * reach + 1, max(left, 0) : left + 2 * reach + 1]
    if min(top, left) < 0 or patch.shape != (2 * reach + 1, 2 * reach + 1):
        raise ValueError(f"the {plan.site} stone lies off the film: give a larger shape or spacing")
    steps_mm = np.arange(-reach, reach + 1) * spacing_mm
    places = steps_mm + 1j * steps_mm[:, None]
    angles, radii_mm = _outline(plan, rng)
    outwards = np.abs(places) / np.interp(np.angle(places), angles, radii_mm, period=2 * np.pi)
    peak = 0.42 * np.tanh(plan.long_axis_mm / 14)  # scatter and beam hardening flatten the thick ones
    patch += peak * np.sqrt(np.maximum(1 - outwards**2, 0))
    return PhantomStone(Mask.of(outwards < 1, top, left), plan.side, plan.site, plan.long_axis_mm)


def _outline(plan: StonePlan, rng: np.random.Generator) -> tuple[Image, Image]:
    """Angles, and the radius at each. A ureter holds its stones lengthwise."""
    angles = np.linspace(-np.pi, np.pi, 90, endpoint=False)
    turn = rng.normal(np.pi / 2, 0.15) if plan.site == Site.URETER else rng.uniform(0, np.pi)
    radii = 1 / np.hypot(np.cos(angles - turn), np.sin(angles - turn) / rng.uniform(0.65, 0.8))
    for lobes in (3, 4, 5):
        radii *= 1 + rng.uniform(0.02, 0.05) * np.cos(lobes * angles + rng.uniform(0, 2 * np.pi))
    rim = radii * np.exp(1j * angles)
    return angles.astype(np.float32), radii * plan.long_axis_mm / np.abs(rim - rim[:, None]).max()
