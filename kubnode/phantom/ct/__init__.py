"""A procedural CT of the abdomen and pelvis: supine, head first, axial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.dicom.write.ct_images import ct_datasets
from kubnode.findings import Side, Site, Volume
from kubnode.phantom import phantom_header
from kubnode.phantom.ct.body import PORTAL_VENOUS, UNENHANCED, body
from kubnode.phantom.ct.scanner import Physique, add_noise, scan
from kubnode.phantom.ct.tract import CtPhantomStone, add_stone, place
from kubnode.phantom.stones import StonePlan

FIELD_MM = 409.6
WHOLE_SPAN_MM = (-270.0, 180.0)  # from the lung bases to below the pubis
THREE_STONES = (
    StonePlan(Site.KIDNEY, Side.LEFT, 9, along=0.8, hu=1000),
    StonePlan(Site.URETER, Side.RIGHT, 7, along=0.15, hu=800),
    StonePlan(Site.BLADDER, None, 14, hu=700),
)


@dataclass(frozen=True, eq=False)
class CtPhantom:
    volume: Volume
    stones: tuple[CtPhantomStone, ...]

    @property
    def hu(self) -> NDArray[np.int16]:
        return self.volume.hu

    def datasets(self) -> list[Dataset]:
        """A CT image for each slice, from the head down, taken now. Each call is a new study."""
        header = phantom_header("CT") | {
            "PatientPosition": "HFS",
            "KVP": 120,
            "ConvolutionKernel": "STANDARD",
        }
        return list(ct_datasets(self.volume, header, uuid4().hex))


def make_ct_phantom(
    seed: int = 0,
    stones: Sequence[StonePlan] = THREE_STONES,
    slice_mm: float = 3.0,
    pixel_mm: float = 0.8,
    *,
    span_mm: tuple[float, float] = WHOLE_SPAN_MM,
    noise_hu: float = 12.0,
    contrast: bool = False,
) -> CtPhantom:
    """The seed alone sets the body. The field is fixed, so 0.8 mm pixels make slices of 512 x 512.

    `span_mm` runs towards the feet from the top of the sacrum: the kidneys lie from -176 to -54, and the
    bladder from 76 to 132. `contrast` gives the portal venous phase, of which the header says nothing.
    """
    figure_rng, body_rng, stone_rng, noise_rng = np.random.default_rng(seed).spawn(4)
    figure, size = Physique.random(figure_rng), round(FIELD_MM / pixel_mm)
    levels_mm = span_mm[0] + (np.arange(round((span_mm[1] - span_mm[0]) / slice_mm)) + 0.5) * slice_mm
    parts = body(body_rng, PORTAL_VENOUS if contrast else UNENHANCED)
    hu = scan(parts, figure, levels_mm, slice_mm, pixel_mm, size)
    edge_mm = -(size - 1) / 2 * pixel_mm
    voxel_mm = np.array([slice_mm, pixel_mm, pixel_mm])
    placed = []
    for plan in stones:
        standard_mm = place(plan)
        (x, y), z = figure.own(standard_mm[:2], standard_mm[2]), standard_mm[2]
        centre = (np.array([z, y, x]) - (levels_mm[0], edge_mm, edge_mm)) / voxel_mm
        placed.append(add_stone(hu, plan, centre, voxel_mm, stone_rng))
    add_noise(hu, noise_hu, pixel_mm, noise_rng)
    volume = Volume.regular(hu, slice_mm, pixel_mm)
    corners_mm = volume.corners_mm + np.array([edge_mm, edge_mm, -levels_mm[0]])
    return CtPhantom(replace(volume, corners_mm=corners_mm), tuple(placed))
