"""Thin numbered outlines that stand off from the stones, and cover none of them."""

from collections.abc import Mapping

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from kubnode.geometry import Mask
from kubnode.report.pictures import style
from kubnode.report.pictures.viewport import Viewport

GAP_PX = 6.0  # from a stone's edge to its outline
REACH_PX = 10  # from a stone's edge to the end of all that is drawn around it
LABEL_RADIUS_PX = 15
_FINE = 3  # outlines are drawn this many times finer, then averaged

Rim = list[NDArray[np.float64]]


def mark_stones(view: Viewport, masks: Mapping[int, Mask]) -> Image.Image:
    """`masks` are by the stones' numbers."""
    plain = Image.fromarray(view.grey).convert("RGB")
    if not masks:
        return plain
    picture, rims = plain.copy(), [view.rim(mask) for mask in masks.values()]
    covered = np.zeros(view.shape, np.uint8)
    for rim in rims:
        _draw_outline(picture, rim)
        cv2.fillPoly(covered, [contour.astype(np.int32) for contour in rim], 255)
    taken = np.array(cv2.dilate(covered, np.ones((2 * REACH_PX - 3,) * 2, np.uint8)), dtype=np.uint8)
    for number, rim in zip(masks, rims, strict=True):
        _draw_number(picture, number, np.vstack(rim), taken)
    # A neighbour's outline or pointer may have crossed a stone.
    picture.paste(plain, mask=Image.fromarray(cv2.dilate(covered, np.ones((3, 3), np.uint8))))
    return picture


def draw_badge(picture: Image.Image, number: int, x: float, y: float, radius: int = LABEL_RADIUS_PX) -> None:
    """A stone's number, as it looks on the film, in the table and under its inset."""
    disc = np.zeros((2 * radius + 1,) * 2, np.uint8)
    cv2.circle(disc, (radius, radius), radius - 1, 255, cv2.FILLED, cv2.LINE_AA)
    picture.paste(style.STONE, (round(x) - radius, round(y) - radius), Image.fromarray(disc))
    font = style.font(round(radius * (1.75 - 0.25 * len(str(number)))))
    centre = (round(x) + 0.5, round(y) + 0.5)
    ImageDraw.Draw(picture).text(centre, str(number), style.BLACK, font, "mm", stroke_width=0.3)


def _draw_outline(picture: Image.Image, rim: Rim) -> None:
    points = np.vstack(rim)
    corner = np.floor(points.min(axis=0)).astype(int) - REACH_PX
    width, height = np.ceil(points.max(axis=0)).astype(int) + REACH_PX - corner
    outside = np.ones((height * _FINE, width * _FINE), np.uint8)
    cv2.fillPoly(outside, [((contour - corner) * _FINE).astype(np.int32) for contour in rim], 0)
    off_line_px = np.abs(cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_5) / _FINE - GAP_PX)
    for colour, half_width_px, opacity in ((style.BLACK, 1.8, 110), (style.STONE, 0.85, 255)):
        line = (off_line_px < half_width_px).astype(np.uint8) * np.uint8(opacity)
        picture.paste(colour, (int(corner[0]), int(corner[1])), Image.fromarray(line).reduce(_FINE))


def _draw_number(
    picture: Image.Image, number: int, rim: NDArray[np.float64], taken: NDArray[np.uint8]
) -> None:
    place = _free_place(rim, taken)
    cv2.circle(taken, place.round().astype(int).tolist(), LABEL_RADIUS_PX + 1, 255, cv2.FILLED)
    nearest = rim[np.argmin(np.linalg.norm(rim - place, axis=1))]
    start = nearest + (place - nearest) * GAP_PX / max(float(np.linalg.norm(place - nearest)), GAP_PX)
    ImageDraw.Draw(picture).line([*start, *place], style.STONE, 2)
    draw_badge(picture, number, place[0], place[1])


def _free_place(rim: NDArray[np.float64], taken: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The nearest place for a number that hides nothing marked, by choice away from the spine."""
    radius, size = LABEL_RADIUS_PX, np.array(taken.shape[::-1])
    centre = (rim.min(axis=0) + rim.max(axis=0)) / 2
    angles = np.radians([-30, 0, 30, -60, 60, -90, 90, -120, 120, -150, 150, 180])
    directions = np.column_stack([np.cos(angles) * (1 if centre[0] > size[0] / 2 else -1), np.sin(angles)])
    edges = centre + directions * ((rim - centre) @ directions.T).max(axis=0)[:, None]
    places = np.vstack([edges + directions * step for step in range(REACH_PX + radius + 8, 240, 20)])
    places = np.clip(places, radius, np.maximum(size - radius - 1, radius))
    for place in places:
        left, top = (place - radius).astype(int)
        if not taken[top : top + 2 * radius + 1, left : left + 2 * radius + 1].any():
            return np.asarray(place)
    return np.asarray(places[0])
