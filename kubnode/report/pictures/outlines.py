"""Thin numbered outlines that stand off from the stones, and cover none of them."""

from collections.abc import Collection, Mapping

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy.spatial import KDTree

from kubnode.geometry import Mask
from kubnode.report.pictures import style
from kubnode.report.pictures.viewport import Viewport

GAP_PX = 6.0  # from a stone's edge to its outline
REACH_PX = 10  # from a stone's edge to the end of all that is drawn around it
LABEL_RADIUS_PX = 15
DASH_PX = 11  # a dash and the gap after it
_FINE = 3  # outlines are drawn this many times finer, then averaged

Rim = list[NDArray[np.float64]]


def mark_stones(view: Viewport, masks: Mapping[int, Mask], possible: Collection[int]) -> Image.Image:
    """`masks` and `possible` are by the stones' numbers."""
    plain = Image.fromarray(view.grey).convert("RGB")
    if not masks:
        return plain
    picture, rims = plain.copy(), [view.rim(mask) for mask in masks.values()]
    covered = np.zeros(view.shape, np.uint8)
    for number, rim in zip(masks, rims, strict=True):
        _draw_outline(picture, rim, dashed=number in possible)
        cv2.fillPoly(covered, [contour.astype(np.int32) for contour in rim], 255)
    taken = np.array(cv2.dilate(covered, np.ones((2 * REACH_PX - 3,) * 2, np.uint8)), dtype=np.uint8)
    for number, rim in zip(masks, rims, strict=True):
        _draw_number(picture, number, number in possible, np.vstack(rim), taken)
    # A neighbour's outline or pointer may have crossed a stone.
    picture.paste(plain, mask=Image.fromarray(cv2.dilate(covered, np.ones((3, 3), np.uint8))))
    return picture


def draw_badge(
    picture: Image.Image, number: int, possible: bool, x: float, y: float, radius: int = LABEL_RADIUS_PX
) -> None:
    """A stone's number, on the film, in the table and under its inset. Hollow if it is possible."""
    disc = np.zeros((2 * radius + 1,) * 2, np.uint8)
    cv2.circle(disc, (radius, radius), radius - 1, 255, cv2.FILLED, cv2.LINE_AA)
    corner = round(x) - radius, round(y) - radius
    picture.paste(style.STONE, corner, Image.fromarray(disc))
    if possible:
        hole = cv2.circle(np.zeros_like(disc), (radius, radius), radius - 3, 255, cv2.FILLED, cv2.LINE_AA)
        picture.paste(style.BLACK, corner, Image.fromarray(hole))
    font = style.font(round(radius * (1.75 - 0.25 * len(str(number)))))
    centre = (round(x) + 0.5, round(y) + 0.5)
    ImageDraw.Draw(picture).text(
        centre, str(number), style.STONE if possible else style.BLACK, font, "mm", stroke_width=0.3
    )


def _draw_outline(picture: Image.Image, rim: Rim, dashed: bool) -> None:
    points = np.vstack(rim)
    corner = np.floor(points.min(axis=0)).astype(int) - REACH_PX
    width, height = np.ceil(points.max(axis=0)).astype(int) + REACH_PX - corner
    outside = np.ones((height * _FINE, width * _FINE), np.uint8)
    cv2.fillPoly(outside, [((contour - corner) * _FINE).astype(np.int32) for contour in rim], 0)
    from_rim_px = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_5) / _FINE
    off_line_px = np.abs(from_rim_px - GAP_PX)
    if dashed:
        rows, columns = np.nonzero(off_line_px < 2)
        gap = _in_gap(np.asarray(from_rim_px <= GAP_PX, np.uint8), np.column_stack([columns, rows]))
        off_line_px[rows[gap], columns[gap]] = np.inf
    for colour, half_width_px, opacity in ((style.BLACK, 1.8, 110), (style.STONE, 0.85, 255)):
        line = (off_line_px < half_width_px).astype(np.uint8) * np.uint8(opacity)
        picture.paste(colour, (int(corner[0]), int(corner[1])), Image.fromarray(line).reduce(_FINE))


def _in_gap(enclosed: NDArray[np.uint8], points: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which points lie between two dashes of the line around `enclosed`. The dashes come out even."""
    contours, _ = cv2.findContours(enclosed, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    phases = [
        np.linspace(0, round(len(each) / (DASH_PX * _FINE)), len(each), endpoint=False) for each in contours
    ]
    nearest = KDTree(np.vstack(contours)[:, 0]).query(points)[1]
    return np.asarray(np.concatenate(phases)[nearest] % 1 > 0.55)


def _draw_number(
    picture: Image.Image, number: int, possible: bool, rim: NDArray[np.float64], taken: NDArray[np.uint8]
) -> None:
    place = _free_place(rim, taken)
    cv2.circle(taken, place.round().astype(int).tolist(), LABEL_RADIUS_PX + 1, 255, cv2.FILLED)
    nearest = rim[np.argmin(np.linalg.norm(rim - place, axis=1))]
    start = nearest + (place - nearest) * GAP_PX / max(float(np.linalg.norm(place - nearest)), GAP_PX)
    ImageDraw.Draw(picture).line([*start, *place], style.STONE, 2)
    draw_badge(picture, number, possible, place[0], place[1])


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
