"""Whether a film can be analysed, and which parts of the urinary tract it leaves out."""

from __future__ import annotations

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.filters import Image, as_image, resize
from kubnode.findings import NONE, WHOLE, Level, Side, partly
from kubnode.inference.kub_parameters import KubGate
from kubnode.kub import atlas
from kubnode.kub.anatomy import FilmAnatomy, ViewClass

BLANK_CELL_MM = 3
BLANK_CELLS = 7  # the side of the smallest blank square
FLAT = 0.012
BLACK, WHITE = 0.04, 0.84  # near the two ends of a normalised film


REASONS = {
    ViewClass.OTHER: "The image does not look like a frontal radiograph of the abdomen or pelvis.",
    ViewClass.LATERAL: (
        "The image looks like a lateral or steeply oblique view; only frontal views are analysed."
    ),
    ViewClass.CONTRAST: "The image seems to show contrast medium, which can hide or mimic a stone.",
    ViewClass.INFANT: "The image seems to show an infant, and the model was not made for infants.",
    ViewClass.INVERTED: "The image shows bone dark, although its header says otherwise.",
}
FILLED_URETER = "A ureter seems to hold contrast medium or a wide stent, which can hide a stone."


def reason_to_skip(film_anatomy: FilmAnatomy, gate: KubGate) -> str | None:
    anatomy, width_mm = film_anatomy.anatomy, film_anatomy.width_mm
    if anatomy.view is not ViewClass.FRONTAL:
        return REASONS[anatomy.view]
    if anatomy.doubtful:
        return "The anatomy could not be made out well enough to place a stone."
    if atlas.in_urinary_zones(anatomy.places).mean() <= gate.min_tract_share:
        return "The image shows too little of the urinary tract."
    if width_mm > gate.max_pixel_mm:
        return f"The image is too coarse to show a stone: about {width_mm:.1f} mm to a pixel."
    if max(film_anatomy.film.pixels[film_anatomy.field].shape) * width_mm > gate.max_field_mm:
        return "The image shows far more than the abdomen."
    return None


def not_assessed(places: Image, blank: Image, lowest_mm: float, *, name_sides: bool) -> tuple[str, ...]:
    """The organs that are outside `places`, under the `blank` places, or below `lowest_mm`."""
    rim = np.concatenate([places[0], places[:, -1], places[-1, ::-1], places[::-1, 0]])
    in_view = atlas.raster(as_image(np.minimum(rim, [np.inf, lowest_mm])))
    in_view[atlas.scatter(blank, BLANK_CELL_MM)] = 0
    names = []
    for organ, halves in _organs().items():
        shares = {side: float(in_view[half].mean()) for side, half in halves.items()}
        missing = {side: share for side, share in shares.items() if share < WHOLE}
        if not missing:
            continue
        if (
            organ != "bladder"
            and name_sides
            and (len(missing) == 1 or min(missing.values()) < NONE < max(missing.values()))
        ):
            names += [partly(f"{side} {organ}", share) for side, share in missing.items()]
        else:
            names.append(partly(organ if organ == "bladder" else f"{organ}s", max(shares.values())))
    return tuple(names)


def blank_places(image: Image, places: Image, spacing_mm: float) -> Image:
    """What a shield, a slanted collimator or a burnt-out exposure has left plain white or black."""
    rows, columns = (max(1, round(size * spacing_mm / BLANK_CELL_MM)) for size in image.shape)
    cells, square = resize(image, (rows, columns)), np.ones((BLANK_CELLS, BLANK_CELLS), np.uint8)
    darkest, brightest = cv2.erode(cells, square), cv2.dilate(cells, square)
    plain = (brightest - darkest < FLAT) & ((darkest > WHITE) | (brightest < BLACK))
    blank = cv2.dilate(plain.astype(np.uint8), square) > 0
    return as_image(cv2.resize(places, (columns, rows))[blank])


@cache
def _organs() -> dict[str, dict[Side, tuple[NDArray[np.intp], ...]]]:
    outlines = {
        "kidney": np.array(atlas.KIDNEY),
        **{f"{level} ureter": _ureter_strip(level) for level in Level},
        "bladder": np.array(atlas.BLADDER),
    }
    mirrors = {Side.RIGHT: np.array([-1, 1]), Side.LEFT: np.array([1, 1])}
    return {
        organ: {side: np.nonzero(atlas.raster(outline * mirror)) for side, mirror in mirrors.items()}
        for organ, outline in outlines.items()
    }


def _ureter_strip(level: Level) -> NDArray[np.float64]:
    across, down = np.array(atlas.URETER).T
    rows = np.linspace(*atlas.LEVELS[level], 8)
    course = np.stack([np.interp(rows, down, across), rows], axis=1)
    half_width = np.array([6, 0])
    return np.concatenate([course - half_width, course[::-1] + half_width])
