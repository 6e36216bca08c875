"""A mask as a closed line in DICOM's image coordinates."""

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.geometry import Mask

_TOLERANCE_PX = 0.5
_TOLERANCE_SHARE = 0.001  # of the perimeter; keeps a staghorn's points within one DICOM element


def outline(mask: Mask) -> NDArray[np.float64]:
    """Column and row of each point, along the pixels' outer edges. The image's top left corner is 0, 0."""
    # OpenCV traces pixel centres. At twice the size, each lies next to one corner of a real pixel.
    doubled = np.repeat(np.repeat(mask.pixels.astype(np.uint8), 2, axis=0), 2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = (np.asarray(max(contours, key=cv2.contourArea), dtype=np.int32) + 1) // 2
    tolerance = max(_TOLERANCE_PX, _TOLERANCE_SHARE * cv2.arcLength(corners, closed=True))
    points = cv2.approxPolyDP(corners, tolerance, closed=True).reshape(-1, 2)
    return np.asarray(np.vstack([points, points[:1]]) + np.array([mask.left, mask.top]), dtype=np.float64)
