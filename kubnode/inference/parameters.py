"""The fitted and tuned values in a manifest. docs/bundles.md describes each key.

Never change a default. The defaults are the values of format 1 bundles, which state none of these keys, and
a bundle's digest leaves them out. A new model states its own values in its manifest.
"""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, field_validator

from kubnode.inference.scorer import ManifestModel, Scorer, Term

KUB_FEATURES = ("network_logit", "organ_distance_mm", "diameter_mm")
CT_FEATURES = (
    *("axial_logit", "renal_logit", "outline_logit", "ureter", "artery"),
    *("kidney_mm", "bladder_mm", "level_mm", "midline_mm", "outside_organs", "lower_ureter"),
    *(
        "max_hu",
        "volume_mm3",
        "neighbours",
        "rim",
        "urine",
        "dilated_above",
        "gas_mm",
        "bone_mm",
        "elongation",
    ),
)
KubScorer = Annotated[Scorer, AfterValidator(lambda scorer: scorer.using_only(KUB_FEATURES))]
CtScorer = Annotated[Scorer, AfterValidator(lambda scorer: scorer.using_only(CT_FEATURES))]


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


class KubGate(ManifestModel):
    min_upright_confidence: float = 0.4
    min_rotation_confidence: float = 0.65
    max_distortion_mm: float = 17.0
    # Contrast is far more common in training than in real films, and a staghorn or teeth can resemble it.
    contrast_allowance: float = 1.5
    # A twisted spine can look lateral, but a true lateral view gives a distorted atlas map.
    scoliosis_allowance: float = 1.0
    min_tract_share: float = 0.02
    max_pixel_mm: float = 1.5
    max_field_mm: float = 1200.0
    scale: KubScale = KubScale()


class KubCandidates(ManifestModel):
    margin_mm: float = Field(default=20.0, ge=0)
    min_score: float = 0.02  # the network learns outlines only where a stone is at all likely
    staghorn_min_mm2: float = 300.0
    staghorn_gap_mm: float = Field(default=4.0, ge=0)


class KubScoring(ManifestModel):
    scorer: KubScorer
    min_share_in_zones: float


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


class CtPosition(ManifestModel):
    """When the anatomy contradicts the header's patient position."""

    rotation_margin: float = 0.2
    min_recognition: float = -2.0  # an upright abdomen or pelvis scores well above this
    max_level_slope: float = 2.5
    gradient_margin: float = 0.15  # the gradient is near 1 from head to foot, and lowest beside the kidneys


class CtGate(ManifestModel):
    # Without contrast, kidneys are near 35 HU and blood near 45. Above the first value a series is enhanced.
    # The second value applies if the header says that contrast was given.
    kidney_hu: tuple[float, float] = (65.0, 52.0)
    blood_hu: tuple[float, float] = (95.0, 70.0)
    # Plaque is dense too, so the limit for blood is higher where the kidneys are clearly unenhanced.
    unenhanced_kidney_hu: float = 48.0
    plaque_allowance_hu: float = 50.0
    bladder_contrast_hu: float = 100.0
    bladder_contrast_width_mm: float = 50.0
    bladder_contrast_ml: float = 12.0
    metal_hu: float = 2500.0
    metal_ml: float = 8.0
    min_pelvis_mm: float = 70.0
    min_kidney_mm: float = 20.0
    chest_lung_mm: float = 150.0
    chest_kidney_mm: float = 40.0
    position: CtPosition = CtPosition()


class CtCandidates(ManifestModel):
    min_ureter_probability: float = 0.04
    min_stone_logit: float = -2.0
    min_hu: float = 120.0
    noise_margin: float = 5.5  # in standard deviations; high, since a search covers millions of voxels
    max_noise_hu: float = 20.0
    smoothings_mm: tuple[Annotated[float, Field(ge=0)], ...] = Field(
        default=(0.0, 0.5, 0.7, 1.0, 1.4), min_length=1
    )
    max_edge_hu: float = 600.0  # so that the outline of a dense core includes the stone around it
    min_mm3: float = 1.0
    max_ml: float = 250.0
    max_peaks: PositiveInt = 40
    max_count: PositiveInt = 200
    tube_min_length_mm: PositiveFloat = 70.0
    tube_max_section_mm2: float = 45.0
    neighbour_mm: PositiveFloat = 25.0
    neighbour_max_mm3: float = 400.0


class CtScoring(ManifestModel):
    """A candidate's logit is that of `any_site` plus that of its own site."""

    any_site: CtScorer = Scorer(
        terms=(
            # Noise, a streak or a dense papilla can resemble a faint stone, but not a dense one.
            Term(
                feature="outline_logit",
                clip=(-3.8918202981106265, 0),
                times=Term(feature="max_hu", ramp=(300, 180)),
            ),
            Term(feature="max_hu", ramp=(2500, 2501), weight=-8),  # a clip or a coil
            Term(feature="bone_mm", ramp=(4, 1.5), weight=-3, times=Term(feature="outside_organs")),
        )
    )
    kidney: CtScorer = Scorer(
        terms=(
            # A higher logit says only that the place is a kidney, and would outweigh every other term.
            Term(feature="renal_logit", clip=(None, 3.5)),
            Term(feature="kidney_mm", ramp=(0, 12), weight=-3),
        )
    )
    ureter: CtScorer = Scorer(
        bias=-3,
        terms=(
            Term(feature="axial_logit", clip=(-8, 3), weight=0.5),
            Term(feature="ureter", ramp=(0.05, 0.5), weight=4),
            Term(feature="dilated_above", ramp=(0.2, 0.7), weight=3),
            Term(feature="midline_mm", ramp=(12, 4), weight=-6),
            Term(feature="volume_mm3", ramp=(40, 10), weight=-1),  # small calcifications are often vascular
            Term(feature="gas_mm", ramp=(6, 2), weight=-4),  # bowel content
            Term(feature="artery", ramp=(0.15, 0.6), weight=-3),  # plaque
            Term(feature="elongation", ramp=(1.8, 3), weight=-2),  # plaque or a clip
            Term(feature="neighbours", clip=(None, 3), weight=-0.7),  # plaque and phleboliths come in groups
            # A phlebolith has no soft-tissue rim, and most are below the end of the ureter.
            Term(feature="lower_ureter", weight=-1.5),
            Term(feature="rim", ramp=(0.3, 0.8), weight=2.5, times=Term(feature="lower_ureter")),
            Term(feature="level_mm", ramp=(115, 140), weight=-4, times=Term(feature="lower_ureter")),
        ),
    )
    bladder: CtScorer = Scorer(
        bias=-3,
        terms=(
            Term(feature="axial_logit", clip=(-2, 2)),
            # Calcifications of the prostate and uterus are near the bladder too, but are not in urine.
            Term(
                feature="urine",
                ramp=(0.1, 0.35),
                weight=5,
                at_least=Term(feature="volume_mm3", ramp=(500, 2000), weight=3),
            ),
        ),
    )
    second_in_ureter: float = -1.0  # one ureter seldom holds two stones
    renal_max_mm: float = 15.0
    renal_min_probability: float = 0.7
    ureter_min_share: float = 0.5
    bladder_max_mm: float = 3.0
    orifice_max_urine: float = 0.5
    orifice_min_midline_mm: float = 15.0  # a loose stone rolls nearer to the midline than this
    orifice_max_mm3: float = 600.0
