"""The candidates that the scorers learn from: a series' own, and those of stones embedded in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kubnode.ct.anatomy import CtAnatomy, find_anatomy
from kubnode.ct.candidates import find_candidates
from kubnode.ct.course import find_course
from kubnode.ct.features import Features, extract_features
from kubnode.ct.networks import SliceNetwork
from kubnode.findings import Volume
from kubnode.geometry import VoxelMask

from .embedding import Donor, EmbeddedFocus, Places, embed

DOUBTFUL = "doubtful"
OTHER = "other"  # in a public series, what was too faint to label: noise, or contrast in a vessel


@dataclass(frozen=True, eq=False)
class Focus:
    patient: str
    kind: str
    mask: VoxelMask
    features: Features | None  # None for something embedded that did not become a candidate
    embedded: EmbeddedFocus | None = None


def own_examples(
    patient: str,
    anatomy: CtAnatomy,
    labels: Sequence[tuple[VoxelMask, str]],
    network: SliceNetwork,
) -> list[Focus]:
    course = find_course(anatomy)
    return [
        Focus(
            patient,
            next((kind for mask, kind in labels if _overlap(mask, one.mask)), OTHER),
            one.mask,
            extract_features(one, anatomy, course, network),
        )
        for one in find_candidates(anatomy, course, network.settings.candidates)[0]
    ]


def embedded_examples(
    patient: str,
    volume: Volume,
    places: Places,
    donors: Sequence[Donor],
    network: SliceNetwork,
    copies: int,
    seed: tuple[int, ...],
) -> Iterator[Focus]:
    """Each copy goes through the networks and the search, as a new series would."""
    for number in range(copies):
        copy, embedded = embed(volume, places, donors, number, np.random.default_rng((number, *seed)))
        yield from found_again(patient, find_anatomy(copy, network.anatomy), embedded, network)


def found_again(
    patient: str, anatomy: CtAnatomy, embedded: Sequence[EmbeddedFocus], network: SliceNetwork
) -> Iterator[Focus]:
    course = find_course(anatomy)
    candidates, _ = find_candidates(anatomy, course, network.settings.candidates)
    for one in embedded:
        found = max(candidates, key=lambda candidate: _overlap(one.mask, candidate.mask), default=None)
        if found and _overlap(one.mask, found.mask):
            yield Focus(patient, one.kind, found.mask, extract_features(found, anatomy, course, network), one)
        else:
            yield Focus(patient, one.kind, one.mask, None, one)


def _overlap(first: VoxelMask, second: VoxelMask) -> int:
    if any(
        one.start >= other.stop or other.start >= one.stop
        for one, other in zip(first.box, second.box, strict=True)
    ):
        return 0
    both = np.concatenate([first.indices, second.indices])
    return len(both) - len(np.unique(both, axis=0))
