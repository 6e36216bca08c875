"""The picture of a radiograph's result."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from kubnode.findings import Analysis, Film, Stone
from kubnode.imaging.overlay_planes import OverlayPlanes
from kubnode.results import wording
from kubnode.results.overlay.page import FILM_BOX, draw_page
from kubnode.results.overlay.panel import Inset, Row, Table
from kubnode.results.overlay.view import View

TITLES = (("Side", 66), ("Projects over", 200), ("Long axis", 400), ("Score", 624))


def draw_overlay(
    film: Film | None, analysis: Analysis, planes: OverlayPlanes | None = None
) -> NDArray[np.uint8]:
    """The film upright on the left, if there is one, and the findings on the right. RGB."""
    if film is None:
        return draw_page(None, {}, Table(), analysis)
    view, stones = View(film, analysis.orientation, FILM_BOX), analysis.film_stones
    if planes:
        view.show_graphics(planes.pixels)
    rows = [Row(stone.number, _cells(stone), partial(_inset, view, stone)) for stone in stones]
    return draw_page(
        view, {stone.number: stone.source_mask for stone in stones}, Table(TITLES, rows), analysis
    )


def _cells(stone: Stone) -> tuple[str, ...]:
    side = stone.side.capitalize() if stone.side else "-"
    return side, wording.site_name(stone), wording.describe_size(stone), wording.describe_score(stone)


def _inset(view: View, stone: Stone, side_px: int) -> Inset:
    grey, pixels_per_unit = view.inset(stone.source_mask, side_px)
    # The film may have a spacing that the analysis did not believe.
    return grey, None if stone.long_axis_mm is None else pixels_per_unit
