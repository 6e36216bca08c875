"""A capture's layout: a picture with its side marks, a panel to its right, and the notice below."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kubnode.findings import Analysis, SideBasis
from kubnode.geometry import Mask
from kubnode.results import wording
from kubnode.results.overlay import panel, style
from kubnode.results.overlay.outlines import mark_stones
from kubnode.results.overlay.view import View

HEIGHT = 1240
FOOTER = 52
FILM_BOX = (HEIGHT - FOOTER, 1400)  # rows, columns
GUTTER = 60  # beside the picture, for R and L, so that they hide nothing
MIN_FILM_WIDTH = 360


def draw_page(
    view: View | None, masks: Mapping[int, Mask], table: panel.Table, analysis: Analysis, title: str = ""
) -> NDArray[np.uint8]:
    """RGB."""
    view_width = max(view.shape[1], MIN_FILM_WIDTH) + 2 * GUTTER if view else 0
    height = HEIGHT if view else HEIGHT * 3 // 4
    picture = Image.new("RGB", (view_width + table.panel_width, height))
    if view:
        draw_view(picture, view, masks, analysis, view_width, title)
    panel.draw_panel(picture, table, analysis, left=view_width, bottom=height - FOOTER)
    return finish(picture)


def draw_view(
    picture: Image.Image, view: View, masks: Mapping[int, Mask], analysis: Analysis, width: int, title: str
) -> None:
    (rows, columns), height = view.shape, picture.height - FOOTER
    left, top = (width - columns) // 2, (height - rows) // 2
    picture.paste(mark_stones(view, masks), (left, top))
    if title:
        style.write(picture, title, width // 2, top - 22, 22, style.MUTED, "mm")
    if not wording.was_analysed(analysis) or analysis.side_basis is SideBasis.UNKNOWN:
        return
    doubt = "?" if analysis.side_basis is SideBasis.ASSUMED else ""
    for letter, x in (("R", left - GUTTER // 2), ("L", left + columns + GUTTER // 2)):
        colour = style.CAUTION if doubt else style.TEXT
        style.write(picture, letter + doubt, x, height // 2, 40, colour, "mm")


def finish(picture: Image.Image) -> NDArray[np.uint8]:
    picture.paste(style.BAND, (0, picture.height - FOOTER, picture.width, picture.height))
    centre = (picture.width // 2, picture.height - FOOTER // 2)
    style.write(picture, wording.RESEARCH_USE, *centre, 28, style.TEXT, "mm")
    return np.array(picture)
