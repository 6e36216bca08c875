"""Where stones lie, how large they are, and their embedding in a scene."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from kubnode.filters import Image, as_image, blur
from kubnode.findings import Site
from kubnode.kub import atlas
from kubnode.kub.measure import RING_MM, contrast_and_noise

from ...data.kub.outlines import traced_outlines
from . import shapes
from .draws import Points, Rng, chance, log_uniform, one_of, pick, turned, wander
from .scene import Box, Patch, Scene, padded

SITES = {Site.KIDNEY: 0.55, Site.URETER: 0.35, Site.BLADDER: 0.1}
SHAPES: dict[Site, dict[str, float]] = {
    Site.KIDNEY: {
        "traced": 6, "round": 2, "oval": 1.5, "angular": 2, "spiculated": 1,
        "clustered": 1.5, "laminated": 0.5, "staghorn": 1.5,
    },
    Site.URETER: {"traced": 3, "oval": 5, "angular": 1, "spiculated": 1, "long": 1.2},
    Site.BLADDER: {"traced": 1, "round": 2, "oval": 2, "spiculated": 1, "laminated": 3},
}  # fmt: skip
# A length's median, the deviation of its logarithm, and its limits, in millimetres.
LENGTHS = {Site.KIDNEY: (7.5, 0.55, 2, 30), Site.URETER: (7, 0.4, 2.5, 20), Site.BLADDER: (18, 0.55, 6, 60)}
LENGTHS_BY_SHAPE = {
    "staghorn": (48, 0.3, 25, 70),
    "clustered": (13, 0.35, 7, 28),
    "laminated": (22, 0.45, 10, 60),
    "long": (50, 0.55, 22, 140),
}


@dataclass(frozen=True)
class EmbeddingPlan:
    site: Site
    place: Points
    angle: float  # of its long axis, in the atlas
    shape: str
    length_mm: float


@dataclass(frozen=True, eq=False)
class Embedded:
    plan: EmbeddingPlan
    box: Box  # with room for the ring that its contrast is measured against
    cover: Image

    @property
    def inside(self) -> np.ndarray:
        return np.asarray(self.cover >= 0.5)


def plan_stone(rng: Rng, site: Site | None = None, shape: str | None = None) -> EmbeddingPlan:
    site = site or pick(rng, SITES)
    shape = shape or pick(rng, SHAPES[site])
    median, spread, shortest, longest = LENGTHS_BY_SHAPE.get(shape, LENGTHS[site])
    length_mm = float(min(max(median * np.exp(rng.normal(0, spread)), shortest), longest))
    side = one_of(rng, (-1, 1))
    if site is Site.KIDNEY:
        place = kidney_centre(rng, side) + turned(rng.uniform(-1, 1, 2) * (17, 42), -0.25) * (
            1 - length_mm / 80
        )
        angle = rng.normal(-0.2, 0.4) if shape == "staghorn" else rng.uniform(0, np.pi)
    elif site is Site.URETER:
        place, angle = _in_ureter(rng, length_mm if shape == "long" else 0)
    else:
        place = np.array([rng.uniform(0, 16), rng.uniform(112, 140) - length_mm / 5])
        angle = rng.normal(0, 0.5)
    return EmbeddingPlan(site, place * (side, 1), angle if side > 0 else np.pi - angle, shape, length_mm)


def kidney_centre(rng: Rng, side: int) -> Points:
    """In the atlas's left half. The liver pushes the right kidney down."""
    spread = rng.normal(size=2).clip(-2, 2)
    return np.asarray(np.array([75, -137 if side > 0 else -124]) + spread * (10, 21))


def ureter_course(rng: Rng) -> Points:
    """In the atlas's left half, from the renal pelvis to the bladder."""
    course = np.array(atlas.URETER, dtype=np.float64)
    course[:, 0] += np.interp(
        np.arange(len(course)), [0, 3, 6, 9], rng.normal(0, 6, 4).clip(-12, 12) * (1, 1, 0.8, 0.3)
    )
    course[:, 1] += rng.normal(0, 3)
    return course


