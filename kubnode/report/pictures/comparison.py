"""A comparison's picture: both studies at one scale, the changes in words, and paired close-ups."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kubnode.compare.changes import Change, ComparedStone, Comparison, PlacedMark
from kubnode.compare.places import FILM_MAGNIFICATION, AlignedStudy
from kubnode.dicom.read.overlay_planes import OverlayPlanes
from kubnode.findings import CtStone, Film, FilmStone, Stone, Volume
from kubnode.geometry import Mask, VoxelMask
from kubnode.report import comparison as words
from kubnode.report.pictures import ct, page, panel, style
from kubnode.report.pictures.outlines import draw_badge
from kubnode.report.pictures.panel import CAPTION, INSET_GAP, MARGIN, Inset
from kubnode.report.pictures.viewport import INSET_ROOM, Viewport
from kubnode.report.wording import Entry

BOX = (900, 760)  # rows and columns, for each study
TITLE = 64
HALF_WIDTH = BOX[1] + 2 * page.GUTTER
WIDTH = 2 * HALF_WIDTH
ACROSS, MAX_SHOWN = 4, 12  # pairs of close-ups
PAIR_GAP = 28
CLOSE_UP_MM = 50.0
STATEMENT, LEADING = 21, 27
BODY_HU = -300


class _Half:
    """One study's side of the picture."""

    def __init__(
        self, study: AlignedStudy, mm_per_unit: float, pixels_per_mm: float, planes: OverlayPlanes | None
    ) -> None:
        self.study, self.mm_per_unit = study, mm_per_unit
        rows, columns = np.round(_extent(study) * mm_per_unit * pixels_per_mm).astype(int).tolist()
        if isinstance(study.image, Volume):
            self.coronal = ct.Coronal(study.image, (rows, columns))
            self.view = self.coronal.view
        else:
            self.view = Viewport(study.image, study.analysis.orientation, (rows, columns))
        if planes:
            self.view.show_graphics(planes.pixels)

    def draw(self, marks: dict[int, PlacedMark], height: int) -> Image.Image:
        picture = Image.new("RGB", (HALF_WIDTH, height))
        stones = tuple(replace(mark.stone, number=number) for number, mark in marks.items())
        masks = {
            one.number: one.source_mask if isinstance(one, FilmStone) else self.coronal.shadow(one.mask)
            for one in stones
        }
        analysis = replace(self.study.analysis, stones=stones)
        page.draw_view(picture, self.view, masks, analysis, (height, HALF_WIDTH), "")
        return picture

    def close_up(
        self, mark: PlacedMark | None, stone: ComparedStone, other: AlignedStudy, side_px: int
    ) -> Inset:
        """Of its own mark, or else of the place where the other study has one."""
        marks = [one for one in (stone.earlier, stone.later) if one]
        span_mm = max(CLOSE_UP_MM, *(INSET_ROOM * one.length_mm for one in marks))
        view, mask = self._shown(mark.stone) if mark else self._place_of(stone.latest, other)
        grey, pixels_per_unit = view.inset(mask, side_px, span_mm / self.mm_per_unit)
        return grey, pixels_per_unit if self.study.analysis.size_basis else None

    def _shown(self, stone: Stone) -> tuple[Viewport, Mask]:
        if isinstance(stone, FilmStone):
            return self.view, stone.source_mask
        return self._axial(stone.mask.widest_slice), stone.mask.sections[stone.mask.widest_slice]

    def _place_of(self, mark: PlacedMark, other: AlignedStudy) -> tuple[Viewport, Mask]:
        row, column = np.rint(self.study.pixel_at(mark.place)).astype(int).tolist()
        volume, point = self.study.image, np.ones((1, 1), dtype=bool)
        if not isinstance(volume, Volume):
            return self.view, Mask(row, column, point)
        if not (isinstance(other.image, Volume) and isinstance(mark.stone, CtStone)):  # a film gives no depth
            return self.view, self.coronal.shadow(VoxelMask((row, 0, column), point[None]))
        # As far behind the middle of the body as the other CT's stone.
        behind = mark.stone.mask.indices[:, 1].mean() - _middle_row(other.image, mark.stone.mask.widest_slice)
        behind *= other.image.spacing_mm[0] / volume.spacing_mm[0]
        depth = int(np.clip(_middle_row(volume, row) + behind, 0, volume.hu.shape[1] - 1))
        return self._axial(row), Mask(depth, column, point)

    def _axial(self, index: int) -> Viewport:
        assert isinstance(self.study.image, Volume)
        return ct.axial(self.study.image, index, ct.SOFT_TISSUE_HU, (64, 64))


