"""The figures of simulated pairs: right changes, false changes, and the repeatability of size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kubnode.compare.changes import Change, ComparedStone, PlacedMark, compare, reason_not_to_compare
from kubnode.compare.places import AlignedStudy, Point
from kubnode.findings import CtStone, Film, SideBasis, SizeBasis, Volume
from kubnode.pipeline.compare import WithFaintMarks
from kubnode.pipeline.models import Models

from .pairs import PairedCase, TrueStone

NEAR_PIXELS = 4  # from a true stone's centre to the mark that found it
SMALL_MM = 10.0
LIMIT_PERCENTILE = 99  # a pair has several stones, and one false change in any of them counts
NO_CLAIM = (Change.UNCHANGED, Change.NOT_ASSESSED)


@dataclass(frozen=True, eq=False)
class AnalysedPair:
    patient: str
    earlier: AlignedStudy
    later: AlignedStudy
    stones: Sequence[TrueStone]


def analyse(cases: Iterable[PairedCase], models: Models) -> Iterator[AnalysedPair]:
    def study(image: Film | Volume) -> AlignedStudy:
        if isinstance(image, Film):
            return AlignedStudy(image, WithFaintMarks(models.kub).analyze(image))
        analysis = WithFaintMarks(models.ct).analyze(image)
        return AlignedStudy(
            image, replace(analysis, is_ct=True, side_basis=SideBasis.TAG, size_basis=SizeBasis.CALIBRATED)
        )

    for case in cases:
        earlier = study(case.earlier)
        for follow_up in case.follow_ups:
            yield AnalysedPair(case.patient, earlier, study(follow_up.image), follow_up.stones)


def score(pairs: Iterable[AnalysedPair]) -> dict[str, Any]:
    """A stone is found if either image's own result has it, and right only if all that is said of it is."""
    counts, named, patients = Counter[str](), Counter[str](), set()
    sizes: list[tuple[float, float]] = []
    for pair in pairs:
        if reason_not_to_compare(pair.earlier.analysis, pair.later.analysis):
            counts["pairs_refused"] += 1
            continue
        compared = compare(pair.earlier, pair.later).stones
        counts.update(pairs_compared=1, stones=len(pair.stones))
        patients.add(pair.patient)
        for truth in pair.stones:
            earlier = [one for one in compared if _finds(one.earlier, truth.earlier)]
            later = [one for one in compared if _finds(one.later, truth.later)]
            if not (said := {one.change for one in earlier + later}):
                continue
            right = said == {truth.change}
            counts.update(found=1, found_right=right)
            if (earlier or truth.earlier is None) and (later or truth.later is None):
                counts.update(found_on_each_image=1, found_on_each_image_right=right)
            named[f"{truth.change} as {' and '.join(sorted(said))}"] += 1
            if truth.change is Change.UNCHANGED:
                sizes += [_sizes(one) for one in earlier if one in later and one.sizes_compared]
        if all(truth.change in NO_CLAIM for truth in pair.stones):
            claims = [one for one in compared if one.change not in NO_CLAIM]
            counts.update(
                no_change_pairs=1,
                no_change_pairs_with_a_claim=bool(claims),
                no_change_pairs_with_a_probable_claim=not all(one.possible for one in claims),
            )
    return {
        "patients": len(patients),
        **counts,
        "changes": dict(sorted(named.items())),
        **_repeatability(sizes),
    }


def _finds(mark: PlacedMark | None, centre: Point | None) -> bool:
    if mark is None or mark.faint or centre is None:
        return False
    if isinstance(stone := mark.stone, CtStone):
        pixels = stone.mask.indices
    else:
        pixels = np.argwhere(stone.source_mask.pixels) + np.array(
            [stone.source_mask.top, stone.source_mask.left]
        )
    return bool(np.linalg.norm(pixels - centre, axis=1).min() <= NEAR_PIXELS)


def _sizes(stone: ComparedStone) -> tuple[float, float]:
    earlier, later = (mark.stone.long_axis_mm or 0.0 for mark in (stone.earlier, stone.later) if mark)
    return earlier, later


def _repeatability(sizes: Sequence[tuple[float, float]]) -> dict[str, float]:
    """Of stones that did not change: in millimetres for the small ones, and as a share for the others."""
    both = np.array(sizes).reshape(-1, 2)
    means, differences = both.mean(axis=1), np.abs(both[:, 1] - both[:, 0])
    groups = {"mm": differences[means < SMALL_MM], "share": (differences / means)[means >= SMALL_MM]}
    return {"sizes_measured_twice": len(both)} | {
        f"repeatability_{name}": round(float(np.percentile(values, LIMIT_PERCENTILE)), 2)
        for name, values in groups.items()
        if len(values)
    }
