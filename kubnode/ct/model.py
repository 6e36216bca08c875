"""From a volume to its findings: anatomy, gate, candidates, scoring and measurement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kubnode.ct import picture, position, spacing
from kubnode.ct.anatomy import CtAnatomy, find_anatomy
from kubnode.ct.classifier import SliceClassifier
from kubnode.ct.gate import SkipReason, coverage_gaps, impossible_size, reason_to_skip, tract_slices
from kubnode.ct.measure import measure_stone
from kubnode.ct.networks import SliceNetwork
from kubnode.ct.scoring import ScoredCandidate, find_and_score
from kubnode.findings import (
    Analysis,
    AtlasMap,
    Certainty,
    CtStone,
    KeySlice,
    ModelIdentity,
    Outcome,
    Volume,
    in_report_order,
)
from kubnode.inference.bundle import (
    CtSettings,
    Manifest,
    SliceNetworkSettings,
)
from kubnode.inference.components import Candidate
from kubnode.inference.ct_parameters import CtGate
from kubnode.inference.model import RunNetwork
from kubnode.inference.runtime import Network

CLASSIFY_EVERY_MM = 2.5
MAX_KEY_SLICES, KEY_SLICES_APART_MM = 3, 15.0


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
        if isinstance(anatomy := self.anatomy_or_skip(volume), SkipReason):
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

        scored, unsearched = find_and_score(anatomy, self.detector)
        marked = [one for one in scored if one.score >= self.identity.threshold]
        stones = in_report_order(
            self._stone(one, anatomy) for one in sorted(marked, key=lambda one: one.mask.corner)
        )
        gaps = coverage_gaps(anatomy, self.gate)
        return Analysis(
            Outcome.STONES if stones else Outcome.NO_STONE_DETECTED,
            self.identity,
            stones,
            not_assessed=(*(gap.name for gap in gaps), *unsearched),
            partial=any(gap.beyond_an_end for gap in gaps),
            atlas=_atlas(anatomy),
        )

    @property
    def slices(self) -> SliceNetwork | None:
        """The stage that can be scored on single slices. A classifier has none."""
        return self.detector if isinstance(self.detector, SliceNetwork) else None

    def candidates_on_slice(self, pixels: NDArray[np.uint8], spacing_mm: float | None) -> list[Candidate]:
        """Of a picture of one axial slice, whatever their scores."""
        assert self.slices
        return picture.detect(self.slices, pixels, spacing_mm)

    def slices_to_classify(self, volume: Volume) -> list[int] | str:
        """The slices that a classifier is given, and so should be trained on; or the reason to skip."""
        anatomy = self.anatomy_or_skip(volume)
        return anatomy.reason if isinstance(anatomy, SkipReason) else _spaced(anatomy)

    def anatomy_or_skip(self, volume: Volume) -> CtAnatomy | SkipReason:
        if skip := impossible_size(volume):
            return skip
        anatomy = find_anatomy(volume, self.anatomy_network)
        return (
            spacing.reason_to_skip(anatomy, self.anatomy_network, self.gate)
            or position.reason_to_skip(anatomy, self.anatomy_network, self.gate)
            or reason_to_skip(anatomy, self.gate)
            or anatomy
        )

    def _stone(self, one: ScoredCandidate, anatomy: CtAnatomy) -> CtStone:
        stone = measure_stone(one.mask, anatomy, one.side, one.site, one.level, one.score)
        if (certainty := self.identity.certainty(one.score)) is Certainty.PROBABLE:
            return stone
        return replace(stone, certainty=certainty, alternative=one.alternative)

    def _classify(self, anatomy: CtAnatomy, classifier: SliceClassifier) -> Analysis:
        slices, depths_mm = _spaced(anatomy), anatomy.volume.depths_mm
        scores = classifier.scores(anatomy.volume, slices)
        keys: list[KeySlice] = []
        for best in np.argsort(-scores, kind="stable"):
            apart = all(
                abs(depths_mm[slices[best]] - depths_mm[key.index]) >= KEY_SLICES_APART_MM for key in keys
            )
            if apart and scores[best] >= self.identity.threshold and len(keys) < MAX_KEY_SLICES:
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


def _atlas(anatomy: CtAnatomy) -> AtlasMap:
    places = np.dstack(np.broadcast_arrays(anatomy.across_mm[:, 0], anatomy.levels_mm[:, None]))
    return AtlasMap(places, (slice(0, len(places) * anatomy.per_slab), slice(0, anatomy.volume.hu.shape[2])))
