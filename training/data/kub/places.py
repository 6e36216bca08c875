"""From a film's few landmarks to the atlas place of every pixel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.interpolate import RBFInterpolator

from kubnode.filters import Image, as_image
from kubnode.geometry import Shape

GRID = 64

# Their means over the adult abdominal films that have a spacing.
_MIDLINE = {"t12": -196, "l2": -131, "l4": -58, "s1": 0, "pubis": 155}
_PAIRED = {"crest": (93, -33), "wing": (162, 20), "si": (51, 60), "brim": (73, 85), "hip": (99, 129)}
LANDMARKS = {
    **{name: complex(0, down) for name, down in _MIDLINE.items()},
    **{f"{name}_r": complex(-across, down) for name, (across, down) in _PAIRED.items()},
    **{f"{name}_l": complex(across, down) for name, (across, down) in _PAIRED.items()},
}


def places_from_landmarks(landmarks: Mapping[str, Sequence[float]], shape: Shape) -> tuple[Image, float]:
    """A grid of places stretched over the film, and the atlas's millimetres to one of its pixels."""
    marked = {name: complex(*point) for name, point in landmarks.items()}
    zoom, shift = np.polyfit([LANDMARKS[name] for name in marked], list(marked.values()), 1)
    # A landmark outside the field goes where the others suggest, which steadies the spline there.
    points = np.array([marked.get(name, zoom * place + shift) for name, place in LANDMARKS.items()])
    rows, columns = (np.indices((GRID, GRID)) + 0.5).reshape(2, -1) / GRID
    cells = columns * shape[1] - 0.5 + 1j * (rows * shape[0] - 0.5)
    # The smoothing is for the labels' error of a few millimetres.
    spline = RBFInterpolator(_pairs(points / zoom), _pairs(list(LANDMARKS.values())), smoothing=1000)
    return as_image(spline(_pairs(cells / zoom)).reshape(GRID, GRID, 2)), float(1 / abs(zoom))


def _pairs(points: Sequence[complex] | np.ndarray) -> np.ndarray:
    return np.column_stack([np.real(points), np.imag(points)])
