"""The words beside the picture, the table of stones, and their insets."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kubnode import findings
from kubnode.dicom.read.ct.series import CtSeries
from kubnode.findings import Analysis
from kubnode.report import text as wording
from kubnode.report.pictures import style
from kubnode.report.pictures.outlines import draw_badge
from kubnode.report.text import burden, describe_model, headline, notes

MARGIN = 32
COLUMN = 700
FIRST_CELL, CELL_GAP = 60, 24
INSETS_HEIGHT = 260  # the least room for a column's insets
STONES_PER_COLUMN = 15
MAX_LISTED = 3 * STONES_PER_COLUMN  # a wider picture would be too small to read on a screen
LONGEST_STATEMENT = 400  # characters
INSET_GAP = 8
CAPTION = 30

Line = tuple[str, int, style.Colour]  # text, size, colour
Inset = tuple[NDArray[np.uint8], float | None]  # a grey square, and its pixels per millimetre


@dataclass(frozen=True)
class StoneRow:
    number: int
    cells: Sequence[str]
    inset: Callable[[int], Inset]  # from its side in pixels
    possible: bool = False


@dataclass(frozen=True)
class StoneTable:
    titles: Sequence[str] = ()
    rows: Sequence[StoneRow] = ()
    largest_type: int = 26

    @property
    def type_and_pitch(self) -> tuple[int, int]:
        return (self.largest_type, 44) if len(self.columns[0]) <= 8 else (self.largest_type - 4, 29)

    @cached_property
    def edges(self) -> list[int]:
        """The x of each title, and the table's width. Spare room is shared out."""
        if not self.rows:
            return [COLUMN]
        size, listed = self.type_and_pitch[0], self.rows[:MAX_LISTED]
        widths = np.array(
            [
                CELL_GAP
                + max(style.length(title, 19), *(style.length(row.cells[at], size) for row in listed))
                for at, title in enumerate(self.titles)
            ]
        )
        widths += max(COLUMN - FIRST_CELL - widths.sum(), 0) / len(widths)
        return [round(x) for x in np.cumsum([FIRST_CELL, *widths])]

    @property
    def width(self) -> int:
        return self.edges[-1]

    @property
    def columns(self) -> list[Sequence[StoneRow]]:
        listed = self.rows[:MAX_LISTED]
        if not listed:
            return [()]
        length = math.ceil(len(listed) / math.ceil(len(listed) / STONES_PER_COLUMN))
        return [listed[first : first + length] for first in range(0, len(listed), length)]

    @property
    def panel_width(self) -> int:
        return MARGIN + len(self.columns) * (self.width + MARGIN)


def least_height(table: StoneTable, analysis: Analysis) -> int:
    words = _height(_wrap([*_opening(analysis), *_totals(analysis)], table.panel_width - 2 * MARGIN))
    return words + len(table.columns[0]) * table.type_and_pitch[1] + INSETS_HEIGHT + 100


def findings_band(analysis: Analysis, series: CtSeries | None, width: int) -> Image.Image:
    """The report's Findings, to go under the picture. With no stone they only repeat the headline."""
    if not analysis.stones:
        return Image.new("RGB", (width, 0))
    lines = [("Findings", 19, style.MUTED)]
    said = wording.report(analysis, series).findings
    for paragraph in said if analysis.is_ct else [" ".join(said)]:  # a film's sentences are short
        lines += [(line, 22, style.REPORT) for line in style.wrap(paragraph, 22, width - 2 * MARGIN)]
    return band(lines, width, style.STRIPE)


def band(lines: list[Line], width: int, colour: style.Colour) -> Image.Image:
    picture = Image.new("RGB", (width, _height(lines) + 28), colour)
    _write(picture, lines, MARGIN, 12)
    return picture


def draw_panel(picture: Image.Image, table: StoneTable, analysis: Analysis, left: int, bottom: int) -> None:
    top, bottom = draw_words(picture, _opening(analysis), _totals(analysis), left, bottom)
    if not table.rows:
        return
    columns = table.columns
    for index, rows in enumerate(columns):
        x = left + MARGIN + index * (table.width + MARGIN)
        table_end = _draw_table(picture, table, rows, x, top) + 16
        side, across = _grid(len(columns[0]), table.width, bottom - table_end)
        for at, row in enumerate(rows):
            down, along = divmod(at, across)
            corner = x + along * (side + INSET_GAP), table_end + down * (side + CAPTION + INSET_GAP)
            draw_inset(picture, row.inset(side), row.number, row.possible, *corner)


