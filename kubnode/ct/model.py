"""From a volume to its findings: anatomy, gate, candidates, scoring and measurement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kubnode.ct import position
from kubnode.ct.anatomy import CtAnatomy, find_anatomy
from kubnode.ct.candidates import find_candidates
from kubnode.ct.classifier import SliceClassifier
from kubnode.ct.gate import SkipReason, coverage_gaps, impossible_size, reason_to_skip, tract_slices
from kubnode.ct.measure import is_cut, stone_size
from kubnode.ct.networks import SliceNetwork
from kubnode.ct.scoring import ScoredCandidate, score_candidates
from kubnode.findings import Analysis, CtStone, KeySlice, ModelIdentity, Outcome, Side, Volume
from kubnode.inference.bundle import (
    CtSettings,
    Manifest,
    SliceNetworkSettings,
)
from kubnode.inference.ct_parameters import CtGate
from kubnode.inference.model import RunNetwork
from kubnode.inference.runtime import Network

CLASSIFY_EVERY_MM = 2.5
MOST_KEY_SLICES, KEY_SLICES_APART_MM = 3, 15.0


@dataclass(frozen=True)
class CtModel:
    identity: ModelIdentity
    device: str
    anatomy_network: RunNetwork
    gate: CtGate
    detector: SliceNetwork | SliceClassifier

    @classmethod
    def of(cls, manifest: Manifest, identity: ModelIdentity, load: Callable[[str], Network]) -> CtModel:
        settings, gate, anatomy = manifest.detector, manifest.gate, load("anatomy")
        assert isinstance(settings, CtSettings)
        assert isinstance(gate, CtGate)
        detector: SliceNetwork | SliceClassifier
        if isinstance(settings, SliceNetworkSettings):
            detector = SliceNetwork(anatomy, load("outline"), settings)
        else:
            detector = SliceClassifier(settings, load("classifier"))
        return cls(identity, anatomy.device, anatomy, gate, detector)

    def analyze(self, volume: Volume) -> Analysis:
        if isinstance(anatomy := self._anatomy_or_skip(volume), SkipReason):
            skip = anatomy
            return Analysis(
                Outcome.SKIPPED,
                self.identity,
                reason=skip.reason,
                abdominal=skip.abdominal,
                partial=skip.partial,
            )
        if isinstance(self.detector, SliceClassifier):
            return self._classify(anatomy, self.detector)

        candidates, unsearched = find_candidates(anatomy, self.detector.settings.candidates)
        scored = score_candidates(candidates, anatomy, self.detector)
        stones = _measure_stones([one for one in scored if one.score >= self.identity.threshold], volume)
        gaps = coverage_gaps(anatomy, self.gate)
        return Analysis(
            Outcome.STONES if stones else Outcome.NO_STONE_DETECTED,
            self.identity,
            stones,
            not_assessed=(*(gap.name for gap in gaps), *unsearched),
            partial=any(gap.beyond_an_end for gap in gaps),
        )

    @property
    def slices(self) -> SliceNetwork | None:
        """The stage that can be scored on single slices. A classifier has none."""
        return self.detector if isinstance(self.detector, SliceNetwork) else None

    def slices_to_classify(self, volume: Volume) -> list[int] | str:
        """The slices that a classifier is given, and so should be trained on; or the reason to skip."""
        anatomy = self._anatomy_or_skip(volume)
        return anatomy.reason if isinstance(anatomy, SkipReason) else _spaced(anatomy)

    def _anatomy_or_skip(self, volume: Volume) -> CtAnatomy | SkipReason:
        if skip := impossible_size(volume):
            return skip
        anatomy = find_anatomy(volume, self.anatomy_network)
        wrong_position = position.reason_to_skip(anatomy, self.anatomy_network, self.gate)
        return wrong_position or reason_to_skip(anatomy, self.gate) or anatomy

    def _classify(self, anatomy: CtAnatomy, classifier: SliceClassifier) -> Analysis:
        slices, depths_mm = _spaced(anatomy), anatomy.volume.depths_mm
        scores = classifier.scores(anatomy.volume, slices)
        keys: list[KeySlice] = []
        for best in np.argsort(-scores, kind="stable"):
            apart = all(
                abs(depths_mm[slices[best]] - depths_mm[key.index]) >= KEY_SLICES_APART_MM for key in keys
            )
            if apart and scores[best] >= self.identity.threshold and len(keys) < MOST_KEY_SLICES:
                keys.append(KeySlice(slices[best], float(scores[best])))
        excluded = classifier.not_assessed
        gaps = [gap for gap in coverage_gaps(anatomy, self.gate) if not gap.name.endswith(excluded)]
        return Analysis(
            Outcome.STONES if keys else Outcome.NO_STONE_DETECTED,
            self.identity,
            not_assessed=(*(gap.name for gap in gaps), *excluded),
            partial=any(gap.beyond_an_end for gap in gaps),
            key_slices=tuple(keys),
            score=float(scores.max()),
        )


def _spaced(anatomy: CtAnatomy) -> list[int]:
    every = max(1, round(CLASSIFY_EVERY_MM * anatomy.per_slab / anatomy.slab_mm))
    return list(tract_slices(anatomy)[::every])


def _measure_stones(candidates: list[ScoredCandidate], volume: Volume) -> tuple[CtStone, ...]:
    """Numbered as in a report: right before left, and each side from the top."""
    ordered = sorted(
        candidates, key=lambda one: ((Side.RIGHT, Side.LEFT, None).index(one.side), one.mask.corner)
    )
    return tuple(_stone(number, one, volume) for number, one in enumerate(ordered, start=1))


def _stone(number: int, candidate: ScoredCandidate, volume: Volume) -> CtStone:
    mask = candidate.mask
    size, hu = stone_size(mask, volume), volume.hu[mask.box][mask.voxels]
    return CtStone(
        number=number,
        side=candidate.side,
        site=candidate.site,
        level=candidate.level,
        long_axis_mm=size.long_axis_mm,
        volume_mm3=size.volume_mm3,
        mean_hu=float(hu.mean()),
        max_hu=float(hu.max()),
        score=candidate.score,
        mask=mask,
        cut_by_edge=is_cut(mask, volume),
    )
