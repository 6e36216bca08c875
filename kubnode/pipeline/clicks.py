"""The outline of a stone that a reader has clicked, whatever score the model would give it.

Each function returns None where the model finds no edge there.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage
from scipy.special import expit

from kubnode.ct.candidates import TOUCHING, DenseRegion, split
from kubnode.ct.model import CtModel
from kubnode.ct.preprocess import box_around
from kubnode.dicom.read.ct.series import CtSeries
from kubnode.filters import Image, as_image, grow
from kubnode.findings import Film
from kubnode.geometry import Mask, Outline, VoxelMask
from kubnode.kub.anatomy import find_anatomy
from kubnode.kub.candidates import DenseDetector
from kubnode.kub.model import KubModel
from kubnode.kub.preprocess import WorkingFilm, stone_channels
from kubnode.kub.sliding_window import SlidingWindowDetector, cut, prepare
from kubnode.kub.views import STRIDE_PX

AIM_MM = 2.0  # a click may miss a small stone by this much
REACH_MM = 60.0  # from the click; what goes further is no stone
FAINTEST = 0.05  # below this probability the network's outline is noise


def outline_on_film(model: KubModel, film: Film, row: int, column: int) -> Outline | None:
    """By the outline network. Where that is unsure, the outline is at half of its peak."""
    anatomy = find_anatomy(film, model.anatomy_network, model.gate)
    working = anatomy.working(model.detector.spacing_mm)
    if (place := _working_place(working, row, column)) is None:
        return None
    detector = model.detector
    if isinstance(detector, DenseDetector):
        size = STRIDE_PX * round(2 * REACH_MM / working.spacing_mm / STRIDE_PX)
        channels = stone_channels(working.image, working.spacing_mm, detector.settings.clahe_limit)
        padded = np.pad(channels, ((size // 2,) * 2, (size // 2,) * 2, (0, 0)), mode="reflect")
        crop = padded[place[0] : place[0] + size, place[1] : place[1] + size]
        logits = detector.network(np.stack([crop, crop[:, ::-1]]))[0][..., 0]
        probability = expit((logits[0] + logits[1, :, ::-1]) / 2)
    else:
        assert isinstance(detector, SlidingWindowDetector)
        size = detector.settings.window_px
        image = prepare(working.image, anatomy.anatomy.places_on(working.shape), detector.settings).image
        window = cut(image, (place[0] - size // 2, place[1] - size // 2), size)
        probability = detector.segmenter(window[None, ..., None])[0][0, ..., 0]
    top, left = place[0] - size // 2, place[1] - size // 2
    on_film = probability[max(-top, 0) : working.shape[0] - top, max(-left, 0) : working.shape[1] - left]
    top, left = max(top, 0), max(left, 0)
    piece = _piece_at(on_film, (place[0] - top, place[1] - left), AIM_MM / working.spacing_mm)
    return None if piece is None else {0: working.to_source(top, left, piece)}


def outline_in_series(model: CtModel, series: CtSeries, index: int, row: int, column: int) -> Outline | None:
    """As the model outlines its own marks: at half of the stone's peak in HU."""
    if model.slices is None:
        return None
    volume, limits = series.volume, model.slices.settings.candidates
    pixel = series.turn.apply_to_mask(Mask(row, column, np.ones((1, 1), bool)), series.frames[0].grid.shape)
    click = VoxelMask((index, pixel.top, pixel.left), np.ones((1, 1, 1), bool))
    aim = box_around(click, volume, (0, AIM_MM, AIM_MM))
    densest = np.add(np.unravel_index(volume.hu[aim].argmax(), volume.hu[aim].shape), _corner(aim))
    if volume.hu[tuple(densest)] < limits.min_hu:
        return None
    box = box_around(click, volume, REACH_MM)
    pieces, _ = ndimage.label(volume.hu[box] >= limits.min_hu, TOUCHING)
    region = VoxelMask.of(pieces == pieces[tuple(densest - _corner(box))], _corner(box))
    peaks = split(DenseRegion(region, volume.hu[region.box], searched=True), limits)
    apart_mm = [
        np.linalg.norm(volume.places_mm(one.indices) - volume.places_mm(densest), axis=1) for one in peaks
    ]
    near = [
        one for one, mm in zip(peaks, apart_mm, strict=True) if mm.min() <= AIM_MM and mm.max() < REACH_MM
    ]
    return series.source_masks(near[0]) if near else None


def _corner(box: tuple[slice, ...]) -> tuple[int, int, int]:
    return box[0].start, box[1].start, box[2].start


def _working_place(working: WorkingFilm, row: int, column: int) -> tuple[int, int] | None:
    """None outside the exposed field."""
    rows, columns = working.field
    if not (rows.start <= row < rows.stop and columns.start <= column < columns.stop):
        return None
    shape = working.shape[::-1] if working.orientation.swaps_axes else working.shape
    top = int((row - rows.start + 0.5) * shape[0] / (rows.stop - rows.start))
    left = int((column - columns.start + 0.5) * shape[1] / (columns.stop - columns.start))
    upright = working.orientation.apply_to_mask(Mask(top, left, np.ones((1, 1), bool)), shape)
    return upright.top, upright.left


def _piece_at(probability: Image, place: tuple[int, int], aim_px: float) -> Image | None:
    """The piece under the click alone, scaled so that its outline is at 0.5."""
    rows, columns = np.indices(probability.shape)
    near = probability * (np.hypot(rows - place[0], columns - place[1]) <= max(aim_px, 1))
    if near.max() < FAINTEST:
        return None
    scaled = probability / (1 if near.max() >= 0.75 else near.max())
    pieces, _ = ndimage.label(scaled >= 0.5, TOUCHING[0])
    piece = pieces == (pieces[place] or pieces.flat[near.argmax()])
    return as_image(scaled * grow(piece, 1.5))
