"""The KUB phantom's bones: T9 to L5, the lower ribs, the pelvis and the upper femora.

Outlines are of the left half.
"""

import numpy as np

from kubnode.phantom.canvas import Canvas, Points, on_side, oval, spline, symmetric

# The y of the body's centre, its half width and half height, and the reach of its transverse processes.
VERTEBRAE = {
    "t9": (-255, 16, 10, 0),
    "t10": (-230, 17, 10.5, 0),
    "t11": (-204, 18, 11, 0),
    "t12": (-176, 19, 12, 0),
    "l1": (-146, 20, 12.5, 35),
    "l2": (-114, 21, 13, 40),
    "l3": (-81, 22.5, 13, 45),
    "l4": (-48, 23.5, 12.5, 41),
    "l5": (-18, 25, 11, 44),
}

# Each rib's half width, and its course from the spine, round the flank and forwards.
RIBS = (
    (4.2, [(17, -181), (34, -171), (54, -152), (72, -131), (84, -116)]),
    (5.0, [(16, -210), (40, -202), (72, -180), (102, -150), (122, -120), (128, -98)]),
    (5.5, [(15, -237), (44, -232), (82, -211), (115, -181), (134, -150), (137, -124), (130, -106)]),
    (5.5, [(14, -262), (48, -260), (90, -240), (123, -210), (139, -180), (138, -154), (126, -134)]),
    (5.5, [(14, -287), (50, -286), (94, -268), (126, -240), (140, -210), (137, -184), (122, -164)]),
)

PAIRED_LANDMARKS = {"crest": (86, -33), "wing": (140, 12), "si": (45, 51), "brim": (64, 73), "hip": (87, 111)}
MIDLINE_LANDMARKS = {"s1": (0, 0), "pubis": (0, 133)}

# fmt: off
BRIM = [(4, 133), (15, 131), (31, 124), (47, 111), (59, 93), (64, 73), (61, 61), (53, 54), (45, 51)]
HIP_BONE = [
    (40, -4), (52, -19), (68, -30), (86, -33), (108, -27), (128, -11), (140, 12), (139, 29), (132, 44),
    (120, 53), (111, 63), (107, 76), (109, 88), (110, 95), (103, 107), (94, 122), (85, 135), (81, 151),
    (71, 167), (55, 173), (39, 167), (23, 161), (9, 162), (3, 157), (2, 144), *BRIM,
    (38, 44), (33, 28), (33, 9),
]
OBTURATOR_FORAMEN = [(26, 144), (35, 137), (47, 131), (56, 133), (58, 145), (51, 156), (38, 154)]
SACRUM = [(10, 0), (24, -3), (40, -6), (50, 3), (53, 24), (47, 48), (37, 57), (30, 74), (20, 90), (8, 100)]
FEMUR = [
    (87, 89), (102, 95), (110, 108), (118, 117), (126, 117), (129, 110), (137, 114), (145, 130), (143, 149),
    (137, 172), (133, 210), (131, 300), (105, 300), (106, 215), (105, 184), (99, 173), (102, 162), (101, 148),
    (92, 136), (80, 132), (68, 123), (65, 109), (72, 95),
]
# fmt: on

