"""A stone's site, side and size on a film, and its contrast."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.filters import Image, distance_to, resize
from kubnode.findings import Film, FilmStone, ModelIdentity, SideBasis, Site, in_report_order
from kubnode.geometry import Mask
from kubnode.inference.components import Candidate
from kubnode.kub import atlas
from kubnode.kub.anatomy import FilmAnatomy
from kubnode.kub.preprocess import WorkingFilm

RING_MM = (1.5, 6.0)  # the surroundings, as distances from the outline
CONTRAST_SPACING_MM = 0.5  # noise depends on the pixel size, so finer films are measured at this one
FILM_LENGTH_MM = 430.0  # taken for a film without a spacing


def measure_stones(
    candidates: Sequence[Candidate],
    places: Image,
    working: WorkingFilm,
    anatomy: FilmAnatomy,
    model: ModelIdentity,
) -> tuple[FilmStone, ...]:
    stones = [_stone(candidate, places, working, anatomy) for candidate in candidates]
    return in_report_order([replace(stone, certainty=model.certainty(stone.score)) for stone in stones])


def _stone(candidate: Candidate, places: Image, working: WorkingFilm, anatomy: FilmAnatomy) -> FilmStone:
    mask, (rows, columns) = candidate.mask, working.shape
    across, down = np.mean(places[mask.box][mask.pixels], axis=0)
    place = float(across), float(down)
    site, level = atlas.site_of(place, axes(mask, (working.spacing_mm,) * 2)[0])
    has_side = anatomy.side_basis is not SideBasis.UNKNOWN and site is not Site.BLADDER
    source_mask = working.to_source(candidate.top, candidate.left, candidate.probability)
    long_axis, short_axis = axes(source_mask, anatomy.film.pixel_size) if anatomy.measurable else (None, None)
    return FilmStone(
        number=0,
        side=atlas.side_of(place) if has_side else None,
        site=site,
        level=level,
        long_axis_mm=long_axis,
        short_axis_mm=short_axis,
        score=candidate.score,
        source_mask=source_mask,
        atlas_mm=place,
        cut_by_edge=0 in (mask.top, mask.left) or mask.bottom == rows or mask.right == columns,
    )


def axes(mask: Mask, pixel_size: tuple[float, float]) -> tuple[float, float]:
    """The longest diameter, and the width at right angles to it."""
    height, width = pixel_size
    hull = cv2.convexHull(np.argwhere(mask.pixels).astype(np.int32))[:, 0] * np.array([height, width])
    spans = hull[:, None] - hull[None]
    longest = spans.reshape(-1, 2)[np.argmax(np.hypot(spans[..., 0], spans[..., 1]))]
    length = float(np.hypot(*longest))
    across = np.array([-longest[1], longest[0]]) / length if length else np.zeros(2)
    # The hull joins pixel centres, and the outline lies on average a little beyond them.
    beyond = 0.7 * (height + width) / 2
    return length + beyond, float(np.ptp(hull @ across)) + beyond


def solidity(pixels: NDArray[np.bool_]) -> float:
    """A piece's share of its convex hull."""
    hull = cv2.convexHull(cv2.findNonZero(pixels.astype(np.uint8)))
    filled = cv2.fillConvexPoly(pixels.astype(np.uint8), hull, 1)
    return np.count_nonzero(pixels) / np.count_nonzero(filled)


def contrast_to_noise(film: Film, mask: Mask) -> float:
    height_mm, width_mm = film.spacing_mm or (FILM_LENGTH_MM / max(film.shape),) * 2
    spacing_mm = max(CONTRAST_SPACING_MM, height_mm, width_mm)
    reach = int(np.ceil(RING_MM[1] / min(height_mm, width_mm))) + 1
    top, left = max(0, mask.top - reach), max(0, mask.left - reach)
    pixels = film.pixels[top : mask.bottom + reach, left : mask.right + reach]
    inside = Mask(mask.top - top, mask.left - left, mask.pixels).on((pixels.shape[0], pixels.shape[1]))
    shape = tuple(
        max(1, round(size * mm / spacing_mm))
        for size, mm in zip(pixels.shape, (height_mm, width_mm), strict=True)
    )
    cover = resize(inside.astype(np.float32), (shape[0], shape[1]))
    contrast, noise = contrast_and_noise(
        resize(pixels, (shape[0], shape[1])), cover >= cover.max() / 2, spacing_mm
    )
    return contrast / noise


def contrast_and_noise(image: Image, inside: NDArray[np.bool_], spacing_mm: float) -> tuple[float, float]:
    """The mean rise above a plane fitted to a ring around the stone, and the ring's deviation from it."""
    distance = distance_to(inside)
    ring = (distance <= RING_MM[1] / spacing_mm) & (distance > RING_MM[0] / spacing_mm)
    if len(around := image[ring]) < 4:
        return 0.0, 1.0
    design = np.column_stack([np.argwhere(ring), np.ones(len(around))])
    plane = np.linalg.lstsq(design.T @ design, design.T @ around, rcond=None)[0]
    background = float(np.argwhere(inside).mean(axis=0) @ plane[:2] + plane[2])
    return float(image[inside].mean()) - background, max(float(np.std(around - design @ plane)), 1e-6)
