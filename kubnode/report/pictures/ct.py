"""A CT result's pictures: every stone on a coronal view, and each on the axial slice where it is widest."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kubnode.dicom.read.ct.series import AIR_HU, CtSeries
from kubnode.dicom.read.ct.slices import Frame
from kubnode.findings import Analysis, CtStone, Film, KeySlice, Volume
from kubnode.geometry import Mask, Orientation, Shape, VoxelMask
from kubnode.report import text
from kubnode.report.pictures import page, panel, style
from kubnode.report.pictures.page import FILM_BOX, draw_page
from kubnode.report.pictures.panel import Inset, StoneRow, StoneTable
from kubnode.report.pictures.viewport import Viewport, Window

SOFT_TISSUE_HU = (-160, 240)
BONE_HU = (-350, 1150)

_BONE_SHARE = 0.4  # of the overview that is the densest voxel; the rest is the mean, which shows the organs
_OVERVIEW_HU = (-20, 560)
_FAT_HU = -120  # in the mean, gas counts as fat, and so hides nothing
_MEAN_STEP_MM = 4

BOX = (FILM_BOX[0] - 88, 860)
TITLES = ("Site", "Diameter", "Axial x CC", "Volume", "HU, mean / max", "To skin", "Image", "Score")

_INSET_MM = 60  # enough of the surroundings to tell a ureter from a vein

SIDE = 768
VIEW_WIDTH = SIDE + 2 * page.GUTTER
PANEL_WIDTH = 640
HEIGHT = SIDE + 88 + page.FOOTER

_SMALLEST_INSET = 80


def draw_overview(series: CtSeries, analysis: Analysis) -> NDArray[np.uint8]:
    coronal = Coronal(series.volume, BOX)
    masks = {stone.number: coronal.shadow(stone.mask) for stone in analysis.ct_stones}
    table = _stones(series, analysis.ct_stones) if masks else _key_slices(series, analysis.key_slices)
    return draw_page(coronal.view, masks, table, analysis, "Coronal projection", series)


def draw_key_images(series: CtSeries, analysis: Analysis) -> Iterator[tuple[Frame, NDArray[np.uint8]]]:
    """One for each listed stone, or for each of a classifier's key slices, with the slice that it shows."""
    for stone in analysis.ct_stones[: panel.MAX_LISTED]:
        index = stone.mask.widest_slice
        measures = {
            "Diameter": text.describe_size(stone),
            "Axial by craniocaudal": text.describe_extents(stone),
            "Volume": text.describe_volume(stone),
            "Attenuation": text.describe_density(stone),
            "Skin-to-stone distance": text.describe_skin_distance(stone),
            "Score": text.describe_score(stone),
        }
        facts = [
            f"{text.place_name(stone).capitalize()}.",
            *text.describe_alternative(stone),
            *(f"{name}: {value}." for name, value in measures.items() if value),
        ]
        yield series.frames[index], _draw(series, analysis, index, text.stone_name(stone), facts, stone)
    for number, key in enumerate(analysis.key_slices[: panel.MAX_LISTED], 1):
        facts = [text.headline(analysis), f"Score of this slice: {text.describe_score(key)}."]
        yield series.frames[key.index], _draw(series, analysis, key.index, f"Key image {number}", facts, None)


def axial(volume: Volume, index: int, window_hu: Window, box: Shape) -> Viewport:
    return _view(volume.hu[index], volume.spacing_mm, window_hu, box)


class Coronal:
    """The whole volume seen from the front, to scale even where its slices are unevenly spaced."""

    def __init__(self, volume: Volume, box: Shape) -> None:
        depths, slabs = volume.depths_mm, volume.slabs_mm
        top, length_mm = -slabs[0] / 2, depths[-1] + (slabs[0] + slabs[-1]) / 2
        count = int(np.ceil(length_mm / min(volume.spacing_mm[1], float(np.median(slabs)))))
        self._depths, self._levels = depths, top + (np.arange(count) + 0.5) * length_mm / count
        step = max(round(_MEAN_STEP_MM / volume.spacing_mm[0]), 1)
        mean = np.array([np.maximum(hu[::step], _FAT_HU).mean(axis=0, dtype=np.float32) for hu in volume.hu])
        blend = _BONE_SHARE * volume.hu.max(axis=1) + (1 - _BONE_SHARE) * (mean - _FAT_HU) * 2
        upright = np.column_stack([np.interp(self._levels, depths, column) for column in blend.T])
        self.view = _view(upright, (length_mm / count, volume.spacing_mm[1]), _OVERVIEW_HU, box)

    def shadow(self, mask: VoxelMask) -> Mask:
        first, _, left = mask.corner
        flat = np.zeros((len(self._depths), mask.voxels.shape[2]), dtype=bool)
        flat[mask.box[0]] = mask.voxels.any(axis=1)
        shown = flat[np.searchsorted((self._depths[1:] + self._depths[:-1]) / 2, self._levels)]
        # A slice that is thinner than most may lie between two levels.
        shown[np.abs(self._levels - self._depths[first]).argmin()] |= flat[first]
        return Mask.of(shown, 0, left)


