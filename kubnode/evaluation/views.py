"""The gallery's pictures: a close-up, and the whole image that it is cut from."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.datasets import Case, SeriesCase, SliceCase
from kubnode.evaluation.scoring import Outline
from kubnode.findings import Volume
from kubnode.imaging.errors import NotJudged, Unreadable
from kubnode.imaging.radiograph import read_radiograph

_CLOSE_UP_PX = 240
_THUMBNAIL_PX = 96
_WINDOW_HU = (-200, 500)


@dataclass(frozen=True)
class View:
    """A box on the image, and its picture as a data URI."""

    left: int
    top: int
    width: int
    height: int
    uri: str


@dataclass(frozen=True)
class Pictures:
    """Those of one case."""

    image: Callable[[int | None], NDArray[Any]]  # given a slice, if it is a series
    least_view: float  # of the image's longer side
    window: tuple[int, int] | None = None  # without one, each view gets its own


def open_pictures(case: Case | SeriesCase) -> Pictures | None:
    try:
        if isinstance(case, SeriesCase):
            volume = case.volume()
            return Pictures(
                lambda at: _from_the_front(volume) if at is None else volume.hu[at], 1 / 4, _WINDOW_HU
            )
        if isinstance(case, SliceCase):
            return Pictures(lambda _: case.pixels(), 1 / 4, (0, 255))
        film = read_radiograph(case.dataset()).film
        return Pictures(lambda _: film.pixels, 1 / 7)  # about 60 mm
    except (Unreadable, NotJudged):
        return None


def views(pictures: Pictures, at: int | None, subject: Outline | None) -> tuple[View, View | None]:
    """A close-up and a thumbnail; without a subject, the whole image alone."""
    image, window = pictures.image(at), pictures.window
    rows, columns = image.shape
    if subject is None:
        return _view(image, window, 0, 0, columns, rows, _CLOSE_UP_PX), None
    low, high = subject.min(axis=0), subject.max(axis=0)
    side = min(rows, columns, round(max(pictures.least_view * max(rows, columns), 1.6 * max(high - low))))
    left, top = np.clip((low + high - side) // 2, 0, (columns - side, rows - side)).tolist()
    close_up = _view(image, window, left, top, side, side, _CLOSE_UP_PX)
    return close_up, _view(image, window, 0, 0, columns, rows, _THUMBNAIL_PX)


def _from_the_front(volume: Volume) -> NDArray[Any]:
    """The highest value along each ray, halved so that bone fits the window."""
    height = max(round(volume.slabs_mm.sum() / volume.spacing_mm[1]), 1)
    return np.asarray(cv2.resize(volume.hu.max(axis=1) // 2, (volume.hu.shape[2], height)))


def _view(
    image: NDArray[Any],
    window: tuple[int, int] | None,
    left: int,
    top: int,
    width: int,
    height: int,
    most_px: int,
) -> View:
    scale = min(1, most_px / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    small = cv2.resize(image[top : top + height, left : left + width], size, interpolation=cv2.INTER_AREA)
    low, high = window or np.percentile(small, (0.5, 99.9))
    grey = np.interp(small, (low, max(high, low + 1)), (10, 245)).astype(np.uint8)
    jpeg = cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
    return View(
        left, top, width, height, f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
    )
