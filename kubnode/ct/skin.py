"""The skin-to-stone distance, by which shock wave lithotripsy is planned (Pareek et al., Urology 2005)."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.ct.anatomy import Floats
from kubnode.findings import Side, Volume
from kubnode.geometry import VoxelMask

DEGREES = (0, 45, 90)  # from straight back to straight out, on the stone's side
SKIN_HU = -500.0  # halfway from air to tissue
TABLE_HU = 200.0  # no skin is as dense
STEP_MM = 0.5
GRID_MM = 1.5  # of the body's outline; the skin is then found on the slice's own pixels
THINNEST_MM = 8.0  # a blanket, a lead or the table's shell is thinner
ARM_RADIUS_MM = 60.0  # a disc of this radius fits in the trunk and in no arm
MAX_APART_MM = 20.0

Pixels = NDArray[np.uint8]


def skin_to_stone_mm(mask: VoxelMask, volume: Volume, side: Side) -> float | None:
    """The mean of three lines from its centre. None if any of them meets no skin that is in view."""
    index, spacing_mm = mask.widest_slice, np.array(volume.spacing_mm)
    hu, centre = volume.hu[index], np.array(mask.indices[:, 1:].mean(axis=0))
    scale = spacing_mm / GRID_MM
    coarse = cv2.resize(hu, None, fx=scale[1], fy=scale[0], interpolation=cv2.INTER_AREA)
    outlines = _outlines(np.asarray(coarse > SKIN_HU, np.uint8), (centre + 0.5) * scale - 0.5)
    if not outlines:
        return None
    along_mm = np.arange(0, np.hypot(*hu.shape * spacing_mm), STEP_MM)
    distances = []
    for angle in np.radians(DEGREES):
        direction = np.array([np.cos(angle), np.sin(angle) * (1 if side is Side.LEFT else -1)])
        line = centre + np.outer(along_mm, direction / spacing_mm)
        trunk, body, hull = (
            along_mm[_sample(each, (line + 0.5) * scale - 0.5, 0) > 0.5].max(initial=0) for each in outlines
        )
        # The outlines differ where an arm lies against the flank, or the field of view cuts through gas.
        if (
            hull - trunk > MAX_APART_MM
            or (skin := _skin_mm(_sample(hu, line, np.nan), along_mm, body)) is None
        ):
            return None
        distances.append(skin)
    return float(np.mean(distances))


def _outlines(tissue: Pixels, stone: Floats) -> tuple[Pixels, ...]:
    """The trunk alone; the body, with its gas and any arm that touches it; and the body's convex hull."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (round(THINNEST_MM / GRID_MM),) * 2)
    solid = cv2.morphologyEx(tissue, cv2.MORPH_OPEN, disc)
    contours, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        if cv2.pointPolygonTest(contour, (stone[1], stone[0]), False) > 0:
            body, hull = np.zeros_like(tissue), np.zeros_like(tissue)
            cv2.fillPoly(body, [contour], 1)
            cv2.fillPoly(hull, [cv2.convexHull(contour)], 1)
            depth = cv2.distanceTransform(body, cv2.DIST_L2, cv2.DIST_MASK_5)
            radius = min(ARM_RADIUS_MM / GRID_MM, 0.8 * depth.max())
            from_core = cv2.distanceTransform(
                np.asarray(depth < radius, np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5
            )
            return np.asarray(from_core <= radius, np.uint8), body, hull
    return ()


def _skin_mm(hu: Floats, along_mm: Floats, about_mm: float) -> float | None:
    """Where a line's values pass into air, near `about_mm`."""
    air = along_mm[(np.abs(along_mm - about_mm) <= 3 * GRID_MM) & (hu < SKIN_HU)]
    if not len(air):
        return None
    past_mm = along_mm - air[0]
    beyond = hu[(past_mm > 3) & (past_mm < 12) & ~np.isnan(hu)]
    if (
        not len(beyond) or np.ptp(beyond) == 0
    ):  # air has noise, and the padding around the field of view has none
        return None
    table = along_mm[(past_mm < 0) & (past_mm > -THINNEST_MM) & (hu > TABLE_HU)]
    return float(table[0] if len(table) and air[0] - table[-1] < 2 else air[0]) - STEP_MM / 2


def _sample(image: NDArray[np.generic], line: Floats, outside: float) -> Floats:
    return np.asarray(ndimage.map_coordinates(image, line.T, np.float32, order=1, cval=outside), dtype=float)