def _view(
    hu: NDArray[np.generic], spacing_mm: tuple[float, float], window_hu: Window, box: Shape
) -> Viewport:
    levels = np.clip(hu.astype(np.float32) - AIR_HU, 0, 65535).astype(np.uint16)
    return Viewport(
        Film(levels, spacing_mm), Orientation(), box, (window_hu[0] - AIR_HU, window_hu[1] - AIR_HU)
    )


def close_up(volume: Volume, stone: CtStone, window_hu: Window, side_px: int) -> Inset:
    """Its widest axial section, with nothing drawn on it."""
    index = stone.mask.widest_slice
    view = axial(volume, index, window_hu, (64, 64))
    return view.inset(stone.mask.sections[index], side_px, _INSET_MM)


def _stones(series: CtSeries, stones: tuple[CtStone, ...]) -> StoneTable:
    rows = []
    for stone in stones:
        cells = (
            text.place_name(stone).capitalize(),
            text.describe_size(stone),
            text.describe_extents(stone) or "-",
            text.describe_volume(stone),
            f"{stone.mean_hu:.0f} / {stone.max_hu:.0f}",
            text.describe_skin_distance(stone) or "-",
            _label(series, stone.mask.widest_slice),
            text.describe_certainty(stone),
        )
        rows.append(
            StoneRow(
                stone.number,
                cells,
                partial(close_up, series.volume, stone, SOFT_TISSUE_HU),
                text.is_possible(stone),
            )
        )
    return StoneTable(TITLES, rows, largest_type=23)


def _key_slices(series: CtSeries, keys: tuple[KeySlice, ...]) -> StoneTable:
    rows = [
        StoneRow(number, (_label(series, key.index), text.describe_score(key)), partial(_whole, series, key))
        for number, key in enumerate(keys, 1)
    ]
    return StoneTable(("Key image", "Score"), rows)


def _whole(series: CtSeries, key: KeySlice, side_px: int) -> Inset:
    grey = axial(series.volume, key.index, SOFT_TISSUE_HU, (side_px, side_px)).grey
    spare = side_px - np.array(grey.shape)
    return np.pad(grey, np.column_stack([spare // 2, spare - spare // 2])), None


def _label(series: CtSeries, index: int) -> str:
    return str(series.frames[index].label or "-")


def _draw(
    series: CtSeries,
    analysis: Analysis,
    index: int,
    heading: str,
    facts: Sequence[str],
    stone: CtStone | None,
) -> NDArray[np.uint8]:
    picture = Image.new("RGB", (VIEW_WIDTH + PANEL_WIDTH, HEIGHT))
    view = axial(series.volume, index, SOFT_TISSUE_HU, (SIDE, SIDE))
    masks = {one.number: mask for one in analysis.ct_stones if (mask := one.mask.sections.get(index))}
    label = series.frames[index].label
    page.draw_view(
        picture,
        view,
        masks,
        analysis,
        (HEIGHT - page.FOOTER, VIEW_WIDTH),
        f"Axial, image {label}" if label else "Axial",
    )
    opening = [
        ("AI research result", 20, style.MUTED),
        (heading, 36, style.TEXT),
        *((fact, 23, style.TEXT) for fact in facts),
        *((limit, 21, style.CAUTION) for limit in text.limits(analysis)),
    ]
    top, bottom = panel.draw_words(
        picture, opening, panel.closing(analysis), VIEW_WIDTH, HEIGHT - page.FOOTER
    )
    side = min((PANEL_WIDTH - 2 * panel.MARGIN - panel.INSET_GAP) // 2, bottom - top - 2 * panel.CAPTION)
    if stone and side >= _SMALLEST_INSET:
        for at, (name, window_hu) in enumerate((("Soft tissue", SOFT_TISSUE_HU), ("Bone", BONE_HU))):
            x = VIEW_WIDTH + panel.MARGIN + at * (side + panel.INSET_GAP)
            style.write(picture, name, x, top + 14, 19, style.MUTED)
            inset = close_up(series.volume, stone, window_hu, side)
            panel.draw_inset(picture, inset, stone.number, text.is_possible(stone), x, top + panel.CAPTION)
    return page.finish(picture)
