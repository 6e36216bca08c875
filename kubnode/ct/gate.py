"""From the pixels alone: whether a series can be judged, and which parts of the tract it leaves out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.ct.anatomy import CELL_MM, Cells, CtAnatomy
from kubnode.ct.preprocess import Map
from kubnode.findings import NONE, WHOLE, Level, Volume, partly

# Millimetres below the top of the sacrum. The middle ureter is the part in front of the sacroiliac joint.
URETER_LEVELS_MM = {Level.UPPER: (-105.0, 0.0), Level.MIDDLE: (0.0, 58.0), Level.LOWER: (58.0, 115.0)}
BLADDER_LEVELS_MM = (75.0, 128.0)
KIDNEY_LENGTH_MM = 100.0
NARROWEST_FIELD_MM, WIDEST_FIELD_MM, LONGEST_SCAN_MM = 100.0, 1000.0, 2500.0
# Without contrast, kidneys lie near 35 HU and blood near 45. Above the first figure a series is enhanced;
# above the second, it is if its header says so too.
KIDNEY_HU, BLOOD_HU = (65.0, 52.0), (95.0, 70.0)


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
    """Asked before the survey, whose work grows with the millimetres that the header claims."""
    across_mm = np.multiply(volume.hu.shape[1:], volume.spacing_mm)
    if across_mm.max() > WIDEST_FIELD_MM or volume.depths_mm[-1] > LONGEST_SCAN_MM:
        size = f"{across_mm.max():.0f} mm wide and {volume.depths_mm[-1]:.0f} mm long"
        return SkipReason(f"By its header the series is {size}, which no scanner covers.")
    if across_mm.min() < NARROWEST_FIELD_MM:
        return SkipReason(
            f"The field is {across_mm.min():.0f} mm across, too narrow for an abdomen.", abdominal=False
        )
    return None


def reason_to_skip(seen: CtAnatomy) -> SkipReason | None:
    trunk = seen.trunk
    kidneys = seen.kidneys & _beside_a_spine(seen)[:, None, None]
    kidney_mm = kidneys.any(axis=(1, 2)).sum() * seen.slab_mm
    length_mm = len(trunk) * seen.slab_mm
    agreeing = trunk & (np.abs(seen.seen_levels_mm - seen.levels_mm) < 20)
    pelvis_mm = (agreeing & (seen.levels_mm > -60) & (seen.levels_mm < 135)).sum() * seen.slab_mm
    if pelvis_mm < min(70, 0.8 * length_mm):
        if _lungs(seen).sum() * seen.slab_mm > 150 and (kidneys[-1].any() or kidney_mm < 40):
            return SkipReason("The series shows the chest, not the abdomen.", abdominal=False, partial=True)
        if kidney_mm < min(20, 0.5 * length_mm):
            return SkipReason(
                "The series does not show the kidneys, ureters or bladder.", abdominal=False, partial=True
            )
    return _contrast(seen)


def _contrast(seen: CtAnatomy) -> SkipReason | None:
    claimed, least = seen.volume.contrast_claimed, 3 / seen.cell_ml
    cores = [ndimage.binary_erosion(kidney, np.ones((1, 3, 3))) for kidney in seen.each_kidney.values()]
    largest = max(core.sum() for core in cores)
    # Both must be enhanced, since a loop full of oral contrast can pass for a kidney.
    kidneys_hu = [
        hu for core in cores if core.sum() >= 0.3 * largest and (hu := _usual(seen.hu[core], least))
    ]
    if (hu := min(kidneys_hu, default=0)) > KIDNEY_HU[claimed]:
        return SkipReason(f"The kidneys are enhanced ({hu:.0f} HU): contrast can hide or mimic stones.")
    # Plaque is dense too, so beside kidneys that are plainly unenhanced it takes more.
    margin_hu = 50 * (max(kidneys_hu, default=np.inf) < 48)
    blood = seen.hu[(seen.chances[..., Map.ARTERY] > 0.7) & seen.trunk[:, None, None]]
    if (hu := _usual(blood, least)) > BLOOD_HU[claimed] + margin_hu:
        return SkipReason(f"The arteries are enhanced ({hu:.0f} HU): contrast can hide or mimic stones.")
    if _contrast_in_bladder(seen):
        return SkipReason("The bladder holds contrast, or something else too dense and wide to judge.")
    return None


def coverage_gaps(seen: CtAnatomy) -> list[Gap]:
    """One whole kidney may be absent, and the whole bladder may be missed, so neither shows a short series.

    Where either does lie beyond an end, so does part of the other kidney or of a ureter.
    """
    first, last = seen.levels_mm[0] - seen.slab_mm / 2, seen.levels_mm[-1] + seen.slab_mm / 2

    def share(span_mm: tuple[float, float]) -> float:
        return max(0.0, min(last, span_mm[1]) - max(first, span_mm[0])) / (span_mm[1] - span_mm[0])

    kidneys = {side: _share_in_view(seen, kidney) for side, kidney in seen.each_kidney.items()}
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
    if (found := min(share(BLADDER_LEVELS_MM), 0.9 if _share_cut(seen.bladder) > 0.3 else 1)) < WHOLE:
        gaps.append(Gap(partly("bladder", found), found >= NONE))
    if (seen.hu[seen.levels_mm > BLADDER_LEVELS_MM[0] - 20] > 2500).sum() * seen.cell_ml > 8:
        gaps.append(Gap("what metal in the pelvis obscures"))
    return gaps


def tract_slices(seen: CtAnatomy) -> range:
    """The volume's slices from the top of the kidneys to the base of the bladder."""
    slabs = np.flatnonzero(
        seen.kidneys.any(axis=(1, 2))
        | ((seen.levels_mm > URETER_LEVELS_MM[Level.UPPER][0]) & (seen.levels_mm < BLADDER_LEVELS_MM[1] + 20))
    )
    first, last = slabs[[0, -1]] if len(slabs) else (0, len(seen.hu))
    return range(first * seen.per_slab, min((last + 1) * seen.per_slab, len(seen.volume.hu)))