def lay_stone(
    rng: Rng, scene: Scene, plan: EmbeddingPlan, centre: Points, *, for_test: bool = False
) -> Patch | None:
    ahead, here = scene.locate([plan.place + turned(np.array([5.0, 0]), plan.angle), plan.place])
    angle = float(np.arctan2(*(ahead - here)[::-1]))
    if plan.shape == "traced":
        thickness = shapes.traced(rng, angle + rng.normal(), traced_outlines(for_test), plan.length_mm)
    elif plan.shape == "long":
        course = wander(rng, (0, 0), angle, plan.length_mm, 0.1)
        thickness = shapes.cast(rng, course, min(rng.uniform(5, 17), plan.length_mm / 3))
    else:
        thickness = shapes.DRAWN[plan.shape](rng, angle)
    patch = scene.lay(shapes.mottled(rng, thickness), centre, plan.length_mm, log_uniform(rng, 0.7, 1.5))
    return patch if patch and np.count_nonzero(patch.cover >= 0.5) >= 3 else None


def unsharp_stone(rng: Rng, scene: Scene, patch: Patch, length_mm: float) -> Patch:
    """Many real stones thin out towards their edge, and breathing blurs them from head to foot."""
    margin = 6
    rows, columns = (
        slice(max(0, part.start - margin), min(size, part.stop + margin))
        for part, size in zip(patch.box, scene.shape, strict=True)
    )
    padding = [
        (old.start - new.start, new.stop - old.stop)
        for old, new in zip(patch.box, (rows, columns), strict=True)
    ]
    thickness, cover = padded(patch.thickness, padding), padded(patch.cover, padding)
    sigma_px = min(length_mm / 10, 1.4) * rng.uniform(0.35, 1) / scene.spacing_mm
    rounded = np.maximum(blur(thickness, min(length_mm / 8, 3) / scene.spacing_mm), 1e-6)
    thickness = as_image(thickness * (rounded / rounded.max()) ** rng.uniform(0, 1))
    soft = cv2.GaussianBlur(thickness, (0, 0), sigmaX=sigma_px, sigmaY=sigma_px * log_uniform(rng, 1, 1.5))
    return Patch((rows, columns), as_image(soft), cover)


def lay_encrustation(rng: Rng, scene: Scene, stent: Points) -> Patch | None:
    """Stone around a length of a stent, most often one of its curls."""
    length = int(len(stent) * rng.uniform(0.08, 0.3))
    start = one_of(rng, (0, len(stent) - length, int(rng.integers(len(stent) - length))))
    course, width_px = stent[start : start + length], rng.uniform(5.5, 12) / scene.spacing_mm
    centre, radius = cv2.minEnclosingCircle(as_image(course))
    thickness = shapes.mottled(rng, shapes.cast(rng, course, width_px))
    patch = scene.lay(thickness, np.array(centre), (2 * radius + 0.7 * width_px) * scene.spacing_mm)
    return patch if patch and np.count_nonzero(patch.cover >= 0.5) >= 3 else None


def with_ring(scene: Scene, plan: EmbeddingPlan, patch: Patch) -> Embedded:
    reach = int(RING_MM[1] / scene.spacing_mm) + 1
    margins = [
        (min(reach, part.start), min(reach, size - part.stop))
        for part, size in zip(patch.box, scene.shape, strict=True)
    ]
    rows, columns = (
        slice(part.start - before, part.stop + after)
        for part, (before, after) in zip(patch.box, margins, strict=True)
    )
    return Embedded(plan, (rows, columns), padded(patch.cover, margins))


def strength_for(scene: Scene, patch: Patch, stone: Embedded, contrast_to_noise: float) -> float:
    """The strength at which the stone itself adds this much to the film under it."""
    _, noise = contrast_and_noise(scene.image[stone.box], stone.inside, scene.spacing_mm)
    added = (patch.thickness * scene.transmission(patch.box))[patch.cover >= 0.5].mean()
    return contrast_to_noise * noise / float(added)


def natural_strength(rng: Rng, scene: Scene, length_mm: float) -> float:
    """A thicker stone stops more of the beam; uric acid and calcium oxalate differ severalfold."""
    return float(scene.gain * log_uniform(rng, 2.2, 11) * (length_mm / 7) ** 0.5)


def _in_ureter(rng: Rng, long_mm: float) -> tuple[Points, float]:
    course = ureter_course(rng)
    # Stones lodge where the ureter narrows, above all at the bladder.
    along = rng.uniform(6.5, 9) if chance(rng, 0.3) else rng.uniform(0, 9)
    if long_mm:  # the course has a point about every 30 mm
        along = float(np.clip(along, long_mm / 60, 7.5 - long_mm / 60))
    first, second = course[int(along)], course[int(along) + 1]
    return first + (along % 1) * (second - first), float(
        np.arctan2(*(second - first)[::-1]) + rng.normal(0, 0.05 if long_mm else 0.25)
    )
