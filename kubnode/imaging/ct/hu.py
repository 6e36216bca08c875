"""From the pixel data of one CT instance to Hounsfield units."""

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.imaging import tags
from kubnode.imaging.ct.groups import frame_headers
from kubnode.imaging.errors import Unreadable
from kubnode.imaging.greys import padding_range
from kubnode.imaging.pixels import Stored, decode_frames

Hu = NDArray[np.int16]

AIR_HU = -1024

_DENSEST_TISSUE_HU = 3000


def fill(dataset: Dataset, targets: dict[int, Hu]) -> bool:
    """Decode the numbered frames of one instance into their places. True if it was compressed with loss."""
    filled = 0
    decoded = zip(decode_frames(dataset, max(targets)), frame_headers(dataset), strict=False)
    for number, (stored, header) in enumerate(decoded, 1):
        if number in targets and stored.shape == targets[number].shape:
            targets[number][:] = _to_hu(stored, header)
            filled += 1
    if filled < len(targets):
        raise Unreadable("The pixel data do not hold the slices that the header describes.")
    return tags.text(dataset, "LossyImageCompression") == "01"


def _to_hu(stored: Stored, header: Dataset) -> Hu:
    slope, intercept = tags.number(header, "RescaleSlope") or 1, tags.number(header, "RescaleIntercept") or 0
    hu = np.asarray(cv2.addWeighted(stored, slope, stored, 0, intercept, dtype=cv2.CV_16S), dtype=np.int16)
    padding = padding_range(header, signed=stored.dtype.kind == "i")
    # Padding below air needs no care, and a header that names a tissue's value as padding is wrong.
    if padding and min(end * slope + intercept for end in padding) > _DENSEST_TISSUE_HU:
        hu[(stored >= padding[0]) & (stored <= padding[1])] = AIR_HU
    return np.maximum(hu, AIR_HU, out=hu)
