"""The coded concepts that describe a stone, the same in the Segmentation and in the report."""

from pydicom.sr.coding import Code

from kubnode.findings import Side, Site, Stone

CALCULUS = Code("56381008", "SCT", "Calculus")
ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically abnormal structure")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")

SITES = {
    Site.KIDNEY: Code("64033007", "SCT", "Kidney"),
    Site.URETER: Code("87953007", "SCT", "Ureter"),
    Site.BLADDER: Code("89837001", "SCT", "Bladder"),
}
_SIDES = {Side.LEFT: Code("7771000", "SCT", "Left"), Side.RIGHT: Code("24028007", "SCT", "Right")}


def laterality(stone: Stone) -> Code | None:
    """There is only one bladder."""
    return None if stone.side is None or stone.site is Site.BLADDER else _SIDES[stone.side]
