"""A trunk from the lung bases to the thighs, in the order in which it is painted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kubnode.phantom.canvas import Points
from kubnode.phantom.ct.scanner import Loft, Spheres, Tissue, along, ellipsoid, plain, tube
from kubnode.phantom.ct.skeleton import skeleton, spine_y
from kubnode.phantom.ct.tract import FAT, urinary_tract

MUSCLE = 48
GAS = -950


@dataclass(frozen=True)
class Phase:
    """HU of the tissues that take up contrast."""

    blood: float
    liver: float
    spleen: float
    kidney: float
    bowel: float


UNENHANCED = Phase(blood=42, liver=57, spleen=47, kidney=33, bowel=30)
PORTAL_VENOUS = Phase(blood=185, liver=115, spleen=130, kidney=190, bowel=85)

# Lofts are z, x, y, two half axes and a turn; tubes are x, y, z and a radius. Paired ones are of the left.
# fmt: off
SKIN = [(-300, 0, 2, 162, 114, 0), (-170, 0, 0, 162, 114, 0), (-60, 0, -2, 160, 112, 0),
        (20, 0, 2, 170, 113, 0), (100, 0, 12, 178, 108, 0), (150, 0, 16, 170, 92, 0),
        (200, 0, 20, 120, 60, 0)]
THIGH = [(70, 84, 20, 70, 70, 0), (130, 92, 20, 86, 94, 0), (200, 94, 16, 86, 90, 0),
         (260, 94, 14, 82, 84, 0)]
WALL = [(-300, 0, 2, 148, 100, 0), (-150, 0, 2, 147, 99, 0), (-60, 0, -3, 140, 92, 0),
        (-20, 0, -8, 136, 85, 0), (30, 0, -14, 122, 74, 0), (80, 0, -12, 100, 66, 0), (130, 0, 2, 72, 64, 0),
        (200, 0, 14, 40, 40, 0)]
CAVITY = [(-300, 0, -2, 134, 88, 0), (-150, 0, -3, 133, 85, 0), (-60, 0, -16, 122, 68, 0),
          (-20, 0, -22, 112, 60, 0), (30, 0, -14, 84, 62, 0), (70, 0, 4, 62, 74, 0), (110, 0, 14, 52, 72, 0),
          (135, 0, 26, 36, 58, 0), (200, 0, 50, 14, 34, 0)]
MUSCLES = [
    [(-300, 26, 88, 22, 13, 0), (-150, 29, 78, 26, 20, 0), (-60, 31, 66, 28, 26, 0), (0, 26, 76, 22, 19, 0),
     (60, 14, 90, 9, 5, 0)],  # erector spinae
    [(-165, 23, 40, 3, 4, 0), (-100, 31, 28, 10, 14, 0), (-40, 42, 16, 17, 20, 0), (10, 56, -4, 19, 19, 0),
     (60, 74, -26, 18, 17, 0), (110, 84, -36, 17, 13, 0), (165, 98, 0, 9, 9, 0)],  # psoas
    [(-130, 48, 66, 10, 3, 10), (-70, 62, 50, 22, 8, 10), (-28, 70, 44, 22, 9, 0)],  # quadratus lumborum
    [(-20, 88, 20, 30, 5, -48), (20, 86, 2, 46, 12, -52), (65, 80, -14, 24, 12, -65)],  # iliacus
    [(-22, 108, 34, 30, 5, -50), (20, 112, 24, 60, 22, -54), (70, 118, 14, 56, 30, -66),
     (125, 128, 6, 42, 22, -85)],  # gluteus medius
    [(5, 66, 86, 20, 5, -20), (60, 82, 78, 56, 18, -25), (120, 88, 76, 64, 25, -22),
     (175, 96, 76, 52, 20, -18), (205, 104, 70, 24, 8, -18)],  # gluteus maximus
    [(85, 60, 18, 5, 20, 0), (120, 54, 12, 10, 36, 0), (150, 68, 6, 42, 40, 0), (200, 60, 12, 40, 50, 0),
     (260, 62, 14, 40, 52, 0)],  # obturators and adductors
    [(80, 116, -36, 12, 12, 0), (140, 120, -20, 28, 30, 0), (260, 120, -8, 42, 48, 0)],  # quadriceps
]
LUNG = [(-300, 68, 6, 60, 76, 0), (-240, 70, 8, 60, 73, 0), (-205, 72, 32, 54, 45, -28),
        (-165, 66, 68, 26, 6, -24)]
LIVER = [(-256, -62, -4, 4, 4, 0), (-240, -62, -4, 44, 48, 0), (-205, -64, -2, 63, 72, 10),
         (-165, -76, -2, 53, 72, 8), (-125, -98, -12, 30, 56, 8), (-85, -112, -10, 12, 30, 5),
         (-66, -114, -6, 2, 4, 0)]
SPLEEN = [(-222, 88, 42, 3, 2, -45), (-200, 92, 42, 40, 21, -45), (-165, 104, 34, 38, 17, -55),
          (-128, 118, 16, 4, 3, -65)]
STOMACH = [(52, 8, -208, 25), (62, -24, -180, 25), (40, -52, -152, 19), (0, -56, -138, 14),
           (-28, -34, -138, 10)]
DUODENUM = [(-28, -34, -138, 9), (-42, -10, -118, 9), (-32, -20, -84, 9), (4, -28, -84, 8),
            (30, -24, -108, 9)]
PANCREAS = [(-20, -22, -112, 13), (0, -30, -136, 9), (36, -14, -148, 10), (76, 10, -160, 7)]
COLON = [(-80, -36, 18, 21), (-96, -22, -25, 20), (-92, -32, -70, 18), (-64, -56, -92, 17),
         (-20, -64, -70, 16), (36, -62, -84, 16), (82, -44, -130, 16), (104, -14, -150, 15),
         (112, -6, -100, 12), (106, -6, -50, 12), (90, -34, 4, 11), (50, -50, 44, 11), (8, -30, 54, 12),
         (14, 20, 50, 12), (0, 50, 76, 16), (0, 50, 112, 18), (0, 46, 140, 11)]
ARTERY = [(8, -13, -46, 6.5), (22, -6, -10, 6), (42, 14, 22, 5), (58, -14, 70, 4.5), (62, -50, 112, 4.5),
          (72, -44, 170, 4), (78, -20, 260, 4)]
# fmt: on


def body(rng: np.random.Generator, phase: Phase) -> list[Tissue]:
    def paired(stations: ArrayLike) -> list[Loft]:
        return [Loft(stations, sign) for sign in (-1, 1)]

    return [
        Tissue([(0, 15), (1.8, FAT)], [Loft(SKIN), *paired(THIGH)]),
        plain(MUSCLE, Loft(WALL)),
        plain(FAT, Loft(CAVITY), *(ellipsoid((70, 34, -115), (48, 42, 100), sign=sign) for sign in (-1, 1))),
        plain(10, *_small_vessels(rng, 70, (-85, -55, -170), (85, 5, 40))),  # mesenteric vessels
        *(Tissue([(0, -45), (1.2, MUSCLE)], paired(muscle)) for muscle in MUSCLES),
        plain(-840, *paired(LUNG)),
        plain(-200, *_small_vessels(rng, 24, (-95, -20, -300), (95, 50, -225))),
        plain(FAT, ellipsoid((58, -4, -185), (58, 64, 52))),  # under the left dome
        plain(phase.blood, ellipsoid((22, -36, -272), (62, 44, 46), 30)),  # heart
        plain(phase.liver, Loft(LIVER), ellipsoid((-8, -50, -192), (62, 28, 40), -8)),
        plain(12, ellipsoid((-58, -48, -134), (13, 19, 24), -25)),  # gallbladder
        plain(phase.spleen, Loft(SPLEEN)),
        plain(phase.spleen - 5, tube(PANCREAS)),
        *_gut(rng, phase),
        *_vessels(phase),
        plain(40, ellipsoid((0, 4, 141), (20, 17, 17))),  # prostate
        *urinary_tract(phase.kidney),
        *skeleton(),
    ]


def _gut(rng: np.random.Generator, phase: Phase) -> list[Tissue]:
    loops = []
    for start in (
        rng.uniform((-50, -52, -20), (45, -38, 45), (7, 3)).tolist()
        + rng.uniform((30, -48, -115), (82, -30, -20), (7, 3)).tolist()
    ):
        course = start + np.cumsum(rng.normal(0, (13, 5, 13), (5, 3)), axis=0)
        course = np.clip(course, (-62, -60, -125), (86, -28, 58))
        loops.append(along(np.column_stack([course, rng.uniform(7, 10, 5)])))
    small_bowel = np.vstack(loops)
    colon = along(COLON + rng.normal(0, (2.5, 2, 3, 1), (len(COLON), 4)), step=0.8)
    return [
        Tissue([(0, phase.bowel), (3, 16)], [Spheres(small_bowel), tube(DUODENUM), tube(STOMACH)]),
        plain(GAS, _bubbles(rng, small_bowel, 30, 0.55), ellipsoid((56, -38, -174), (20, 10, 22), -20)),
        Tissue([(0, phase.bowel), (2, -20)], [Spheres(colon)]),
        plain(-420, _bubbles(rng, colon, 1500, 0.16)),
        plain(GAS, _bubbles(rng, colon, 26, 0.7)),
    ]


def _vessels(phase: Phase) -> list[Tissue]:
    aorta = [(z, x, spine_y(z) - 27, r, r, 0) for z, x, r in ((-300, 20, 12), (-170, 9, 11), (-44, 6, 8.5))]
    cava = [(z, x, spine_y(z) - 26, 13, 9, -20) for z, x in ((-250, -24), (-120, -24), (-26, -15))]
    renal = [(6, -6, -122, 3.5), (30, 2, -122, 3.5), (54, 24, -122, 3)]
    branches = [tube(course, sign) for course in (ARTERY, renal) for sign in (-1, 1)]
    return [plain(phase.blood, Loft(aorta), Loft(cava), *branches)]


def _small_vessels(
    rng: np.random.Generator, count: int, low: tuple[int, ...], high: tuple[int, ...]
) -> list[Spheres]:
    """Short thin vessels, anywhere in a box."""
    courses = rng.uniform(low, high, (count, 1, 3)) + np.cumsum(
        rng.normal(0, (5, 4, 10), (count, 3, 3)), axis=1
    )
    return [Spheres(np.vstack([along(np.column_stack([c, np.full(3, 1.5)]), step=1) for c in courses]))]


def _bubbles(rng: np.random.Generator, gut: Points, count: int, size: float) -> Spheres:
    """Spheres inside the given ones, of about `size` times their radius."""
    hosts = gut[rng.integers(len(gut), size=count)]
    radii = size * hosts[:, 3] * rng.uniform(0.6, 1.2, count)
    offsets = rng.uniform(-0.6, 0.6, (count, 3)) * (hosts[:, 3] - radii - 1)[:, None]
    return Spheres(np.column_stack([hosts[:, :3] + offsets, radii]))
