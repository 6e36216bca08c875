"""The spine from T8, the lower ribs, the pelvis and the upper femora. Paired bones are given for the left."""

import numpy as np

from kubnode.phantom.ct.scanner import Loft, Solid, Spheres, Tissue, ellipsoid, plain, tube
from kubnode.phantom.kub.skeleton import VERTEBRAE

BONE = [(0, 620), (1.8, 300), (3.2, 175)]
FLAT_BONE = [(0, 780), (2.0, 330), (3.5, 170)]
SHAFT = [(0, 1250), (4.5, 400), (6, 20)]

# fmt: off
SACRUM = [(-2, 0, 22, 24, 17, 0), (25, 0, 42, 22, 16, 0), (50, 0, 66, 22, 12, 0), (80, 0, 84, 20, 7, 0),
          (104, 0, 86, 9, 5, 0), (122, 0, 76, 4, 3, 0)]
SACRAL_WING = [(0, 34, 36, 12, 8, 0), (14, 31, 41, 21, 16, -10), (38, 28, 57, 20, 13, -15),
               (62, 22, 73, 17, 7, -12), (80, 14, 83, 10, 5, 0)]
ILIAC_WING = [(-34, 98, 32, 12, 4, -48), (-24, 96, 27, 46, 7, -48), (0, 98, 14, 62, 6, -52),
              (28, 98, 2, 64, 6.5, -54), (55, 89, 7, 46, 10, -60), (78, 82, 10, 34, 18, -72),
              (96, 80, 8, 36, 24, -85), (116, 74, 8, 40, 14, -90), (130, 70, 24, 22, 10, -90)]
ILIAC_TUBEROSITY = [(-24, 62, 62, 10, 4, -50), (-5, 58, 62, 24, 9, -58), (24, 60, 56, 30, 11, -60),
                    (48, 62, 52, 24, 8, -52), (60, 64, 44, 8, 4, -50)]
ISCHIUM = [(74, 32, 112, 14), (68, 42, 135, 13), (62, 48, 158, 14), (46, 26, 168, 8), (22, -14, 160, 6),
           (9, -42, 148, 8)]
PUBIS = [(68, -22, 108, 11), (46, -34, 124, 8), (24, -47, 133, 9), (11, -52, 136, 9), (10, -45, 150, 8)]
FEMUR = [(88, 4, 111, 22), (104, 9, 124, 15), (124, 16, 136, 21), (121, 14, 160, 19), (118, 9, 176, 16)]
FEMORAL_SHAFT = [(170, 119, 11, 17, 17, 0), (200, 117, 5, 15, 15, 0), (260, 114, 0, 14, 14, 0)]
# fmt: on
# How far round the chest each rib reaches, in degrees from the back, from the twelfth up.
RIB_REACH = (52, 84, 104, 118, 128, 136, 142, 146)


def spine_y(z: float) -> float:
    """The middle of the vertebral bodies, which bow forwards in the loin."""
    return float(np.interp(z, (-290, -200, -146, -81, -40, 0), (48, 41, 31, 17, 13, 20)))


def skeleton() -> list[Tissue]:
    vertebrae = [(-280, 15.5, 10, 0), *VERTEBRAE.values()]
    column = [(z, 0, spine_y(z), width, 0.76 * width, 0) for z, width, _, _ in vertebrae]
    canal = [(z, 0, y + depth + 9, 10.5, 8, 0) for z, _, y, _, depth, _ in column]
    return [
        plain(85, Loft([*column, (0, 0, 21, 24, 18, 0)])),  # discs
        Tissue(BONE, [solid for vertebra in vertebrae for solid in _vertebra(*vertebra)]),
        Tissue(BONE, [Loft(SACRUM), Loft(SACRAL_WING), Loft(SACRAL_WING, -1)]),
        plain(22, Loft([*canal, (12, 0, 56, 12, 7, 0), (45, 0, 76, 8, 3, 0)])),
        *(part for sign in (-1, 1) for part in _one_side(sign)),
    ]


def _vertebra(z: float, width: float, height: float, reach: float) -> list[Solid]:
    y, depth = spine_y(z), 0.76 * width
    body = [(z + t * height, 0, y, k * width, k * depth, 0) for t, k in ((-1, 1), (0, 0.9), (1, 1.02))]
    back = y + depth
    arch = [
        (12, back - 5, z - 4, 5),
        (14, back + 8, z - 3, 5),
        (9, back + 18, z + 5, 5),
        (0, back + 23, z + 8, 5),
    ]
    process = [(14, back + 9, z - 3, 4), (reach or 28, back + (13 if reach else 22), z - 4, 3.2)]
    facet = [(15, back + 14, z - 14, 6), (13, back + 17, z + 16, 6)]
    return [
        Loft(body),
        ellipsoid((0, back + 35, z + 12), (3.8, 17, 11)),
        *(tube(course, sign) for course in (arch, process, facet) for sign in (-1, 1)),
    ]


def _one_side(sign: int) -> list[Tissue]:
    hip_bone: list[Solid] = [
        Loft(ILIAC_WING, sign),
        Loft(ILIAC_TUBEROSITY, sign),
        tube(ISCHIUM, sign),
        tube(PUBIS, sign),
    ]
    return [
        Tissue(FLAT_BONE, [tube(_rib(number), sign) for number in range(len(RIB_REACH))]),
        Tissue(FLAT_BONE, hip_bone),
        Tissue(
            [(0, 560), (2.5, 70)], [Spheres([(*FEMUR[0][:3], 27)], sign)]
        ),  # the socket, and its cartilage
        Tissue([(0, 600), (2, 280)], [tube(FEMUR, sign)]),
        Tissue(SHAFT, [Loft(FEMORAL_SHAFT, sign)]),
    ]


def _rib(number: int) -> list[tuple[float, ...]]:
    top = -181 - 26.5 * number
    round_the_chest = [
        (139 * np.sin(turn), 2 + 91 * np.cos(turn), top + 58 * turn - 6, 4.6)
        for turn in np.radians(np.linspace(24, RIB_REACH[number], 6))
    ]
    return [(21, spine_y(top) + 14, top, 4.6), (36, spine_y(top) + 33, top + 6, 4.2), *round_the_chest]
