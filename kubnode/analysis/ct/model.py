"""A CT series' way from voxels to findings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kubnode.analysis.bundle import Bundle, SliceClassifierSettings, SliceNetworkSettings
from kubnode.analysis.ct import gate, position
from kubnode.analysis.ct.classifier import SliceClassifier
from kubnode.analysis.ct.slices import Run, SliceNetwork
from kubnode.analysis.ct.stones import find_stones
from kubnode.analysis.ct.survey import Survey, survey
from kubnode.analysis.runtime import Network
from kubnode.findings import Analysis, KeySlice, ModelIdentity, Outcome, Volume

CLASSIFY_EVERY_MM = 2.5
MOST_KEY_SLICES, KEY_SLICES_APART_MM = 3, 15.0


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
        if isinstance(seen := self._admit(volume), gate.Refusal):
            return Analysis(Outcome.SKIPPED, self.identity, reason=seen.reason, abdominal=seen.abdominal)
        if isinstance(self.method, SliceClassifier):
            return self._classify(seen, self.method)
        stones, hidden = find_stones(seen, self.method, self.identity.threshold)
        outcome = Outcome.STONES if stones else Outcome.NO_STONE_DETECTED
        return Analysis(outcome, self.identity, stones, not_assessed=gate.not_assessed(seen) + hidden)

    def slices_to_classify(self, volume: Volume) -> list[int] | str:
        """Those that a classifier is served, and so should learn from; or else the reason to skip."""
        return seen.reason if isinstance(seen := self._admit(volume), gate.Refusal) else _spaced(seen)

    def _admit(self, volume: Volume) -> Survey | gate.Refusal:
        if refused := gate.impossible_size(volume):
            return refused
        seen = survey(volume, self.anatomy)
        return position.refusal(seen, self.anatomy) or gate.refusal(seen) or seen

    def _classify(self, seen: Survey, classifier: SliceClassifier) -> Analysis:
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
        uncovered = tuple(name for name in gate.not_assessed(seen) if not name.endswith(unseen))
        return Analysis(
            Outcome.STONES if keys else Outcome.NO_STONE_DETECTED,
            self.identity,
            not_assessed=uncovered + unseen,
            key_slices=tuple(keys),
            score=float(scores.max()),
        )


def _spaced(seen: Survey) -> list[int]:
    every = max(1, round(CLASSIFY_EVERY_MM * seen.per_slab / seen.slab_mm))
    return list(gate.tract_slices(seen)[::every])