def _share_in_view(seen: CtAnatomy, kidney: Cells) -> float:
    """A kidney that was not found counts as not assessed, whether it is absent or was missed."""
    length_mm = kidney.any(axis=(1, 2)).sum() * seen.slab_mm
    cut = _share_cut(kidney) > 0.2 or kidney[:, [0, -1]].any() or kidney[:, :, [0, -1]].any()
    return float(min(0.9, length_mm / KIDNEY_LENGTH_MM) if cut or length_mm < 40 else 1)


def _share_cut(organ: Cells) -> float:
    """Its section at an end of the series, over its widest."""
    areas = organ.sum(axis=(1, 2))
    return float(areas[[0, -1]].max() / max(areas.max(), 1))


def _beside_a_spine(seen: CtAnatomy) -> Cells:
    spine = (seen.chances[..., Map.MIDLINE] > 0.3) & (seen.hu > 60)
    return np.asarray(ndimage.maximum_filter1d(spine.any(axis=(1, 2)), round(30 / seen.slab_mm) | 1))


def _lungs(seen: CtAnatomy) -> Cells:
    """Which slabs are much lung. Gas in the bowel is darker than lung."""
    flesh = seen.hu > -250
    within = ndimage.binary_fill_holes(flesh, ndimage.generate_binary_structure(2, 1)[None])
    lung = ndimage.binary_erosion(within & ~flesh, np.ones((1, 3, 3))) & (seen.hu > -950)
    return np.asarray(lung.sum(axis=(1, 2)) > 0.06 * within.sum(axis=(1, 2)))


def _usual(hu: NDArray[np.float32], least: float) -> float:
    """The median of what is neither fat nor stone, or 0 if there is too little of it."""
    tissue = hu[(hu > 10) & (hu < 600)]
    return float(np.median(tissue)) if len(tissue) >= least else 0.0


def _contrast_in_bladder(seen: CtAnatomy) -> bool:
    """It spreads from wall to wall, as few stones do."""
    dense = ndimage.binary_opening(seen.hu > 100, np.ones((1, 2, 2)))
    if seen.kidneys.any():
        dense &= seen.bladder
    else:  # With no kidney to go by, any pool will do: the network may not know so dense a bladder.
        low = (seen.levels_mm > BLADDER_LEVELS_MM[0] - 30)[:, None, None]
        dense &= ~ndimage.binary_propagation(dense & ~(low & (np.abs(seen.across_mm) < 65)), mask=dense)
    pools, _ = ndimage.label(dense)
    return any(
        (box[2].stop - box[2].start) * CELL_MM > 50 and (pools[box] == number).sum() * seen.cell_ml > 12
        for number, box in enumerate(ndimage.find_objects(pools), start=1)
    )
