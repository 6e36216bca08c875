"""The fitted and tuned values in a KUB manifest. docs/bundles.md describes each key.

Never change a default. The defaults are the values of format 1 bundles, which state none of these keys, and
a bundle's digest leaves them out. A new model states its own values in its manifest.
"""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from kubnode.inference.scorer import ManifestModel, Scorer, Term

KUB_FEATURES = (
    *("network_logit", "views_logit", "views_spread"),
    *("organ_distance_mm", "level_mm", "midline_mm", "share_in_zones", "share_on_pubis"),
    *("diameter_mm", "length_mm", "elongation", "solidity"),
    *("contrast_to_noise", "edge_to_noise", "core_excess"),
)
KubScorer = Annotated[Scorer, AfterValidator(lambda scorer: scorer.using_only(KUB_FEATURES))]


class KubScale(ManifestModel):
    """When a pixel spacing is plausible. A build is the patient's size over the atlas's."""

    # Age in years, smallest build, largest build. Each range excludes half and twice the usual build.
    builds_by_age: tuple[tuple[float, float, float], ...] = Field(
        default=((2, 0.35, 0.8), (5, 0.4, 0.95), (10, 0.5, 1.2), (16, 0.67, 1.4)), min_length=1
    )
    # Without an age, a small child cannot be told from a large adult whose spacing is half the true one.
    min_build_without_age: float = 0.6
    # The atlas includes a magnification in this range. A corrected spacing does not.
    atlas_magnification: tuple[float, float] = (1.05, 1.15)

    @field_validator("builds_by_age")
    @classmethod
    def _by_age(cls, rows: tuple[tuple[float, float, float], ...]) -> tuple[tuple[float, float, float], ...]:
        return tuple(sorted(rows))


class UreterContrast(ManifestModel):
    min_contrast_to_noise: float = Field(gt=0)
    min_length_mm: float
    min_width_mm: float


class KubGate(ManifestModel):
    min_upright_confidence: float = 0.4
    min_rotation_confidence: float = 0.65
    max_distortion_mm: float = 17.0
    # Contrast is far more common in training than in real films, and a staghorn or teeth can resemble it.
    contrast_allowance: float = 1.5
    # A twisted spine can look lateral, but a true lateral view gives a distorted atlas map.
    scoliosis_allowance: float = 1.0
    # A film whose median grey, from 0 to 1, is lower is brightened to it, lest it be taken for a negative.
    min_median_grey: float = Field(default=0.0, ge=0, lt=1)
    min_tract_share: float = 0.02
    max_pixel_mm: float = 1.5
    max_field_mm: float = 1200.0
    scale: KubScale = KubScale()
    ureter_contrast: UreterContrast | None = None


class KubView(ManifestModel):
    degrees: float
    zoom: float = Field(ge=0.5, le=2)
    mirrored: bool


class KubViews(ManifestModel):
    views: tuple[KubView, ...] = Field(min_length=1)
    min_score: float  # a weaker candidate keeps the logit of the first pass
    margin_px: int = Field(ge=16)  # around the candidate, in its crop
    max_pixels: int  # of all crops of a film, which limits its time


class KubCandidates(ManifestModel):
    margin_mm: float = Field(default=20.0, ge=0)
    min_score: float = 0.02  # the network learns outlines only where a stone is at all likely
    whole_from_mm: float | None = None  # a piece this long is kept whole if a third of it has `min_score`
    staghorn_min_mm2: float = 300.0
    staghorn_gap_mm: float = Field(default=4.0, ge=0)
    staghorn_max_solidity: float = (
        1.0  # a more convex piece has no branches, so its neighbour is another stone
    )
    second_look: KubViews | None = None


class BladderShadow(ManifestModel):
    min_diameter_mm: float
    max_edge_to_noise: float


class KubScoring(ManifestModel):
    scorer: KubScorer
    min_share_in_zones: float
    max_share_on_pubis: float = 1.0
    bladder_shadow: BladderShadow | None = None


KUB_NETWORK_ONLY = KubScoring(scorer=Scorer(terms=(Term(feature="network_logit"),)), min_share_in_zones=0.3)
# The dense network sees too little of the film to know where it is. Most of its false positives are tiny, or
# are at the edge of the zones: rib cartilage, colon and phleboliths. Chosen on the validation set.
KUB_WITH_PRIOR = KubScoring(
    scorer=Scorer(
        terms=(
            Term(feature="network_logit"),
            Term(feature="organ_distance_mm", ramp=(0, 21), weight=-3),
            Term(feature="diameter_mm", ramp=(4, 0), weight=-5),
        )
    ),
    min_share_in_zones=0.3,
)