def draw_words(
    picture: Image.Image, above: list[Line], below: list[Line], left: int, bottom: int
) -> tuple[int, int]:
    """The panel's background and its statements. Returns the top and the bottom of the room between them."""
    picture.paste(style.PANEL, (left, 0, picture.width, bottom))
    left += MARGIN
    above, below = (_wrap(lines, picture.width - MARGIN - left) for lines in (above, below))
    top = _write(picture, above, left, 20) + 14
    bottom -= 16 + _height(below)
    _write(picture, below, left, bottom)
    return top, bottom - 6


def closing(analysis: Analysis) -> list[Line]:
    return [(note, 19, style.MUTED) for note in (*notes(analysis), describe_model(analysis))]


def draw_inset(picture: Image.Image, inset: Inset, number: int, possible: bool, x: int, y: int) -> None:
    draw_square(picture, inset, x, y)
    draw_badge(picture, number, possible, x + 15, y + len(inset[0]) + CAPTION // 2, 13)


def draw_square(picture: Image.Image, inset: Inset, x: int, y: int) -> None:
    """An inset, and under it a caption with its scale."""
    grey, pixels_per_mm = inset
    side = len(grey)
    picture.paste(Image.fromarray(grey), (x, y))
    picture.paste(style.BAND, (x, y + side, x + side, y + side + CAPTION))
    if pixels_per_mm:
        _draw_scale(picture, pixels_per_mm, x + side - 5, y + side, room=side - 38)


def _totals(analysis: Analysis) -> list[Line]:
    return [*((line, 19, style.MUTED) for line in burden(analysis)), *closing(analysis)]


def _opening(analysis: Analysis) -> list[Line]:
    limits, count = wording.limits(analysis), len(analysis.stones)
    if count > MAX_LISTED:
        limits.append(f"All {count} are outlined; only the first {MAX_LISTED} are listed here.")
    return [
        ("AI research result: impression" if count else "AI research result", 20, style.MUTED),
        (headline(analysis), 40, style.TEXT if findings.was_analysed(analysis) else style.CAUTION),
        *((line, 26, style.TEXT) for line in wording.conclusions(analysis)),
        *((limit, 24 if analysis.stones else 28, style.CAUTION) for limit in limits),
    ]


def _wrap(statements: list[Line], room: int) -> list[Line]:
    lines = []
    for text, size, colour in statements:
        short = text if len(text) <= LONGEST_STATEMENT else f"{text[:LONGEST_STATEMENT]}..."
        lines += [(line, size, colour) for line in style.wrap(short, size, room)]
    return lines


def _write(picture: Image.Image, lines: list[Line], x: int, y: int) -> int:
    for text, size, colour in lines:
        style.write(picture, text, x, y, size, colour, "la")
        y += _leading(size)
    return y


def _height(lines: list[Line]) -> int:
    return sum(_leading(size) for _, size, _ in lines)


def _leading(size: int) -> int:
    return round(1.35 * size)


def _draw_table(
    picture: Image.Image, table: StoneTable, rows: Sequence[StoneRow], left: int, top: int
) -> int:
    most, (size, pitch) = len(table.columns[0]), table.type_and_pitch
    for title, x in (("No.", 8), *zip(table.titles, table.edges[:-1], strict=True)):
        style.write(picture, title, left + x, top + 14, 19, style.MUTED)
    top += 30
    for at, row in enumerate(rows):
        y = top + at * pitch
        if at % 2 == 0:
            picture.paste(style.STRIPE, (left, y, left + table.width, y + pitch))
        draw_badge(picture, row.number, row.possible, left + 24, y + pitch // 2, min(pitch // 2 - 1, 15))
        for text, x in zip(row.cells, table.edges[:-1], strict=True):
            style.write(picture, text, left + x, y + pitch // 2, size, style.TEXT)
    return top + most * pitch


def _grid(count: int, width: int, height: int) -> tuple[int, int]:
    """The side of the largest insets that fit, and how many go in a row."""

    def side(across: int) -> int:
        down = math.ceil(count / across)
        return min((width + INSET_GAP) // across, height // down - CAPTION, 560) - INSET_GAP

    across = max(range(count, 0, -1), key=side)
    return side(across), across


def _draw_scale(picture: Image.Image, pixels_per_mm: float, right: int, top: int, room: int) -> None:
    fitting = [mm for mm in (1, 2, 5, 10) if mm * pixels_per_mm <= room]
    if fitting and room >= 60:  # else its label would run into the number
        picture.paste(style.MUTED, (right - round(fitting[-1] * pixels_per_mm), top + 4, right, top + 7))
        style.write(picture, f"bar {fitting[-1]} mm", right, top + 19, 14, style.MUTED, "rm")
