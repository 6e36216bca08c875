"""What a new KUB bundle's manifest states, until its scorer is fitted."""

from kubnode.findings import ComparisonLimits
from kubnode.inference.bundle import DenseSettings
from kubnode.inference.kub_parameters import (
    KUB_NETWORK_ONLY,
    BladderShadow,
    KubCandidates,
    KubGate,
    KubScoring,
    KubView,
    KubViews,
    UreterContrast,
)

GATE = KubGate(
    min_median_grey=0.2,
    ureter_contrast=UreterContrast(min_contrast_to_noise=4.5, min_length_mm=80, min_width_mm=3.3),
)
COMPARISON = ComparisonLimits(second_look_threshold=0.02, repeatability_mm=2.5)
VIEWS = (
    (-8, 1.0, True),
    (8, 1.0, False),
    (-4, 0.89, False),
    (4, 1.12, True),
    (-12, 1.12, False),
    (12, 0.89, True),
)
DETECTOR = DenseSettings(
    spacing_mm=0.5,
    clahe_limit=2.0,
    candidates=KubCandidates(
        whole_from_mm=80,
        staghorn_max_solidity=0.92,
        second_look=KubViews(
            views=tuple(
                KubView(degrees=degrees, zoom=zoom, mirrored=mirrored) for degrees, zoom, mirrored in VIEWS
            ),
            min_score=0.12,
            margin_px=56,
            max_pixels=900_000,
        ),
    ),
    scoring=KubScoring(
        scorer=KUB_NETWORK_ONLY.scorer,
        min_share_in_zones=0.3,
        max_share_on_pubis=0.6,
        bladder_shadow=BladderShadow(min_diameter_mm=40, max_edge_to_noise=1.0),
    ),
)
