"""From a film to its findings: anatomy, gate, candidates, scoring and measurement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from kubnode.findings import Analysis, AtlasMap, Film, ModelIdentity, Outcome, SideBasis
from kubnode.inference.bundle import DenseSettings, KubSettings, Manifest
from kubnode.inference.components import Candidate
from kubnode.inference.kub_parameters import KubGate, KubScoring
from kubnode.inference.model import RunNetwork
from kubnode.inference.runtime import Network
from kubnode.kub.anatomy import AnatomyMap, ViewClass, find_anatomy
from kubnode.kub.candidates import DenseDetector, Detector
from kubnode.kub.gate import FILLED_URETER, blank_places, not_assessed, reason_to_skip
from kubnode.kub.measure import measure_stones
from kubnode.kub.preprocess import WorkingFilm
from kubnode.kub.scoring import Features, extract_features, may_be_a_stone, score_of
from kubnode.kub.sliding_window import SlidingWindowDetector
from kubnode.kub.ureter_contrast import shows_contrast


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

    def candidates(self, working: WorkingFilm, anatomy: AnatomyMap) -> list[tuple[Candidate, Features]]:
        """What the scorer judges."""
        places = anatomy.places_on(working.shape)
        described = [
            (candidate, extract_features(candidate, working.image, places, working.spacing_mm))
            for candidate in self.detector.detect(working, anatomy)
        ]
        return [pair for pair in described if may_be_a_stone(pair[1], self.scoring)]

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
        scored = [
            replace(candidate, score=score_of(features, self.scoring.scorer))
            for candidate, features in self.candidates(working, anatomy)
        ]
        kept = [one for one in scored if one.score >= self.identity.threshold]
        if not kept and shows_contrast(working.image, places, working.spacing_mm, self.gate.ureter_contrast):
            return Analysis(Outcome.SKIPPED, self.identity, reason=FILLED_URETER, orientation=orientation)
        stones = measure_stones(kept, places, working, film_anatomy, self.identity)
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
