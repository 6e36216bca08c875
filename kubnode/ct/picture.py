"""One axial slice that comes as an 8-bit picture, searched and scored as a series of one slice."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from kubnode.ct.anatomy import SLAB_MM, find_anatomy
from kubnode.ct.networks import SliceNetwork
from kubnode.ct.preprocess import brighten
from kubnode.ct.scoring import find_and_score
from kubnode.filters import as_image
from kubnode.findings import Volume
from kubnode.inference.components import Candidate

USUAL_FIELD_MM = 410.0
# An abdominal window, but for its white: that hides a stone's HU, and would make every stone a faint one.
GREYS, HUS = (0, 0.75, 1), (-140, 160, 400)


def detect(
    network: SliceNetwork, pixels: NDArray[np.uint8], spacing_mm: float | None = None
) -> list[Candidate]:
    """Every candidate, whatever its score. A picture has no HU, so an abdominal window is assumed."""
    hu = np.interp(brighten(as_image(pixels / 255)), GREYS, HUS).astype(np.int16)
    volume = Volume.regular(hu[None], SLAB_MM, spacing_mm or USUAL_FIELD_MM / max(pixels.shape))
    scored, _ = find_and_score(find_anatomy(volume, network.anatomy), network)
    return [Candidate(*one.mask.corner[1:], as_image(one.mask.voxels[0]), one.score) for one in scored]
