"""From a volume to its findings: anatomy, candidates, scoring and measurement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from kubnode.ct import gate, position
from kubnode.ct.anatomy import CtAnatomy, Floats, find_anatomy
from kubnode.ct.candidates import DenseRegion, find_dense_regions, split, voxel_mm
from kubnode.ct.classifier import SliceClassifier
from kubnode.ct.features import extract_features
from kubnode.ct.measure import is_cut, mask_size, stone_size
from kubnode.ct.networks import Run, SliceNetwork
from kubnode.ct.preprocess import Map
from kubnode.ct.scoring import CandidateScore, score_candidate
from kubnode.findings import Analysis, CtStone, KeySlice, ModelIdentity, Outcome, Side, Site, Volume
from kubnode.geometry import VoxelMask
from kubnode.inference.bundle import Bundle, SliceClassifierSettings, SliceNetworkSettings
from kubnode.inference.runtime import Network

CLASSIFY_EVERY_MM = 2.5
MOST_KEY_SLICES, KEY_SLICES_APART_MM = 3, 15.0

SMALLEST_MM3 = 1.0
MOST_FOCI = 200
NEIGHBOUR_MM, NEIGHBOUR_LARGEST_MM3 = 25.0, 400.0
TUBE_MM, TUBE_SECTION_MM2 = 70.0, 45.0
SECOND_IN_A_URETER = 1.0  # taken from the logit: one ureter seldom holds two stones


@dataclass(frozen=True)
class CtModel:
    identity: ModelIdentity
    device: str
    anatomy: Run
    method: SliceNetwork | SliceClassifier

    @classmethod
    def of(cls, bundle: Bundle, identity: ModelIdentity, load: Callable[[str], Network]) -> CtModel:
        settings, anatomy = bundle.manifest.detector, load("anatomy")
        if isinstance(settings, SliceClassifierSettings):
            return cls(identity, anatomy.device, anatomy, SliceClassifier(settings, load("classifier")))
        assert isinstance(settings, SliceNetworkSettings)
        return cls(
            identity, anatomy.device, anatomy, SliceNetwork(anatomy, load("outline"), settings.spacing_mm)
        )

    @property
    def slices(self) -> SliceNetwork | None:
        """The stage that can be scored on single slices. A classifier has none."""
        return self.method if isinstance(self.method, SliceNetwork) else None

    def analyze(self, volume: Volume) -> Analysis:
        if isinstance(seen := self._admit(volume), gate.SkipReason):
            return Analysis(
                Outcome.SKIPPED,
                self.identity,
                reason=seen.reason,
                abdominal=seen.abdominal,
                partial=seen.partial,
            )
        if isinstance(self.method, SliceClassifier):
            return self._classify(seen, self.method)
        stones, hidden = find_stones(seen, self.method, self.identity.threshold)
        outcome = Outcome.STONES if stones else Outcome.NO_STONE_DETECTED
        gaps = gate.coverage_gaps(seen)
        return Analysis(
            outcome,
            self.identity,
            stones,
            not_assessed=(*(gap.name for gap in gaps), *hidden),
            partial=any(gap.beyond_an_end for gap in gaps),
        )

    def slices_to_classify(self, volume: Volume) -> list[int] | str:
        """Those that a classifier is served, and so should learn from; or else the reason to skip."""
        return seen.reason if isinstance(seen := self._admit(volume), gate.SkipReason) else _spaced(seen)

    def _admit(self, volume: Volume) -> CtAnatomy | gate.SkipReason:
        if refused := gate.impossible_size(volume):
            return refused
        seen = find_anatomy(volume, self.anatomy)
        return position.reason_to_skip(seen, self.anatomy) or gate.reason_to_skip(seen) or seen

    def _classify(self, seen: CtAnatomy, classifier: SliceClassifier) -> Analysis:
        slices, depths_mm = _spaced(seen), seen.volume.depths_mm
        scores = classifier.scores(seen.volume, slices)
        keys: list[KeySlice] = []
        for best in np.argsort(-scores, kind="stable"):
            apart = all(
                abs(depths_mm[slices[best]] - depths_mm[key.index]) >= KEY_SLICES_APART_MM for key in keys
            )
            if apart and scores[best] >= self.identity.threshold and len(keys) < MOST_KEY_SLICES:
                keys.append(KeySlice(slices[best], float(scores[best])))
        unseen = classifier.not_assessed
        gaps = [gap for gap in gate.coverage_gaps(seen) if not gap.name.endswith(unseen)]
        return Analysis(
            Outcome.STONES if keys else Outcome.NO_STONE_DETECTED,
            self.identity,
            not_assessed=(*(gap.name for gap in gaps), *unseen),
            partial=any(gap.beyond_an_end for gap in gaps),
            key_slices=tuple(keys),
            score=float(scores.max()),
        )


def _spaced(seen: CtAnatomy) -> list[int]:
    every = max(1, round(CLASSIFY_EVERY_MM * seen.per_slab / seen.slab_mm))
    return list(gate.tract_slices(seen)[::every])


def find_stones(
    seen: CtAnatomy, network: SliceNetwork, threshold: float
) -> tuple[tuple[CtStone, ...], tuple[str, ...]]:
    """The stones, and what could not be searched. The threshold changes no score or outline."""
    clumps = find_dense_regions(seen)
    searched = [clump for clump in clumps if clump.searched]
    tubes = [clump for clump in searched if _is_tube(clump, seen.volume)]
    hidden = sorted({name for tube in tubes if (name := _hidden_by(tube, seen))})
    voxel_mm3 = voxel_mm(seen.volume).prod()
    foci = [
        (mask, clump)
        for clump in searched
        if clump not in tubes and clump.mask.voxels.sum() * voxel_mm3 >= SMALLEST_MM3
        for mask in split(clump)
    ]
    foci.sort(key=lambda focus: -seen.sample(seen.maps[..., Map.STONE], focus[0].indices))
    if len(foci) > MOST_FOCI:
        hidden.append(f"dense foci beyond the likeliest {MOST_FOCI}")
    small = [clump for clump in clumps if clump.mask.voxels.sum() * voxel_mm3 < NEIGHBOUR_LARGEST_MM3]
    places = np.reshape([_place(clump.mask, seen.volume) for clump in small], (-1, 3))
    judged = []
    for mask, clump in foci[:MOST_FOCI]:
        near = np.linalg.norm(places - _place(clump.mask, seen.volume), axis=1) < NEIGHBOUR_MM
        judged.append(
            (mask, score_candidate(extract_features(mask, seen, network, int(near.sum()) - (clump in small))))
        )
    kept = [
        (mask, verdict) for mask, verdict in _one_to_a_ureter(judged) if expit(verdict.logit) >= threshold
    ]
    kept.sort(key=lambda pair: ((Side.RIGHT, Side.LEFT, None).index(pair[1].side), pair[0].corner))
    return tuple(_stone(number, *pair, seen.volume) for number, pair in enumerate(kept, start=1)), tuple(
        hidden
    )


def _is_tube(clump: DenseRegion, volume: Volume) -> bool:
    """A stent, a drain, or a calcified artery."""
    if (np.multiply(clump.mask.voxels.shape, voxel_mm(volume)) ** 2).sum() < TUBE_MM**2:
        return False
    size = mask_size(clump.mask, volume)
    return size.long_axis_mm > TUBE_MM and size.volume_mm3 / size.long_axis_mm < TUBE_SECTION_MM2


def _hidden_by(tube: DenseRegion, seen: CtAnatomy) -> str | None:
    voxels = tube.mask.indices
    if seen.sample(seen.maps[..., Map.STONE], voxels) < -2:
        return None
    return (
        f"what touches the tube on the {Side.LEFT if seen.sample(seen.across_mm, voxels) > 0 else Side.RIGHT}"
    )


def _one_to_a_ureter(
    judged: list[tuple[VoxelMask, CandidateScore]],
) -> list[tuple[VoxelMask, CandidateScore]]:
    taken, ranked = set(), []
    for mask, verdict in sorted(judged, key=lambda pair: -pair[1].logit):
        second = verdict.site is Site.URETER and verdict.side in taken
        ranked.append((mask, replace(verdict, logit=verdict.logit - second * SECOND_IN_A_URETER)))
        if verdict.site is Site.URETER:
            taken.add(verdict.side)
    return ranked


def _place(mask: VoxelMask, volume: Volume) -> Floats:
    return volume.places_mm(mask.indices.mean(axis=0))


def _stone(number: int, mask: VoxelMask, verdict: CandidateScore, volume: Volume) -> CtStone:
    size, hu = stone_size(mask, volume), volume.hu[mask.box][mask.voxels]
    return CtStone(
        number=number,
        side=verdict.side,
        site=verdict.site,
        level=verdict.level,
        long_axis_mm=size.long_axis_mm,
        volume_mm3=size.volume_mm3,
        mean_hu=float(hu.mean()),
        max_hu=float(hu.max()),
        score=float(expit(verdict.logit)),
        mask=mask,
        cut_by_edge=is_cut(mask, volume),
    )