# Cortex seen edge on, and joint spaces: course, strength, width.
RIDGES = (
    ([*BRIM, (36, 44)], 0.19, 1.8),
    ([(66, 62), (65, 85), (62, 105), (61, 125), (60, 140)], 0.13, 1.8),  # ilioischial line
    ([(61, 108), (60, 122), (63, 129), (66, 122), (65, 108)], 0.10, 1.3),  # teardrop
    ([(64, 102), (72, 90), (86, 85), (100, 87), (111, 94)], 0.22, 2.6),  # roof of the acetabulum
    ([(65, 112), (68, 98), (78, 90), (92, 88.5), (106, 95)], -0.07, 2.0),  # hip joint
    ([(108, 95), (95, 104), (82, 116), (70, 124)], 0.04, 1.4),  # front rim of the acetabulum
    ([(47, -2), (53, 14), (52, 30), (47, 42), (45, 53)], -0.09, 1.5),  # sacroiliac joint
    ([(50, -6), (57, 12), (56, 32), (50, 50)], 0.07, 3.0),
    ([(38, 14), (40, 30), (44, 46)], -0.05, 1.3),
    ([(58, -20), (70, -27), (87, -29), (107, -23), (126, -7), (136, 14), (134, 34)], 0.055, 5.0),  # crest
    ([(118, 50), (108, 63), (104, 80), (106, 92)], 0.07, 2.5),
    ([(3.5, 132), (3, 145), (4, 159)], 0.09, 1.6),  # symphysis
    ([(78, 138), (75, 154), (66, 165), (52, 168)], 0.06, 4.0),  # ischial tuberosity
    ([(86, 133), (98, 143), (104, 160), (108, 190), (109, 250), (108, 300)], 0.15, 4.0),  # calcar and shaft
    ([(138, 150), (132, 180), (129, 230), (128, 300)], 0.13, 4.0),
    ([(128, 116), (125, 134), (116, 152), (106, 166)], 0.06, 2.2),  # intertrochanteric crest
    ([(84, 92), (90, 115), (101, 143)], 0.05, 8.0),  # weight-bearing trabeculae
)

# Where the bone is thicker or thinner than the rest: an oval, and by how much.
SWELLINGS = (
    (oval(61, 26, 13, 38, -12), 0.11),
    (oval(35, 18, 8, 32), -0.08),
    (oval(91, 114, 16, 19, 30), -0.06),
    (oval(124, 145, 14, 26), 0.035),
    (oval(84, 72, 20, 24), 0.13),
    (oval(93, 14, 22, 28), -0.045),
    (oval(122, 22, 9, 32, 10), 0.05),
    (oval(71, 126, 10, 30), 0.06),
)


def draw_spine(canvas: Canvas, rng: np.random.Generator) -> None:
    column = symmetric([(14, -290), (17, -200), (19, -110), (22, -40), (23, 0), (12, 12)])
    canvas.solid(column, 0.075, 14, blur_mm=1.5)  # discs, ligaments and the canal's contents
    for y, half_width, half_height, reach in VERTEBRAE.values():
        centre = np.array([rng.normal(0, 0.5), y])
        _draw_body(canvas, rng, centre, half_width, half_height)
        _draw_arch(canvas, rng, centre, half_width / 21, reach)
    for sign in (-1, 1):
        for half_width, course in RIBS:
            rib = _band(spline(on_side(sign, course) + rng.normal(0, 0.8, (len(course), 2))), half_width)
            canvas.solid(rib, 0.03, 3, cortex=0.055, blur_mm=0.6)


def _draw_body(canvas: Canvas, rng: np.random.Generator, centre: Points, width: float, height: float) -> None:
    half = [(0.4, -0.94), (0.85, -1), (1, -0.92), (0.9, -0.5), (0.85, 0), (0.91, 0.5), (1.04, 0.92)]
    outline = symmetric([*half, (0.88, 1), (0.4, 0.92)]) * (width, height)
    canvas.solid(centre + outline + rng.normal(0, 0.3, outline.shape), 0.085, 9, cortex=0.07)
    # Away from the beam's centre, an end plate's front and back rims no longer line up.
    opening = min(abs(centre[1] + 70) / 45, 3) + 0.6
    for end in (-1, 1):
        for bow, strength in ((-opening, 0.075), (opening, 0.04)):
            rim = [(-width, 0), (-width / 2, end * bow * 0.8), (width / 2, end * bow * 0.8), (width, 0)]
            canvas.ridge(centre + np.add(rim, (0, end * (height - 1))), strength * rng.uniform(0.7, 1.3), 1.1)


