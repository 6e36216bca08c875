"""The kidneys, ureters and bladder, and the place in them of a planned stone."""

import numpy as np

from kubnode.findings import Level, Side, Site
from kubnode.phantom.canvas import Points
from kubnode.phantom.ct.shapes import Balls, Loft, Part, along, egg, plain, tube
from kubnode.phantom.stones import StonePlan

FAT = -102
URINE = 8
KIDNEY_Z = {-1: -108, 1: -122}  # the liver holds the right one lower
BLADDER = (0, -12, 104)
SACRUM_Z = (0, 58)  # the middle ureter is the part in front of it

# fmt: off
URETER = [(42, 12, -88), (39, -2, -62), (37, -10, -35), (38, -12, -5), (42, 2, 24), (47, 26, 56),
          (43, 28, 84), (29, 14, 106)]
# fmt: on


def urinary_tract(kidney_hu: float) -> list[Part]:
    parts = []
    for sign in (-1, 1):
        sinus = [_kidney_point(sign, inwards, down) for inwards, down in ((3, -28), (7, 0), (3, 28))]
        hilum = [(*_kidney_point(sign, inwards, 3), 10) for inwards in (8, 32)]
        calyces = [
            tube([(*_kidney_point(sign, 14, 5), 3.5), (*_kidney_point(sign, -3, down), 3)])
            for down in (-30, -12, 10, 30)
        ]
        parts += [
            plain(FAT, _kidney(sign, margin_mm=7)),
            plain(kidney_hu, _kidney(sign)),
            plain(-65, tube(np.column_stack([sinus, (6, 11, 6)])), tube(hilum)),
            plain(FAT, Balls(along(_ureter(sign)) + np.array([0, 0, 0, 3]))),
            plain(22, tube(_ureter(sign)), *calyces),
        ]
    return [*parts, Part([(0, 36), (3, URINE)], [egg(BLADDER, (42, 36, 28))])]


def place(plan: StonePlan) -> Points:
    """In the standard body."""
    sign = 1 if plan.side == Side.LEFT else -1
    if plan.site == Site.KIDNEY:
        return _kidney_point(sign, 0, 64 * (plan.along - 0.5))
    if plan.site == Site.BLADDER:  # a stone sinks to the back wall
        return np.add(BLADDER, (24 * (plan.along - 0.5), 29 - plan.long_axis_mm / 2, 2))
    course = along(_ureter(sign)[1:])
    return np.array(course[round(plan.along * (len(course) - 1)), :3])


def level(plan: StonePlan) -> Level | None:
    if plan.site != Site.URETER:
        return None
    return (Level.UPPER, Level.MIDDLE, Level.LOWER)[np.searchsorted(SACRUM_Z, place(plan)[2])]


def _kidney_point(sign: int, inwards_mm: float, down_mm: float) -> Points:
    """From the kidney's centre. Its hilum faces in and forwards; its lower pole lies out and in front."""
    x, y = 69 + 0.2 * down_mm - 0.8 * inwards_mm, 39 - 0.22 * down_mm - 0.6 * inwards_mm
    return np.array([sign * x, y, KIDNEY_Z[sign] + down_mm])


def _kidney(sign: int, margin_mm: float = 0) -> Loft:
    stations = []
    for turn in np.linspace(0, np.pi, 9):
        x, y, z = _kidney_point(sign, 0, -(54 + margin_mm) * np.cos(turn))
        girth = abs(np.sin(turn)) ** 0.75
        stations.append((z, x, y, (28 + margin_mm) * girth, (24 + margin_mm) * girth, sign * 37))
    return Loft(stations)


def _ureter(sign: int) -> Points:
    below_the_kidney = np.column_stack([np.multiply(URETER, (sign, 1, 1)), np.full(len(URETER), 2.4)])
    return np.vstack([(*_kidney_point(sign, 16, 5), 5.5), below_the_kidney])
