"""A CT's key images: the axial slice on which each stone is widest."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kubnode.findings import Analysis, CtStone
from kubnode.imaging.ct.series import Series
from kubnode.imaging.ct.slices import Frame
from kubnode.results import wording
from kubnode.results.overlay import page, panel, style
from kubnode.results.overlay.overview import close_up
from kubnode.results.overlay.sections import BONE_HU, SOFT_TISSUE_HU, axial

SIDE = 768
VIEW_WIDTH = SIDE + 2 * page.GUTTER
PANEL_WIDTH = 640
HEIGHT = SIDE + 88 + page.FOOTER

_SMALLEST_INSET = 80


def draw_key_images(series: Series, analysis: Analysis) -> Iterator[tuple[Frame, NDArray[np.uint8]]]:
    """One for each listed stone, or for each of a classifier's key slices, with the slice that it shows."""
    for stone in analysis.ct_stones[: panel.MOST_LISTED]:
        index = stone.mask.widest_slice
        facts = [
            f"Diameter: {wording.describe_size(stone)}.",
            f"Volume: {wording.describe_volume(stone)}.",
            f"Attenuation: {wording.describe_density(stone)}.",
            f"Score: {wording.describe_score(stone)}.",
        ]
        heading = f"Stone {stone.number}: {wording.place_name(stone)}"
        yield series.frames[index], _draw(series, analysis, index, heading, facts, stone)
    for number, key in enumerate(analysis.key_slices[: panel.MOST_LISTED], 1):
        facts = [wording.headline(analysis), f"Score of this slice: {wording.describe_score(key)}."]
        yield series.frames[key.index], _draw(series, analysis, key.index, f"Key image {number}", facts, None)


def _draw(
    series: Series, analysis: Analysis, index: int, heading: str, facts: Sequence[str], stone: CtStone | None
) -> NDArray[np.uint8]:
    picture = Image.new("RGB", (VIEW_WIDTH + PANEL_WIDTH, HEIGHT))
    view = axial(series.volume, index, SOFT_TISSUE_HU, (SIDE, SIDE))
    masks = {one.number: mask for one in analysis.ct_stones if (mask := one.mask.sections.get(index))}
    label = series.frames[index].label
    page.draw_view(picture, view, masks, analysis, VIEW_WIDTH, f"Axial, image {label}" if label else "Axial")
    opening = [
        ("AI research result", 20, style.MUTED),
        (heading, 36, style.TEXT),
        *((fact, 24, style.TEXT) for fact in facts),
        *((limit, 21, style.CAUTION) for limit in wording.limits(analysis)),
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
            panel.draw_inset(picture, inset, stone.number, x, top + panel.CAPTION)
    return page.finish(picture)
