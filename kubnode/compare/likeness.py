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
SEARCH_MM, KIDNEY_SEARCH_MM = 12.0, 22.0
# How much around the mark is matched, and the least correlation: a bone stays with its surroundings, and a
# stone slides over them.
MATCHES = ((14.0, 0.5), (5.0, 0.45))
LEAST_CONTRAST_SHARE = 0.45
LEAST_FAINT_SHARE = 0.3


def shows_the_same(marked: AlignedStudy, stone: FilmStone, other: AlignedStudy) -> bool:
    for around_mm, least in MATCHES:
        correlation, contrast_share = _likeness(marked, stone, other, around_mm)
        if correlation >= least and contrast_share >= LEAST_CONTRAST_SHARE:
            return True
    return False


def is_dense_enough(marked: AlignedStudy, stone: FilmStone, other: AlignedStudy, faint: FilmStone) -> bool:
    """Whether a faint mark on the other film has enough contrast to be that stone."""
    own, others = (
        _contrast(*_around(study, one, MATCHES[0][0])) for study, one in ((marked, stone), (other, faint))
    )
    return others >= LEAST_FAINT_SHARE * own


def _likeness(
    marked: AlignedStudy, stone: FilmStone, other: AlignedStudy, around_mm: float
) -> tuple[float, float]:
    """The best match's correlation, and the share of the mark's contrast that the other film has there."""
    assert isinstance(other.image, Film)
    here, core = _around(marked, stone, around_mm)
    reach = len(here) // 2 + round(
        (KIDNEY_SEARCH_MM if stone.site is Site.KIDNEY else SEARCH_MM) / SPACING_MM
    )
    searched = _detail(_sample(other.image.pixels, other.pixel_at(marked.place_of(stone)), other, reach))
    _, correlation, _, (left, top) = cv2.minMaxLoc(cv2.matchTemplate(searched, here, cv2.TM_CCOEFF_NORMED))
    own, others = _contrast(here, core), _contrast(searched[top:, left:][: len(here), : len(here)], core)
    return correlation, others / own if own > 0 else 0.0


def _around(study: AlignedStudy, stone: FilmStone, around_mm: float) -> tuple[Image, NDArray[np.bool_]]:
    """The film's detail around a mark, and the mark's own pixels in that square."""
    assert isinstance(study.image, Film)
    mask, centre = stone.source_mask, np.array(stone.source_mask.centre)
    reach = round((study.length_of(stone) / 2 + around_mm) / SPACING_MM)
    inside = _sample(mask.pixels, centre - (mask.top, mask.left), study, reach, cv2.BORDER_CONSTANT)
    return _detail(_sample(study.image.pixels, centre, study, reach)), inside >= inside.max() / 2


def _contrast(detail: Image, core: NDArray[np.bool_]) -> float:
    """Relative to that of the surroundings, since exposures differ."""
    near, far = (grow(core, mm / SPACING_MM) for mm in RING_MM)
    if far.all():
        return 0.0
    return float((detail[core].mean() - detail[far & ~near].mean()) / (detail[~far].std() + 1e-6))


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


def _detail(image: Image) -> Image:
    return blur(image, 0.6 / SPACING_MM) - blur(image, 6 / SPACING_MM)
