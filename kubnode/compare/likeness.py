"""Whether a film shows the opacity that the model marked only on the other film.

A mark on a rib or a transverse process can come and go with the exposure, while the bone stays.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.compare.places import AlignedStudy, Point
from kubnode.filters import Image, as_image, blur, grow
from kubnode.findings import Film, FilmStone, Site

SPACING_MM = 0.75
RING_MM = (1.0, 4.0)
EXPOSURE_REACH_MM = 45.0
SEARCH_MM, KIDNEY_SEARCH_MM = 12.0, 22.0
# How much around the mark is matched, and the least correlation: a bone stays with its surroundings, and a
# stone slides over them.
MATCHES = ((14.0, 0.5), (5.0, 0.45))
MIN_CONTRAST_SHARE = 0.45
MIN_FAINT_SHARE = 0.3


def shows_the_same(marked: AlignedStudy, stone: FilmStone, other: AlignedStudy) -> bool:
    for around_mm, least in MATCHES:
        correlation, contrast_share = _likeness(marked, stone, other, around_mm)
        if correlation >= least and contrast_share >= MIN_CONTRAST_SHARE:
            return True
    return False


def is_dense_enough(marked: AlignedStudy, stone: FilmStone, other: AlignedStudy, faint: FilmStone) -> bool:
    """Whether a faint mark on the other film has enough contrast to be that stone."""
    own, others = (
        _contrast(*_around(study, one, MATCHES[0][0])) for study, one in ((marked, stone), (other, faint))
    )
    return others >= MIN_FAINT_SHARE * own


def _likeness(
    marked: AlignedStudy, stone: FilmStone, other: AlignedStudy, around_mm: float
) -> tuple[float, float]:
    """The best match's correlation, and the share of the mark's contrast that the other film has there."""
    here, core = _around(marked, stone, around_mm)
    reach = len(here) // 2 + round(
        (KIDNEY_SEARCH_MM if stone.site is Site.KIDNEY else SEARCH_MM) / SPACING_MM
    )
    centre = other.pixel_at(marked.place_of(stone))
    searched = _detail(other, centre, reach)
    correlations = cv2.matchTemplate(searched, here, cv2.TM_CCOEFF_NORMED)
    for known in other.analysis.film_stones:  # a neighbour that has its own mark is not this stone
        offset_mm = (known.source_mask.centre - centre) @ np.linalg.inv(other.pixels_per_mm)
        x, y = np.rint(offset_mm / SPACING_MM + len(correlations) // 2).astype(int).tolist()
        cv2.circle(correlations, (x, y), round((other.length_of(known) / 2 + 2) / SPACING_MM), -1, cv2.FILLED)
    _, correlation, _, (left, top) = cv2.minMaxLoc(correlations)
    own, others = _contrast(here, core), _contrast(searched[top:, left:][: len(here), : len(here)], core)
    return correlation, others / own if own > 0 else 0.0


def _around(study: AlignedStudy, stone: FilmStone, around_mm: float) -> tuple[Image, NDArray[np.bool_]]:
    """The film's detail around a mark, and the mark's own pixels in that square."""
    mask, centre = stone.source_mask, np.array(stone.source_mask.centre)
    reach = round((study.length_of(stone) / 2 + around_mm) / SPACING_MM)
    inside = _sample(mask.pixels, centre - (mask.top, mask.left), study, reach, cv2.BORDER_CONSTANT)
    return _detail(study, centre, reach), inside >= inside.max() / 2


def _contrast(detail: Image, core: NDArray[np.bool_]) -> float:
    near, far = (grow(core, mm / SPACING_MM) for mm in RING_MM)
    return float(detail[core].mean() - detail[far & ~near].mean())


def _sample(
    pixels: np.ndarray, centre: Point, study: AlignedStudy, reach: int, border: int = cv2.BORDER_REPLICATE
) -> Image:
    """A square around a pixel, upright and to the atlas's scale."""
    steps = study.pixels_per_mm * SPACING_MM
    span = np.abs(steps).sum(axis=0) * reach + 2
    start = np.clip(centre - span, 0, np.subtract(pixels.shape, 1)).astype(int)
    stop = np.maximum(centre + span + 1, start + 1).astype(int)
    crop = blur(as_image(pixels[start[0] : stop[0], start[1] : stop[1]]), 0.4 * float(np.abs(steps).max()))
    matrix = np.column_stack([steps.T, centre - start - reach * steps.sum(axis=0)])[::-1]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return as_image(
        cv2.warpAffine(
            crop, np.ascontiguousarray(matrix), (2 * reach + 1,) * 2, flags=flags, borderMode=border
        )
    )


def _detail(study: AlignedStudy, centre: Point, reach: int) -> Image:
    """A band-pass of a square, in units of the wider area's usual amplitude, since exposures differ."""
    assert isinstance(study.image, Film)
    margin = max(round(EXPOSURE_REACH_MM / SPACING_MM) - reach, 1)
    image = _sample(study.image.pixels, centre, study, reach + margin)
    detail = blur(image, 0.6 / SPACING_MM) - blur(image, 6 / SPACING_MM)
    return as_image(detail[margin:-margin, margin:-margin] / (np.median(np.abs(detail)) + 1e-3))
