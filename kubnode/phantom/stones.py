"""The stone that a caller asks for, in a KUB or a CT phantom."""

from dataclasses import dataclass

from kubnode.findings import Side, Site


@dataclass(frozen=True)
class StonePlan:
    site: Site
    side: Side | None  # None only in the bladder
    long_axis_mm: float  # on a film, at the detector
    along: float = 0.5  # 0 to 1: down the kidney or the ureter; across the bladder from the patient's right
    hu: float = 800  # on a CT

    def __post_init__(self) -> None:
        if (self.side is None) != (self.site == Site.BLADDER):
            raise ValueError("a kidney or ureter stone has a side, and a bladder stone has none")
        if not (0 <= self.along <= 1 and self.long_axis_mm > 0):
            raise ValueError("a stone needs `along` from 0 to 1, and a long axis above 0")
