"""A capture's layout: a picture with its side marks and a panel of words. Also a film's capture."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kubnode import findings
from kubnode.dicom.read.ct.series import CtSeries
from kubnode.dicom.read.overlay_planes import OverlayPlanes
from kubnode.findings import Analysis, Film, FilmStone, SideBasis
from kubnode.geometry import Mask, Shape
from kubnode.report import text
from kubnode.report.pictures import panel, style
from kubnode.report.pictures.outlines import mark_stones
from kubnode.report.pictures.panel import Inset, StoneRow, StoneTable
from kubnode.report.pictures.viewport import Viewport

HEIGHT = 1240
FOOTER = 52
FILM_BOX = (HEIGHT - FOOTER, 1400)  # rows, columns
GUTTER = 60  # beside the picture, for R and L, so that they hide nothing
MIN_FILM_WIDTH = 360

TITLES = ("Side", "Projects over", "Long axis", "Score")


def draw_overlay(
    film: Film | None, analysis: Analysis, planes: OverlayPlanes | None = None
) -> NDArray[np.uint8]:
    """The film upright on the left, if there is one, and the findings on the right. RGB."""
    if film is None:
        return draw_page(None, {}, StoneTable(), analysis)
    view, stones = Viewport(film, analysis.orientation, FILM_BOX), analysis.film_stones
    if planes:
        view.show_graphics(planes.pixels)
    rows = [
        StoneRow(stone.number, _cells(stone), partial(_inset, view, stone), text.is_possible(stone))
        for stone in stones
    ]
    return draw_page(
        view, {stone.number: stone.source_mask for stone in stones}, StoneTable(TITLES, rows), analysis
    )


def draw_page(
    view: Viewport | None,
    masks: Mapping[int, Mask],
    table: panel.StoneTable,
    analysis: Analysis,
    title: str = "",
    series: CtSeries | None = None,
) -> NDArray[np.uint8]:
    """RGB."""
    view_width = max(view.shape[1], MIN_FILM_WIDTH) + 2 * GUTTER if view else 0
    width = view_width + table.panel_width
    bottom = max((HEIGHT if view else HEIGHT * 3 // 4) - FOOTER, panel.least_height(table, analysis))
    band = panel.findings_band(analysis, series, width)
    picture = Image.new("RGB", (width, bottom + band.height + FOOTER))
    if view:
        draw_view(picture, view, masks, analysis, (bottom, view_width), title)
    panel.draw_panel(picture, table, analysis, left=view_width, bottom=bottom)
    picture.paste(band, (0, bottom))
    return finish(picture)


def draw_view(
    picture: Image.Image,
    view: Viewport,
    masks: Mapping[int, Mask],
    analysis: Analysis,
    box: Shape,
    title: str,
) -> None:
    (rows, columns), (height, width) = view.shape, box
    left, top = (width - columns) // 2, (height - rows) // 2
    possible = [stone.number for stone in analysis.stones if text.is_possible(stone)]
    picture.paste(mark_stones(view, masks, possible), (left, top))
    if title:
        style.write(picture, title, width // 2, top - 22, 22, style.MUTED, "mm")
    if not findings.was_analysed(analysis) or analysis.side_basis is SideBasis.UNKNOWN:
        return
    doubt = "?" if analysis.side_basis is SideBasis.ASSUMED else ""
    for letter, x in (("R", left - GUTTER // 2), ("L", left + columns + GUTTER // 2)):
        colour = style.CAUTION if doubt else style.TEXT
        style.write(picture, letter + doubt, x, height // 2, 40, colour, "mm")


def finish(picture: Image.Image) -> NDArray[np.uint8]:
    picture.paste(style.BAND, (0, picture.height - FOOTER, picture.width, picture.height))
    centre = (picture.width // 2, picture.height - FOOTER // 2)
    style.write(picture, text.RESEARCH_USE, *centre, 28, style.TEXT, "mm")
    return np.array(picture)


def _cells(stone: FilmStone) -> tuple[str, ...]:
    side = stone.side.capitalize() if stone.side else "-"
    return side, text.site_name(stone), text.describe_size(stone), text.describe_certainty(stone)


def _inset(view: Viewport, stone: FilmStone, side_px: int) -> Inset:
    grey, pixels_per_unit = view.inset(stone.source_mask, side_px)
    # The film may have a spacing that the model rejected.
    return grey, None if stone.long_axis_mm is None else pixels_per_unit
