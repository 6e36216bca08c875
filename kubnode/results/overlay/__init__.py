"""The Secondary Capture's picture: a whole result on its own, for viewers that show nothing else."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kubnode.findings import Analysis, Film, SideBasis
from kubnode.results import wording
from kubnode.results.overlay import panel, style
from kubnode.results.overlay.outlines import mark_stones
from kubnode.results.overlay.view import View

HEIGHT = 1240
FOOTER = 52
FILM_BOX = (HEIGHT - FOOTER, 1400)  # rows, columns
GUTTER = 60  # beside the film, for R and L, so that they hide nothing
MIN_FILM_WIDTH = 360


def draw_overlay(film: Film | None, analysis: Analysis) -> NDArray[np.uint8]:
    """The film upright on the left, if there is one, and the findings on the right. RGB."""
    view = None if film is None else View(film, analysis.orientation, FILM_BOX)
    film_width = max(view.shape[1], MIN_FILM_WIDTH) + 2 * GUTTER if view else 0
    height = HEIGHT if view else HEIGHT * 3 // 4
    picture = Image.new("RGB", (film_width + panel.width(analysis), height))
    if view:
        _draw_film(picture, view, analysis, film_width)
    panel.draw_panel(picture, view, analysis, left=film_width, bottom=height - FOOTER)
    _draw_footer(picture)
    return np.array(picture)


def _draw_film(picture: Image.Image, view: View, analysis: Analysis, width: int) -> None:
    rows, columns = view.shape
    left, top = (width - columns) // 2, (FILM_BOX[0] - rows) // 2
    picture.paste(mark_stones(view, analysis.stones), (left, top))
    if not wording.was_analysed(analysis) or analysis.side_basis is SideBasis.UNKNOWN:
        return
    doubt = "?" if analysis.side_basis is SideBasis.ASSUMED else ""
    for letter, x in (("R", left - GUTTER // 2), ("L", left + columns + GUTTER // 2)):
        colour = style.CAUTION if doubt else style.TEXT
        style.write(picture, letter + doubt, x, FILM_BOX[0] // 2, 40, colour, "mm")


def _draw_footer(picture: Image.Image) -> None:
    picture.paste(style.BAND, (0, picture.height - FOOTER, picture.width, picture.height))
    centre = (picture.width // 2, picture.height - FOOTER // 2)
    style.write(picture, wording.RESEARCH_USE, *centre, 28, style.TEXT, "mm")