def draw_comparison(
    comparison: Comparison, entry: Entry, planes: Sequence[OverlayPlanes | None]
) -> NDArray[np.uint8]:
    """RGB. `entry` is the content of comparison.json."""
    studies = comparison.earlier, comparison.later
    scales = [
        _mm_per_unit(study, by_anatomy=not all(one.analysis.size_basis for one in studies))
        for study in studies
    ]
    pixels_per_mm = min(
        float(np.min(BOX / (_extent(one) * mm))) for one, mm in zip(studies, scales, strict=True)
    )
    halves = [
        _Half(study, mm, pixels_per_mm, own) for study, mm, own in zip(studies, scales, planes, strict=True)
    ]
    height = max(half.view.shape[0] for half in halves)
    strips = [
        _words(_opening(entry), style.PANEL),
        _studies(halves, comparison, entry, height),
        *_close_ups(halves, comparison, entry),
        _words(
            [(line, 19, style.MUTED) for line in (*_key(entry), *words.notes(entry), *words.models(entry))],
            style.PANEL,
        ),
    ]
    picture, top = Image.new("RGB", (WIDTH, sum(strip.height for strip in strips) + page.FOOTER)), 0
    for strip in strips:
        picture.paste(strip, (0, top))
        top += strip.height
    return page.finish(picture)


def _opening(entry: Entry) -> list[panel.Line]:
    limits, count = words.limits(entry), len(entry["stones"])
    if count > MAX_SHOWN:
        limits.append(f"All {count} stones are outlined; only {MAX_SHOWN} have close-ups.")
    return [
        ("AI research result: comparison", 20, style.MUTED),
        (entry["headline"], 38, style.TEXT),
        *([(" ".join(limits), 24, style.CAUTION)] if limits else []),
    ]


def _key(entry: Entry) -> list[str]:
    said = (
        "One number is one stone. A dashed outline is a possible stone, or a faint mark below the threshold."
    )
    return [said] if entry["stones"] else []


def _words(statements: list[panel.Line], colour: style.Colour) -> Image.Image:
    lines = [
        (line, size, ink)
        for said, size, ink in statements
        for line in style.wrap(said, size, WIDTH - 2 * MARGIN)
    ]
    return panel.band(lines, WIDTH, colour)


def _studies(halves: list[_Half], comparison: Comparison, entry: Entry, height: int) -> Image.Image:
    strip = Image.new("RGB", (WIDTH, TITLE + height + 12))
    for at, (half, name) in enumerate(zip(halves, ("earlier", "later"), strict=True)):
        marks = {stone.number: mark for stone in comparison.stones if (mark := getattr(stone, name))}
        strip.paste(half.draw(marks, height), (at * HALF_WIDTH, TITLE))
        title = f"{name.capitalize()}: {words.study_name(entry[name])}"
        style.write(strip, title, (at + 0.5) * HALF_WIDTH, TITLE // 2, 32, style.TEXT, "mm")
    return strip


def _close_ups(halves: list[_Half], comparison: Comparison, entry: Entry) -> list[Image.Image]:
    """A strip for each row of pairs. Where there are too many, those that changed are shown."""
    chosen = sorted(comparison.stones, key=lambda one: (one.change is Change.UNCHANGED, one.possible))
    shown = sorted(chosen[:MAX_SHOWN], key=lambda stone: stone.number)
    width, strips = (WIDTH - 2 * MARGIN + PAIR_GAP) // ACROSS - PAIR_GAP, []
    side = (width - INSET_GAP) // 2
    for row in range(math.ceil(len(shown) / ACROSS)):
        stones = shown[row * ACROSS : (row + 1) * ACROSS]
        said = [
            style.wrap(entry["stones"][one.number - 1]["statement"], STATEMENT, width - 38) for one in stones
        ]
        top = 22 + LEADING * max(map(len, said))
        strip = Image.new("RGB", (WIDTH, top + side + CAPTION + 14), style.STRIPE)
        for at, (stone, lines) in enumerate(zip(stones, said, strict=True)):
            left = MARGIN + at * (width + PAIR_GAP)
            draw_badge(strip, stone.number, stone.possible, left + 15, 28)
            for down, line in enumerate(lines):
                style.write(strip, line, left + 38, 28 + down * LEADING, STATEMENT, style.TEXT)
            for which, (name, mark) in enumerate((("Earlier", stone.earlier), ("Later", stone.later))):
                inset: Inset = np.zeros((side, side), np.uint8), None
                if mark or stone.covered:
                    inset = halves[which].close_up(mark, stone, halves[1 - which].study, side)
                else:
                    name += ": not covered"
                x = left + which * (side + INSET_GAP)
                panel.draw_square(strip, inset, x, top)
                style.write(strip, name, x + 8, top + side + CAPTION // 2, 18, style.TEXT)
        strips.append(strip)
    return strips


def _extent(study: AlignedStudy) -> NDArray[np.float64]:
    """The height and width of the upright view, in the image's own units."""
    if isinstance(image := study.image, Film):
        extent = np.multiply(image.shape, image.pixel_size)
        return extent[::-1] if study.analysis.orientation.swaps_axes else extent
    return np.array([image.slabs_mm.sum(), image.hu.shape[2] * image.spacing_mm[1]])


def _mm_per_unit(study: AlignedStudy, by_anatomy: bool) -> float:
    """If either film has no spacing, the anatomy gives the common scale."""
    if not by_anatomy:
        return 1.0
    if isinstance(study.image, Volume):
        return FILM_MAGNIFICATION
    return float(np.sqrt(np.prod(study.mm_per_pixel / study.image.pixel_size)))


def _middle_row(volume: Volume, index: int) -> float:
    widths = np.count_nonzero(volume.hu[index] > BODY_HU, axis=1) + 1e-6
    return float(np.average(np.arange(len(widths)), weights=widths))
