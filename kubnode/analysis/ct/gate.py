"""From the pixels alone: whether a series can be judged, and which parts of the tract it leaves out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.analysis.coverage import WHOLE, partly
from kubnode.analysis.ct.survey import CELL_MM, Cells, Survey
from kubnode.analysis.ct.view import Map
from kubnode.findings import Level, Side

# Millimetres below the top of the sacrum. The middle ureter is the part in front of the sacroiliac joint.
URETER_LEVELS_MM = {Level.UPPER: (-105.0, 0.0), Level.MIDDLE: (0.0, 58.0), Level.LOWER: (58.0, 115.0)}
BLADDER_LEVELS_MM = (75.0, 128.0)
KIDNEY_LEVELS_MM, KIDNEY_LENGTH_MM = (-170.0, -55.0), 100.0
TRUNK_WIDTH_MM = 185.0  # wider than any head or limb
# Without contrast, kidneys lie near 35 HU and blood near 45. Above the first figure a series is enhanced;
# above the second, it is if its header says so too.
KIDNEY_HU, BLOOD_HU = (65.0, 52.0), (95.0, 70.0)


@dataclass(frozen=True)
class Refusal:
    reason: str
    abdominal: bool = True


def refusal(seen: Survey) -> Refusal | None:
    trunk = _trunk(seen)
    kidneys = seen.kidneys & (trunk & _beside_a_spine(seen))[:, None, None]
    kidney_mm = kidneys.any(axis=(1, 2)).sum() * seen.slab_mm
    length_mm = len(trunk) * seen.slab_mm
    agreeing = trunk & (np.abs(seen.seen_levels_mm - seen.levels_mm) < 20)
    pelvis_mm = (agreeing & (seen.levels_mm > -60) & (seen.levels_mm < 135)).sum() * seen.slab_mm
    if pelvis_mm < min(70, 0.8 * length_mm):
        if _lungs(seen).sum() * seen.slab_mm > 150 and (kidneys[-1].any() or kidney_mm < 40):
            return Refusal("The series shows the chest, not the abdomen.", abdominal=False)
        if kidney_mm < min(20, 0.5 * length_mm):
            return Refusal("The series does not show the kidneys, ureters or bladder.", abdominal=False)
    claimed = seen.volume.contrast_claimed
    parenchyma = seen.hu[ndimage.binary_erosion(kidneys, np.ones((1, 3, 3)))]
    if (hu := _usual(parenchyma, 4 / seen.cell_ml)) > KIDNEY_HU[claimed]:
        return Refusal(f"The kidneys are enhanced ({hu:.0f} HU): contrast can hide or mimic stones.")
    blood = seen.hu[(seen.chances[..., Map.ARTERY] > 0.7) & trunk[:, None, None]]
    # Plaque is dense too, so kidneys that are plainly unenhanced ask for more.
    if (aorta_hu := _usual(blood, 3 / seen.cell_ml)) > BLOOD_HU[claimed] + (50 if 0 < hu < 48 else 0):
        return Refusal(f"The arteries are enhanced ({aorta_hu:.0f} HU): contrast can hide or mimic stones.")
    if _contrast_in_bladder(seen):
        return Refusal("The bladder holds contrast, or something else too dense and wide to judge.")
    return None


def not_assessed(seen: Survey) -> tuple[str, ...]:
    first, last = seen.levels_mm[0] - seen.slab_mm / 2, seen.levels_mm[-1] + seen.slab_mm / 2

    def share(span_mm: tuple[float, float]) -> float:
        return max(0.0, min(last, span_mm[1]) - max(first, span_mm[0])) / (span_mm[1] - span_mm[0])

    sides = {Side.RIGHT: seen.across_mm < 0, Side.LEFT: seen.across_mm >= 0}
    kidneys = {side: _share_in_view(seen, seen.kidneys & half) for side, half in sides.items()}
    names = [partly(f"{side} kidney", found) for side, found in kidneys.items() if found < WHOLE]
    if len(names) == 2 and names[0].startswith("part") == names[1].startswith("part"):
        names = [partly("kidneys", max(kidneys.values()))]
    shares = {f"{level} ureters": share(span) for level, span in URETER_LEVELS_MM.items()}
    shares["bladder"] = min(share(BLADDER_LEVELS_MM), 0.9 if _share_cut(seen.bladder) > 0.3 else 1)
    names += [partly(organ, found) for organ, found in shares.items() if found < WHOLE]
    if (seen.hu[seen.levels_mm > BLADDER_LEVELS_MM[0] - 20] > 2500).sum() * seen.cell_ml > 8:
        names.append("what metal in the pelvis obscures")
    return tuple(names)


def tract_slices(seen: Survey) -> range:
    """The volume's slices from the top of the kidneys to the base of the bladder."""
    slabs = np.flatnonzero(
        seen.kidneys.any(axis=(1, 2))
        | ((seen.levels_mm > URETER_LEVELS_MM[Level.UPPER][0]) & (seen.levels_mm < BLADDER_LEVELS_MM[1] + 20))
    )
    first, last = slabs[[0, -1]] if len(slabs) else (0, len(seen.hu))
    return range(first * seen.per_slab, min((last + 1) * seen.per_slab, len(seen.volume.hu)))


