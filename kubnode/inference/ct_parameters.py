"""The fitted and tuned values in a CT manifest. Never change a default: see `kub_parameters`."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from kubnode.inference.scorer import ManifestModel, Scorer, Term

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
    *("course_mm", "behind_course_mm", "lateral_to_course_mm", "below_junction_mm"),
    *("calcifications", "fat", "urine_in_front", "vessel_mm", "water_above"),
)
CtScorer = Annotated[Scorer, AfterValidator(lambda scorer: scorer.using_only(CT_FEATURES))]


class CtPosition(ManifestModel):
    """When the anatomy contradicts the header's patient position."""

    rotation_margin: float = 0.2
    min_recognition: float = -2.0  # an upright abdomen or pelvis scores well above this
    max_level_slope: float = 2.5
    gradient_margin: float = 0.15  # the gradient is near 1 from head to foot, and lowest beside the kidneys


class CtSpacing(ManifestModel):
    """When the anatomy contradicts the header's pixel spacing."""

    scales: tuple[Annotated[float, Field(ge=0.25, le=4)], ...] = (0.5, 0.67, 2.0)  # tried on the spacing
    recognition_margin: float = 0.35
    min_recognition: float = -1.5
    min_levels_mm: float = 80.0
    min_level_slope: PositiveFloat = 0.5
    adult_level_slope: float = 1.3  # a pelvis whose levels change faster than this may be a child's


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
    sacrum_behind_bladder_mm: PositiveFloat | None = None  # a dense pool further back than this is bone
    metal_hu: float = 2500.0
    metal_ml: float = 8.0
    min_pelvis_mm: float = 70.0
    min_bladder_mm: float | None = None  # a shorter pelvis is analysed if this much of it shows the bladder
    min_kidney_mm: float = 20.0
    chest_lung_mm: float = 150.0
    chest_kidney_mm: float = 40.0
    position: CtPosition = CtPosition()
    spacing: CtSpacing | None = None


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
    calcification_hu: float = 200.0
    calcification_mm: PositiveFloat = 40.0
    corridor_mm: float = Field(default=0.0, ge=0, le=50)  # also search this far from each ureter's course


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
    # What else a possible stone outside the kidneys may be: the name whose logit is highest.
    alternatives: dict[str, CtScorer] = Field(default_factory=dict)
    renal_alternative: str | None = None
    second_in_ureter: float = -1.0  # one ureter seldom holds two stones
    renal_max_mm: float = 15.0
    renal_min_probability: float = 0.7
    ureter_min_share: float = 0.5
    bladder_max_mm: float = 3.0
    orifice_max_urine: float = 0.5
    orifice_course_mm: float = 0.0  # this near the ureter's course, any share of urine will do
    orifice_min_midline_mm: float = 15.0  # a loose stone rolls nearer to the midline than this
    orifice_max_mm3: float = 600.0
