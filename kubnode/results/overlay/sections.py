"""Flat views of a volume, each as a radiologist expects it: the patient's right on the left."""

import numpy as np
from numpy.typing import NDArray

from kubnode.findings import Film, Volume
from kubnode.geometry import Mask, Orientation, Shape, VoxelMask
from kubnode.imaging.ct.hu import AIR_HU
from kubnode.results.overlay.view import View, Window

SOFT_TISSUE_HU = (-160, 240)
BONE_HU = (-350, 1150)

_BONE_SHARE = 0.4  # of the overview that is the densest voxel; the rest is the mean, which shows the organs
_OVERVIEW_HU = (-20, 560)
_FAT_HU = -120  # in the mean, gas counts as fat, and so hides nothing
_MEAN_STEP_MM = 4


def axial(volume: Volume, index: int, window_hu: Window, box: Shape) -> View:
    return _view(volume.hu[index], volume.spacing_mm, window_hu, box)


class Coronal:
    """The whole volume seen from the front, to scale even where its slices are unevenly spaced."""

    def __init__(self, volume: Volume, box: Shape) -> None:
        depths, slabs = volume.depths_mm, volume.slabs_mm
        top, length_mm = -slabs[0] / 2, depths[-1] + (slabs[0] + slabs[-1]) / 2
        count = int(np.ceil(length_mm / min(volume.spacing_mm[1], float(np.median(slabs)))))
        self._depths, self._levels = depths, top + (np.arange(count) + 0.5) * length_mm / count
        step = max(round(_MEAN_STEP_MM / volume.spacing_mm[0]), 1)
        mean = np.array([np.maximum(hu[::step], _FAT_HU).mean(axis=0, dtype=np.float32) for hu in volume.hu])
        blend = _BONE_SHARE * volume.hu.max(axis=1) + (1 - _BONE_SHARE) * (mean - _FAT_HU) * 2
        upright = np.column_stack([np.interp(self._levels, depths, column) for column in blend.T])
        self.view = _view(upright, (length_mm / count, volume.spacing_mm[1]), _OVERVIEW_HU, box)

    def shadow(self, mask: VoxelMask) -> Mask:
        first, _, left = mask.corner
        flat = np.zeros((len(self._depths), mask.voxels.shape[2]), dtype=bool)
        flat[mask.box[0]] = mask.voxels.any(axis=1)
        shown = flat[np.searchsorted((self._depths[1:] + self._depths[:-1]) / 2, self._levels)]
        # A slice that is thinner than most may lie between two levels.
        shown[np.abs(self._levels - self._depths[first]).argmin()] |= flat[first]
        return Mask.of(shown, 0, left)


def _view(hu: NDArray[np.generic], spacing_mm: tuple[float, float], window_hu: Window, box: Shape) -> View:
    levels = np.clip(hu.astype(np.float32) - AIR_HU, 0, 65535).astype(np.uint16)
    return View(Film(levels, spacing_mm), Orientation(), box, (window_hu[0] - AIR_HU, window_hu[1] - AIR_HU))