def _draw_arch(canvas: Canvas, rng: np.random.Generator, centre: Points, size: float, reach: float) -> None:
    def placed(points: Points) -> Points:
        return np.asarray(centre + points * (size, 1) + rng.normal(0, 0.35, points.shape))

    laminae = [(3, 1), (8, -3), (10, -13), (15, -16), (17, -9), (13, 3), (13, 12), (14, 21), (9, 23), (5, 14)]
    canvas.solid(placed(symmetric(laminae)), 0.065, 4, cortex=0.03, blur_mm=0.7)
    spinous = symmetric([(0.8, 1), (1.8, 8), (3.2, 16), (2, 21)]) + np.array([rng.normal(0, 0.8), 0])
    canvas.solid(placed(spinous), 0.015, 2, cortex=0.12, blur_mm=0.5)
    for sign in (-1, 1):
        pedicle = on_side(sign, oval(13.5, -4.5, 3.8, 6.4, -8))
        canvas.solid(placed(pedicle), 0.0, 2, cortex=0.16, blur_mm=0.55)
        if reach:
            tip = reach / size
            process = [(16, -8), (26, -6), (tip - 3, -8), (tip, -4), (tip - 2, 1), (27, 2), (16, 3)]
            canvas.solid(placed(on_side(sign, process)), 0.028, 3, cortex=0.025, blur_mm=0.6)


def _band(course: Points, half_width_mm: float) -> Points:
    """The outline of a strip along the course, narrower at both ends."""
    course = course[::4]
    direction = np.gradient(course, axis=0)
    across = direction[:, ::-1] * (1, -1) / np.linalg.norm(direction, axis=1, keepdims=True)
    across *= half_width_mm * (0.6 + 0.4 * np.sin(np.linspace(0.2, np.pi, len(course))))[:, None]
    return np.vstack([course + across, (course - across)[::-1]])


def draw_pelvis(canvas: Canvas, rng: np.random.Generator) -> None:
    canvas.solid(symmetric(SACRUM), 0.07, 16, cortex=0.012, blur_mm=1.2)
    canvas.solid(oval(0, 14, 50, 22), 0.045, 14, blur_mm=3)
    canvas.solid(symmetric([(12, 1), (24, 1), (21, 16), (16, 40), (11, 75), (5, 96)]), 0.05, 9, blur_mm=1.5)
    canvas.ridge([(-25, 0), (-12, 3), (12, 3), (25, 0)], 0.09, 1.6)
    canvas.ridge([(0, 6), (1, 25), (0, 50)], 0.06, 3.0)
    for y, half_width in ((26, 15), (47, 13), (65, 11), (81, 9)):
        canvas.ridge([(-half_width, y), (0, y - 1), (half_width, y)], 0.035, 1.5)
    for y, half_width in ((105, 7), (113, 5), (119, 4)):
        canvas.solid(oval(0, y, half_width, 3.5), 0.025, 3, blur_mm=1)  # coccyx
    for sign in (-1, 1):
        _draw_foramina(canvas, rng, sign)
        foramen = on_side(sign, OBTURATOR_FORAMEN)
        canvas.solid(on_side(sign, HIP_BONE), 0.115, 9, cortex=0.085, holes=[foramen])
        canvas.solid(on_side(sign, FEMUR), 0.13, 14, cortex=0.07)
        canvas.solid(on_side(sign, oval(*PAIRED_LANDMARKS["hip"], 21, 21)), 0.03, 20)
        for outline, depth in SWELLINGS:
            canvas.solid(on_side(sign, outline), depth * rng.uniform(0.8, 1.2), 16, blur_mm=4)
        for course, strength, width_mm in RIDGES:
            canvas.ridge(on_side(sign, course), strength * rng.uniform(0.8, 1.2), width_mm)


def _draw_foramina(canvas: Canvas, rng: np.random.Generator, sign: int) -> None:
    for x, y, size in ((21, 24, 1.0), (19, 44, 0.9), (17, 61, 0.7), (14, 76, 0.55)):
        y += int(rng.integers(-1, 2))
        canvas.solid(on_side(sign, oval(x, y, 8 * size, 5 * size, 25)), -0.05 * size, 4, blur_mm=1.2)
        arch = np.array([(-9, -1), (-3, -6), (6, -4), (16, 3), (22, 9)]) * size + (x, y)
        canvas.ridge(on_side(sign, arch), 0.06 * size, 1.3)
