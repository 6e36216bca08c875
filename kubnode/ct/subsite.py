"""Where in its kidney a stone lies, and whether a ureteric stone is at a junction. Only what is plain."""

from __future__ import annotations

import numpy as np

from kubnode.ct.anatomy import CELL_MM, Cells, CtAnatomy, Floats
from kubnode.findings import Level, Side, Site, Subsite
from kubnode.geometry import VoxelMask

KIDNEY_LENGTHS_MM = (65.0, 150.0)  # any other outline is not one whole kidney
LONGEST_SHARE = 0.4  # of the kidney's length; a longer stone lies in several parts
HILUM_SHARES = (0.3, 0.8)  # of the kidney's length, from the top
HILUM_DEGREES = 35.0  # the hilum faces this far forward of the midline
PELVIS_FROM_MM, CALYCES_TO_MM = 14.0, 9.0  # from the long axis towards the hilum; between them, neither
TOUCHING_MM = 7.0  # from a stone to the centre of an organ's nearest cell


def find_subsite(
    mask: VoxelMask, anatomy: CtAnatomy, side: Side | None, site: Site, level: Level | None
) -> Subsite | None:
    if side is None:
        return None
    cell_mm = np.array([anatomy.slab_mm, CELL_MM, CELL_MM])
    stone = anatomy.cells_of(mask.indices) * cell_mm
    if level is Level.LOWER:
        return _at_bladder(stone, np.argwhere(anatomy.bladder) * cell_mm)
    if site is Site.KIDNEY or level is Level.UPPER:
        kidney = anatomy.each_kidney[side]
        return None if _is_cut(kidney) else _at_kidney(stone, np.argwhere(kidney) * cell_mm, side, site)
    return None


def _is_cut(kidney: Cells) -> bool:
    areas = kidney.sum(axis=(1, 2))
    return bool(areas[[0, -1]].max() >= 0.3 * areas.max())


def _at_bladder(stone: Floats, bladder: Floats) -> Subsite | None:
    """The ureters enter from behind, below the dome."""
    if _gap_mm(stone, bladder) > TOUCHING_MM:
        return None
    depth, behind, _ = stone.mean(axis=0)
    plain = behind > bladder[:, 1].mean() and depth > np.quantile(bladder[:, 0], 0.25)
    return Subsite.URETEROVESICAL_JUNCTION if plain else None


def _at_kidney(stone: Floats, kidney: Floats, side: Side, site: Site) -> Subsite | None:
    """The poles are the outer thirds of the kidney's own long axis, which leans."""
    centre = kidney.mean(axis=0)
    axis = np.linalg.eigh((kidney - centre).T @ (kidney - centre))[1][:, -1]
    axis *= np.sign(axis[0])
    top, length_mm = (kidney @ axis).min(), np.ptp(kidney @ axis)
    if axis[0] < 0.6 or not KIDNEY_LENGTHS_MM[0] <= length_mm <= KIDNEY_LENGTHS_MM[1]:
        return None
    shares = (stone @ axis - top) / length_mm
    forward = np.radians(HILUM_DEGREES)
    hilum = np.array([0, -np.sin(forward), np.cos(forward) * (1 if side is Side.RIGHT else -1)])
    hilum -= hilum @ axis * axis
    medial_mm = (stone.mean(axis=0) - centre) @ hilum / np.linalg.norm(hilum)
    if site is Site.URETER:
        at_hilum = HILUM_SHARES[0] <= shares.mean() <= HILUM_SHARES[1]
        plain = at_hilum and medial_mm >= PELVIS_FROM_MM and _gap_mm(stone, kidney) <= TOUCHING_MM
        return Subsite.URETEROPELVIC_JUNCTION if plain else None
    if np.ptp(shares) > LONGEST_SHARE:
        return None
    calyx = Subsite.INTERPOLAR_REGION if medial_mm <= CALYCES_TO_MM else None
    middle = Subsite.RENAL_PELVIS if medial_mm >= PELVIS_FROM_MM else calyx
    return (Subsite.UPPER_POLE, middle, Subsite.LOWER_POLE)[int(np.clip(3 * shares.mean(), 0, 2))]


def _gap_mm(stone: Floats, organ: Floats) -> float:
    if not len(organ):
        return np.inf
    nearest = organ[np.linalg.norm(organ - stone.mean(axis=0), axis=1).argmin()]
    return float(np.linalg.norm(stone - nearest, axis=1).min())
