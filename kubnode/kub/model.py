"""From a film to its findings: anatomy, candidates, scoring and measurement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kubnode.filters import Image
from kubnode.findings import Analysis, Film, FilmStone, ModelIdentity, Outcome, Side, SideBasis, Site
from kubnode.inference.components import Candidate
from kubnode.kub import atlas
from kubnode.kub.anatomy import FilmAnatomy, ViewClass, find_anatomy
from kubnode.kub.candidates import Detector
from kubnode.kub.coverage import blank_places, not_assessed
from kubnode.kub.measure import axes
from kubnode.kub.preprocess import WorkingFilm

LEAST_SHARE_IN_ZONES = 0.3


@dataclass(frozen=True)
class KubModel:
    identity: ModelIdentity
    device: str
    anatomy_network: Callable[[Image], list[Image]]
    detector: Detector

    def analyze(self, film: Film) -> Analysis:
        seen = find_anatomy(film, self.anatomy_network)
        if reason := seen.reason_to_skip:
            abdominal = seen.anatomy.view is not ViewClass.OTHER
            return Analysis(
                Outcome.SKIPPED,
                self.identity,
                reason=reason,
                orientation=seen.orientation,
                abdominal=abdominal,
            )
        working = seen.working(self.detector.spacing_mm)
        places = seen.anatomy.places_on(working.shape)
        found = [
            one for one in self.detector.detect(working, seen.anatomy) if one.score >= self.identity.threshold
        ]
        stones = _numbered([stone for one in found if (stone := _stone(one, places, working, seen))])
        return Analysis(
            Outcome.STONES if stones else Outcome.NO_STONE_DETECTED,
            self.identity,
            stones,
            not_assessed=not_assessed(
                places,
                blank_places(working.image, places, working.spacing_mm),
                self.detector.lowest_mm,
                name_sides=seen.side_basis is not SideBasis.UNKNOWN,
            ),
            size_basis=film.size_basis if seen.measurable else None,
            size_objection=seen.size_objection,
            side_basis=seen.side_basis,
            orientation=seen.orientation,
        )


def _stone(candidate: Candidate, places: Image, working: WorkingFilm, seen: FilmAnatomy) -> FilmStone | None:
    """None for a candidate that does not project over the urinary tract."""
    mask = candidate.mask
    covered = places[mask.box][mask.pixels]
    if atlas.in_urinary_zones(covered).mean() < LEAST_SHARE_IN_ZONES:
        return None
    across, down = np.mean(covered, axis=0)
    place = float(across), float(down)
    site, level = atlas.site_of(place, axes(mask, (working.spacing_mm,) * 2)[0])
    has_side = seen.side_basis is not SideBasis.UNKNOWN and site is not Site.BLADDER
    source_mask = working.to_source(candidate.top, candidate.left, candidate.probability)
    long_axis, short_axis = axes(source_mask, seen.film.pixel_size) if seen.measurable else (None, None)
    return FilmStone(
        number=0,
        side=atlas.side_of(place) if has_side else None,
        site=site,
        level=level,
        long_axis_mm=long_axis,
        short_axis_mm=short_axis,
        score=candidate.score,
        source_mask=source_mask,
        cut_by_edge=0 in (mask.top, mask.left)
        or mask.bottom == working.shape[0]
        or mask.right == working.shape[1],
    )


def _numbered(stones: list[FilmStone]) -> tuple[FilmStone, ...]:
    """In the order of a report: right before left, each from the top down, as the detectors give them."""
    ordered = sorted(stones, key=lambda stone: (Side.RIGHT, Side.LEFT, None).index(stone.side))
    return tuple(replace(stone, number=number) for number, stone in enumerate(ordered, start=1))
