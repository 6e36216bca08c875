"""The words beside the film, the table of stones, and their insets."""

import math
from collections.abc import Sequence

from PIL import Image

from kubnode.findings import Analysis, Stone
from kubnode.results import wording
from kubnode.results.overlay import style
from kubnode.results.overlay.outlines import draw_badge
from kubnode.results.overlay.view import View

MARGIN = 32
COLUMN = 700
STONES_PER_COLUMN = 15
MOST_LISTED = 3 * STONES_PER_COLUMN  # a wider picture would be too small to read on a screen
LONGEST_STATEMENT = 400  # characters
TABLE = (("No.", 8), ("Side", 66), ("Projects over", 200), ("Long axis", 400), ("Score", 624))  # title, x
INSET_GAP = 8
CAPTION = 30

Line = tuple[str, int, style.Colour]  # text, size, colour


def width(analysis: Analysis) -> int:
    return MARGIN + len(_columns(analysis.stones)) * (COLUMN + MARGIN)


def draw_panel(picture: Image.Image, view: View | None, analysis: Analysis, left: int, bottom: int) -> None:
    picture.paste(style.PANEL, (left, 0, picture.width, bottom))
    left += MARGIN
    opening, closing = (_wrap(lines, picture.width - MARGIN - left) for lines in _statements(analysis))
    top = _write(picture, opening, left, 20) + 14
    bottom -= 16 + sum(_leading(size) for _, size, _ in closing)
    _write(picture, closing, left, bottom)
    if view is None or not analysis.stones:
        return
    columns = _columns(analysis.stones)
    for index, stones in enumerate(columns):
        x = left + index * (COLUMN + MARGIN)
        table_end = _draw_table(picture, stones, x, top, rows=len(columns[0])) + 16
        _draw_insets(picture, view, stones, x, table_end, *_grid(len(columns[0]), bottom - 6 - table_end))


def _statements(analysis: Analysis) -> tuple[list[Line], list[Line]]:
    """Those that go above the table, and those that go below."""
    limits, count = wording.limits(analysis), len(analysis.stones)
    if count > MOST_LISTED:
        limits.append(f"All {count} are outlined; only the first {MOST_LISTED} are listed here.")
    opening = [
        ("AI research result", 20, style.MUTED),
        (wording.headline(analysis), 40, style.TEXT if wording.was_analysed(analysis) else style.CAUTION),
        *((limit, 24 if analysis.stones else 28, style.CAUTION) for limit in limits),
    ]
    closing = [
        (note, 19, style.MUTED) for note in (*wording.notes(analysis), wording.describe_model(analysis))
    ]
    return opening, closing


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


def _leading(size: int) -> int:
    return round(1.35 * size)


def _columns(stones: Sequence[Stone]) -> list[Sequence[Stone]]:
    listed = stones[:MOST_LISTED]
    if not listed:
        return [()]
    length = math.ceil(len(listed) / math.ceil(len(listed) / STONES_PER_COLUMN))
    return [listed[first : first + length] for first in range(0, len(listed), length)]


def _draw_table(picture: Image.Image, stones: Sequence[Stone], left: int, top: int, rows: int) -> int:
    size, pitch = (26, 44) if rows <= 8 else (22, 29)
    for title, x in TABLE:
        style.write(picture, title, left + x, top + 14, 19, style.MUTED)
    top += 30
    for row, stone in enumerate(stones):
        y = top + row * pitch
        if row % 2 == 0:
            picture.paste(style.STRIPE, (left, y, left + COLUMN, y + pitch))
        draw_badge(picture, stone.number, left + 24, y + pitch // 2, min(pitch // 2 - 1, 15))
        for text, (_, x) in zip(table_row(stone), TABLE[1:], strict=True):
            style.write(picture, text, left + x, y + pitch // 2, size, style.TEXT)
    return top + rows * pitch


def table_row(stone: Stone) -> tuple[str, str, str, str]:
    side = stone.side.capitalize() if stone.side else "-"
    return side, wording.site_name(stone), wording.describe_size(stone), wording.describe_score(stone)


def _grid(count: int, height: int) -> tuple[int, int]:
    """The side of the largest insets that fit, and how many go in a row."""

    def side(across: int) -> int:
        down = math.ceil(count / across)
        return min((COLUMN + INSET_GAP) // across, height // down - CAPTION, 560) - INSET_GAP

    across = max(range(count, 0, -1), key=side)
    return side(across), across


def _draw_insets(
    picture: Image.Image, view: View, stones: Sequence[Stone], left: int, top: int, side: int, across: int
) -> None:
    for index, stone in enumerate(stones):
        x, y = (
            left + index % across * (side + INSET_GAP),
            top + index // across * (side + CAPTION + INSET_GAP),
        )
        grey, pixels_per_unit = view.inset(stone.source_mask, side)
        picture.paste(Image.fromarray(grey), (x, y))
        picture.paste(style.BAND, (x, y + side, x + side, y + side + CAPTION))
        draw_badge(picture, stone.number, x + 15, y + side + CAPTION // 2, 13)
        if stone.long_axis_mm is not None:  # the film may have a spacing that the analysis did not believe
            _draw_scale(picture, pixels_per_unit, x + side - 5, y + side, room=side - 38)


def _draw_scale(picture: Image.Image, pixels_per_mm: float, right: int, top: int, room: int) -> None:
    fitting = [mm for mm in (1, 2, 5, 10) if mm * pixels_per_mm <= room]
    if fitting and room >= 60:  # else its label would run into the number
        picture.paste(style.MUTED, (right - round(fitting[-1] * pixels_per_mm), top + 4, right, top + 7))
        style.write(picture, f"bar {fitting[-1]} mm", right, top + 19, 14, style.MUTED, "rm")
