"""From the pixels alone: whether a series can be analysed, and which parts of the tract it leaves out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.ct.anatomy import BLADDER_LEVELS_MM, CELL_MM, URETER_LEVELS_MM, Cells, CtAnatomy
from kubnode.ct.preprocess import Map
from kubnode.findings import NONE, WHOLE, Level, Volume, partly
from kubnode.inference.ct_parameters import CtGate

KIDNEY_LENGTH_MM = 100.0
NARROWEST_FIELD_MM, WIDEST_FIELD_MM, LONGEST_SCAN_MM = 100.0, 1000.0, 2500.0


@dataclass(frozen=True)
class SkipReason:
    reason: str
    abdominal: bool = True
    partial: bool = False  # the urinary tract may be in slices that have not arrived


@dataclass(frozen=True)
class Gap:
    """Something that was not assessed."""

    name: str
    beyond_an_end: bool = False  # of the series


def impossible_size(volume: Volume) -> SkipReason | None:
    """Checked before the anatomy is found, since that work grows with the size that the header claims."""
    across_mm = np.multiply(volume.hu.shape[1:], volume.spacing_mm)
    if across_mm.max() > WIDEST_FIELD_MM or volume.depths_mm[-1] > LONGEST_SCAN_MM:
        size = f"{across_mm.max():.0f} mm wide and {volume.depths_mm[-1]:.0f} mm long"
        return SkipReason(f"By its header the series is {size}, which no scanner covers.")
    if across_mm.min() < NARROWEST_FIELD_MM:
        return SkipReason(
            f"The field is {across_mm.min():.0f} mm across, too narrow for an abdomen.", abdominal=False
        )
    return None


def reason_to_skip(anatomy: CtAnatomy, limits: CtGate) -> SkipReason | None:
    trunk = anatomy.trunk
    kidneys = anatomy.kidneys & _beside_a_spine(anatomy)[:, None, None]
    kidney_mm = kidneys.any(axis=(1, 2)).sum() * anatomy.slab_mm
    length_mm = len(trunk) * anatomy.slab_mm
    agreeing = trunk & (np.abs(anatomy.raw_levels_mm - anatomy.levels_mm) < 20)
    pelvis_mm = (agreeing & (anatomy.levels_mm > -60) & (anatomy.levels_mm < 135)).sum() * anatomy.slab_mm
    bladder_mm = (agreeing & anatomy.bladder.any(axis=(1, 2))).sum() * anatomy.slab_mm
    shows_bladder = limits.min_bladder_mm is not None and bladder_mm >= limits.min_bladder_mm
    if pelvis_mm < min(limits.min_pelvis_mm, 0.8 * length_mm) and not shows_bladder:
        if _lungs(anatomy).sum() * anatomy.slab_mm > limits.chest_lung_mm and (
            kidneys[-1].any() or kidney_mm < limits.chest_kidney_mm
        ):
            return SkipReason("The series shows the chest, not the abdomen.", abdominal=False, partial=True)
        if kidney_mm < min(limits.min_kidney_mm, 0.5 * length_mm):
            return SkipReason(
                "The series does not show the kidneys, ureters or bladder.", abdominal=False, partial=True
            )
    return _contrast(anatomy, limits)


def _contrast(anatomy: CtAnatomy, limits: CtGate) -> SkipReason | None:
    claimed, least = anatomy.volume.contrast_claimed, 3 / anatomy.cell_ml
    cores = [ndimage.binary_erosion(kidney, np.ones((1, 3, 3))) for kidney in anatomy.each_kidney.values()]
    largest = max(core.sum() for core in cores)
    # Both must be enhanced, since a loop full of oral contrast can pass for a kidney.
    kidneys_hu = [
        hu
        for core in cores
        if core.sum() >= 0.3 * largest and (hu := _median_tissue_hu(anatomy.hu[core], least))
    ]
    if (hu := min(kidneys_hu, default=0)) > limits.kidney_hu[claimed]:
        return SkipReason(f"The kidneys are enhanced ({hu:.0f} HU): contrast can hide or mimic stones.")
    margin_hu = limits.plaque_allowance_hu * (max(kidneys_hu, default=np.inf) < limits.unenhanced_kidney_hu)
    blood = anatomy.hu[(anatomy.probabilities[..., Map.ARTERY] > 0.7) & anatomy.trunk[:, None, None]]
    if (hu := _median_tissue_hu(blood, least)) > limits.blood_hu[claimed] + margin_hu:
        return SkipReason(f"The arteries are enhanced ({hu:.0f} HU): contrast can hide or mimic stones.")
    if _contrast_in_bladder(anatomy, limits):
        return SkipReason("The bladder holds contrast, or something else too dense and wide to judge.")
    return None


def coverage_gaps(anatomy: CtAnatomy, limits: CtGate) -> list[Gap]:
    """One whole kidney may be absent, and the whole bladder may be missed, so neither shows a short series.

    Where either does lie beyond an end, so does part of the other kidney or of a ureter.
    """
    first, last = anatomy.levels_mm[0] - anatomy.slab_mm / 2, anatomy.levels_mm[-1] + anatomy.slab_mm / 2

    def share(span_mm: tuple[float, float]) -> float:
        return max(0.0, min(last, span_mm[1]) - max(first, span_mm[0])) / (span_mm[1] - span_mm[0])

    kidneys = {side: _share_in_view(anatomy, kidney) for side, kidney in anatomy.each_kidney.items()}
    gaps = [
        Gap(partly(f"{side} kidney", found), found >= NONE)
        for side, found in kidneys.items()
        if found < WHOLE
    ]
    if len(gaps) == 2 and gaps[0].beyond_an_end == gaps[1].beyond_an_end:
        gaps = [Gap(partly("kidneys", max(kidneys.values())), beyond_an_end=True)]
    for level, span in URETER_LEVELS_MM.items():
        if (found := share(span)) < WHOLE:
            gaps.append(Gap(partly(f"{level} ureters", found), beyond_an_end=True))
    if (found := min(share(BLADDER_LEVELS_MM), 0.9 if _share_cut(anatomy.bladder) > 0.3 else 1)) < WHOLE:
        gaps.append(Gap(partly("bladder", found), found >= NONE))
    if (
        anatomy.hu[anatomy.levels_mm > BLADDER_LEVELS_MM[0] - 20] > limits.metal_hu
    ).sum() * anatomy.cell_ml > limits.metal_ml:
        gaps.append(Gap("what metal in the pelvis obscures"))
    return gaps


def tract_slices(anatomy: CtAnatomy) -> range:
    """The volume's slices from the top of the kidneys to the base of the bladder."""
    slabs = np.flatnonzero(
        anatomy.kidneys.any(axis=(1, 2))
        | (
            (anatomy.levels_mm > URETER_LEVELS_MM[Level.UPPER][0])
            & (anatomy.levels_mm < BLADDER_LEVELS_MM[1] + 20)
        )
    )
    first, last = slabs[[0, -1]] if len(slabs) else (0, len(anatomy.hu))
    return range(first * anatomy.per_slab, min((last + 1) * anatomy.per_slab, len(anatomy.volume.hu)))


