"""The vertebrae from T9 to L5, and the lower ribs."""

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
