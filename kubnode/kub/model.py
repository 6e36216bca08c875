"""From a film to its findings: anatomy, gate, candidates, scoring and measurement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from kubnode.findings import Analysis, AtlasMap, Film, ModelIdentity, Outcome, SideBasis
from kubnode.inference.bundle import DenseSettings, KubSettings, Manifest
from kubnode.inference.kub_parameters import KubGate, KubScoring
from kubnode.inference.model import RunNetwork
from kubnode.inference.runtime import Network
from kubnode.kub.anatomy import ViewClass, find_anatomy
from kubnode.kub.candidates import DenseDetector, Detector
from kubnode.kub.gate import blank_places, not_assessed, reason_to_skip
from kubnode.kub.measure import measure_stones
from kubnode.kub.scoring import score_candidates, share_in_zones
from kubnode.kub.sliding_window import SlidingWindowDetector


@dataclass(frozen=True)
class KubModel:
    identity: ModelIdentity
    device: str
    anatomy_network: RunNetwork
    gate: KubGate
    detector: Detector
    scoring: KubScoring

    @classmethod
    def of(cls, manifest: Manifest, identity: ModelIdentity, load: Callable[[str], Network]) -> KubModel:
        settings, gate, anatomy = manifest.detector, manifest.gate, load("anatomy")
        assert isinstance(settings, KubSettings)
        assert isinstance(gate, KubGate)
        detector: Detector
        if isinstance(settings, DenseSettings):
            detector = DenseDetector(settings, load("stones"))
        else:
            detector = SlidingWindowDetector(settings, load("classifier"), load("segmenter"))
        return cls(identity, anatomy.device, anatomy, gate, detector, settings.scoring)

    def analyze(self, film: Film) -> Analysis:
        film_anatomy = find_anatomy(film, self.anatomy_network, self.gate)
        anatomy, orientation = film_anatomy.anatomy, film_anatomy.orientation
        if reason := reason_to_skip(film_anatomy, self.gate):
            abdominal = anatomy.view is not ViewClass.OTHER
            return Analysis(
                Outcome.SKIPPED, self.identity, reason=reason, orientation=orientation, abdominal=abdominal
            )

        working = film_anatomy.working(self.detector.spacing_mm)
        places = anatomy.places_on(working.shape)
        candidates = self.detector.detect(working, anatomy)
        scored = score_candidates(candidates, places, working.spacing_mm, self.scoring.scorer)
        kept = [
            one
            for one in scored
            if one.score >= self.identity.threshold
            and share_in_zones(one, places) >= self.scoring.min_share_in_zones
        ]
        stones = measure_stones(kept, places, working, film_anatomy)
        return Analysis(
            Outcome.STONES if stones else Outcome.NO_STONE_DETECTED,
            self.identity,
            stones,
            not_assessed=not_assessed(
                places,
                blank_places(working.image, places, working.spacing_mm),
                self.detector.lowest_mm,
                name_sides=film_anatomy.side_basis is not SideBasis.UNKNOWN,
            ),
            size_basis=film.size_basis if film_anatomy.measurable else None,
            size_objection=film_anatomy.size_objection,
            side_basis=film_anatomy.side_basis,
            orientation=orientation,
            atlas=AtlasMap(orientation.inverse.apply(anatomy.places), film_anatomy.field),
        )