def _share_in_view(anatomy: CtAnatomy, kidney: Cells) -> float:
    """A kidney that was not found counts as not assessed, whether it is absent or was missed."""
    length_mm = kidney.any(axis=(1, 2)).sum() * anatomy.slab_mm
    cut = _share_cut(kidney) > 0.2 or kidney[:, [0, -1]].any() or kidney[:, :, [0, -1]].any()
    return float(min(0.9, length_mm / KIDNEY_LENGTH_MM) if cut or length_mm < 40 else 1)


def _share_cut(organ: Cells) -> float:
    """Its section at an end of the series, over its widest."""
    areas = organ.sum(axis=(1, 2))
    return float(areas[[0, -1]].max() / max(areas.max(), 1))


def _beside_a_spine(anatomy: CtAnatomy) -> Cells:
    spine = (anatomy.probabilities[..., Map.MIDLINE] > 0.3) & (anatomy.hu > 60)
    return np.asarray(ndimage.maximum_filter1d(spine.any(axis=(1, 2)), round(30 / anatomy.slab_mm) | 1))


def _lungs(anatomy: CtAnatomy) -> Cells:
    """The slabs that contain much lung. Gas in the bowel is darker than lung."""
    flesh = anatomy.hu > -250
    within = ndimage.binary_fill_holes(flesh, ndimage.generate_binary_structure(2, 1)[None])
    lung = ndimage.binary_erosion(within & ~flesh, np.ones((1, 3, 3))) & (anatomy.hu > -950)
    return np.asarray(lung.sum(axis=(1, 2)) > 0.06 * within.sum(axis=(1, 2)))


def _median_tissue_hu(hu: NDArray[np.float32], least: float) -> float:
    """The median of what is neither fat nor stone, or 0 if there is too little of it."""
    tissue = hu[(hu > 10) & (hu < 600)]
    return float(np.median(tissue)) if len(tissue) >= least else 0.0


def _contrast_in_bladder(anatomy: CtAnatomy, limits: CtGate) -> bool:
    """It spreads from wall to wall, as few stones do."""
    dense = ndimage.binary_opening(anatomy.hu > limits.bladder_contrast_hu, np.ones((1, 2, 2)))
    if anatomy.kidneys.any():
        dense &= anatomy.bladder
    else:  # Any dense pool low in the pelvis counts: the network may miss so dense a bladder.
        low = (anatomy.levels_mm > BLADDER_LEVELS_MM[0] - 30)[:, None, None]
        dense &= ~ndimage.binary_propagation(dense & ~(low & (np.abs(anatomy.across_mm) < 65)), mask=dense)
        if limits.sacrum_behind_bladder_mm is not None and anatomy.bladder.any():
            back = np.flatnonzero(anatomy.bladder.any(axis=(0, 2)))[-1]
            dense[:, back + round(limits.sacrum_behind_bladder_mm / CELL_MM) :] = False
    pools, _ = ndimage.label(dense)
    return any(
        (box[2].stop - box[2].start) * CELL_MM > limits.bladder_contrast_width_mm
        and (pools[box] == number).sum() * anatomy.cell_ml > limits.bladder_contrast_ml
        for number, box in enumerate(ndimage.find_objects(pools), start=1)
    )
