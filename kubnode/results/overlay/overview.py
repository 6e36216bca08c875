"""The first picture of a CT's result: every stone on a coronal view, in a table, and close up."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from kubnode.findings import Analysis, CtStone, KeySlice, Volume
from kubnode.imaging.ct.series import Series
from kubnode.results import wording
from kubnode.results.overlay.page import FILM_BOX, draw_page
from kubnode.results.overlay.panel import Inset, Row, Table
from kubnode.results.overlay.sections import SOFT_TISSUE_HU, Coronal, axial
from kubnode.results.overlay.view import Window

BOX = (FILM_BOX[0] - 88, 860)
TITLES = (
    ("Site", 56),
    ("Diameter", 280),
    ("Volume", 476),
    ("HU, mean / max", 706),
    ("Image", 872),
    ("Score", 948),
)
TABLE_WIDTH = 1010

_INSET_MM = 60  # enough of the surroundings to tell a ureter from a vein


def draw_overview(series: Series, analysis: Analysis) -> NDArray[np.uint8]:
    coronal = Coronal(series.volume, BOX)
    masks = {stone.number: coronal.shadow(stone.mask) for stone in analysis.ct_stones}
    table = _stones(series, analysis.ct_stones) if masks else _key_slices(series, analysis.key_slices)
    return draw_page(coronal.view, masks, table, analysis, "Coronal projection")


def close_up(volume: Volume, stone: CtStone, window_hu: Window, side_px: int) -> Inset:
    """Its widest axial section, with nothing drawn on it."""
    index = stone.mask.widest_slice
    view = axial(volume, index, window_hu, (64, 64))
    return view.inset(stone.mask.sections[index], side_px, _INSET_MM)


def _stones(series: Series, stones: tuple[CtStone, ...]) -> Table:
    rows = []
    for stone in stones:
        cells = (
            wording.place_name(stone).capitalize(),
            wording.describe_size(stone),
            wording.describe_volume(stone),
            f"{stone.mean_hu:.0f} / {stone.max_hu:.0f}",
            _label(series, stone.mask.widest_slice),
            wording.describe_score(stone),
        )
        rows.append(Row(stone.number, cells, partial(close_up, series.volume, stone, SOFT_TISSUE_HU)))
    return Table(TITLES, rows, TABLE_WIDTH, largest_type=23)


def _key_slices(series: Series, keys: tuple[KeySlice, ...]) -> Table:
    rows = [
        Row(number, (_label(series, key.index), wording.describe_score(key)), partial(_whole, series, key))
        for number, key in enumerate(keys, 1)
    ]
    return Table((("Key image", 66), ("Score", 240)), rows)


def _whole(series: Series, key: KeySlice, side_px: int) -> Inset:
    grey = axial(series.volume, key.index, SOFT_TISSUE_HU, (side_px, side_px)).grey
    spare = side_px - np.array(grey.shape)
    return np.pad(grey, np.column_stack([spare // 2, spare - spare // 2])), None


def _label(series: Series, index: int) -> str:
    return str(series.frames[index].label or "-")