def _share_in_view(seen: Survey, kidney: Cells) -> float:
    """A kidney that was not found counts as not assessed, whether it is absent or was missed."""
    length_mm = kidney.any(axis=(1, 2)).sum() * seen.slab_mm
    cut = _share_cut(kidney) > 0.2 or kidney[:, [0, -1]].any() or kidney[:, :, [0, -1]].any()
    return float(min(0.9, length_mm / KIDNEY_LENGTH_MM) if cut or length_mm < 40 else 1)


def _share_cut(organ: Cells) -> float:
    """Its section at an end of the series, over its widest."""
    areas = organ.sum(axis=(1, 2))
    return float(areas[[0, -1]].max() / max(areas.max(), 1))


def _trunk(seen: Survey) -> Cells:
    """Which slabs are wide enough, or else fill a narrow field from side to side."""
    solid = (seen.hu > -250).sum(axis=1) * CELL_MM > 50
    return np.asarray((solid.sum(axis=1) * CELL_MM >= TRUNK_WIDTH_MM) | (solid.mean(axis=1) > 0.93))


def _beside_a_spine(seen: Survey) -> Cells:
    spine = (seen.chances[..., Map.MIDLINE] > 0.3) & (seen.hu > 60)
    return np.asarray(ndimage.maximum_filter1d(spine.any(axis=(1, 2)), round(30 / seen.slab_mm) | 1))


def _lungs(seen: Survey) -> Cells:
    """Which slabs are much lung. Gas in the bowel is darker than lung."""
    flesh = seen.hu > -250
    within = ndimage.binary_fill_holes(flesh, ndimage.generate_binary_structure(2, 1)[None])
    lung = ndimage.binary_erosion(within & ~flesh, np.ones((1, 3, 3))) & (seen.hu > -950)
    return np.asarray(lung.sum(axis=(1, 2)) > 0.06 * within.sum(axis=(1, 2)))


def _usual(hu: NDArray[np.float32], least: float) -> float:
    """The median of what is neither fat nor stone, or 0 if there is too little of it."""
    tissue = hu[(hu > 10) & (hu < 600)]
    return float(np.median(tissue)) if len(tissue) >= least else 0.0


def _contrast_in_bladder(seen: Survey) -> bool:
    """It spreads from wall to wall, as few stones do."""
    dense = seen.bladder & (seen.hu > 100)
    widths_mm = ndimage.binary_opening(dense, np.ones((1, 2, 2))).sum(axis=2) * CELL_MM
    return bool(widths_mm.max() > 50 and dense.sum() * seen.cell_ml > 10)
