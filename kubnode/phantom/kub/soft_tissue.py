"""The body's outline, its fat planes and organs, and the gas in its bowel."""

import numpy as np

from kubnode.phantom.canvas import Canvas, Image, on_side, oval, spline, symmetric, texture

# fmt: off
SKIN = [
    (60, -420), (150, -400), (156, -220), (152, -140), (147, -75), (155, -15), (166, 50), (174, 130),
    (170, 230), (160, 400), (60, 420),
]
MUSCLE_WALL = [
    (60, -400), (138, -380), (144, -220), (141, -140), (133, -75), (136, -20), (140, 40), (140, 90),
    (152, 150), (150, 380), (60, 400),
]
LIVER = [
    (-134, -290), (-135, -170), (-127, -100), (-112, -104), (-70, -142), (-10, -180), (50, -230), (0, -300),
]
PSOAS = [(15, -165), (25, -140), (39, -90), (54, -35), (68, 20), (72, 60), (50, 30), (20, -20), (12, -90)]
KIDNEY = [
    (0, -54), (18, -47), (28, -22), (29, 10), (21, 42), (3, 54), (-16, 45), (-22, 22), (-15, 0), (-22, -24),
    (-17, -46),
]
COLON = [
    (-96, 18), (-106, -25), (-108, -70), (-94, -108), (-62, -84), (-20, -58), (30, -66), (78, -112),
    (106, -178), (120, -140), (117, -70), (108, -10), (84, 32),
]
# fmt: on
KIDNEY_CENTRES = {-1: (-68, -116), 1: (68, -128)}  # the liver pushes the right one down
KIDNEY_TILT_DEGREES = 14


def kidney_point(sign: int, across_mm: float, along_mm: float) -> tuple[float, float]:
    """A place in a kidney, from its centre: outwards, and towards its lower pole."""
    turned = complex(across_mm, along_mm) * np.exp(-1j * np.radians(KIDNEY_TILT_DEGREES))
    x, y = KIDNEY_CENTRES[sign]
    return x + sign * turned.real, y + turned.imag


def draw_soft_tissue(canvas: Canvas, rng: np.random.Generator) -> None:
    girth = (rng.uniform(1.0, 1.08), 1)
    canvas.solid(symmetric(SKIN) * girth, 0.25, 45, blur_mm=1.2)
    canvas.solid(symmetric(MUSCLE_WALL), 0.12, 22, blur_mm=1.2)
    canvas.solid(oval(0, -110, 116, 190), 0.085, 80, blur_mm=6)
    canvas.solid(LIVER, 0.12, 35, blur_mm=1.5)
    canvas.solid(oval(108, -205, 28, 58, -15), 0.07, 25, blur_mm=1.5)  # spleen
    canvas.solid(oval(0, 102, 46, 27), 0.055, 24, blur_mm=1.2)  # bladder
    canvas.solid(symmetric([(4, 168), (12, 200), (22, 300), (24, 400)]), -0.14, 16, blur_mm=4)  # thighs part
    for sign in (-1, 1):
        kidney = [kidney_point(sign, *point) for point in KIDNEY]
        canvas.solid(kidney, 0.055, 16, blur_mm=1.2)
        canvas.ridge([*kidney[1:], kidney[0]], -0.012, 4)  # the fat around it
        canvas.solid(on_side(sign, PSOAS), 0.05, 12, blur_mm=1)
        canvas.ridge(on_side(sign, [(132, -130), (124, -80), (124, -40), (126, -8)]), -0.05, 4)  # flank fat
        canvas.ridge(on_side(sign, [(136, -110), (130, -70), (132, -20)]), -0.02, 1.6)
        canvas.ridge(on_side(sign, [(160, 45), (110, 88), (60, 130), (20, 168)]), -0.025, 6)  # groin
        canvas.solid(on_side(sign, oval(135, 85, 24, 36)), -0.05, 20, blur_mm=6)
    for grain_mm, strength in ((36, 0.02), (14, 0.019), (6, 0.013), (2.5, 0.009)):
        canvas.image *= 1 + strength * texture(rng, canvas.image.shape, grain_mm, 1.3 * grain_mm)


def draw_gas(canvas: Canvas, rng: np.random.Generator) -> None:
    """Pockets along the colon, a stomach bubble, a few loops of small bowel, and the rectum."""
    colon = spline(COLON + rng.normal(0, 4, (len(COLON), 2)))
    filling = np.interp(np.arange(len(colon)), np.linspace(0, len(colon), 13), rng.uniform(-0.6, 1, 13))
    for index in range(1, len(colon) - 1, 2):
        if filling[index] > 0:
            dx, dy = colon[index + 1] - colon[index - 1]
            haustrum = (0.62 * np.hypot(dx, dy) + 2, 9 + 12 * filling[index], np.degrees(np.arctan2(dy, dx)))
            _draw_pocket(canvas, rng, *colon[index], *haustrum, depth=0.03 + 0.1 * filling[index])
    _draw_pocket(canvas, rng, rng.normal(62, 6), rng.normal(-200, 5), 30, 17, -25, depth=0.17)
    _draw_pocket(canvas, rng, rng.normal(0, 5), rng.normal(62, 5), 15, 11, rng.uniform(0, 180), depth=0.07)
    for x, y in rng.uniform((-75, -70), (95, 35), (9, 2)):
        _draw_pocket(
            canvas, rng, x, y, rng.uniform(6, 15), rng.uniform(5, 8), rng.uniform(0, 180), depth=0.05
        )


def stool(canvas: Canvas, rng: np.random.Generator) -> Image:
    """The speckle of gas in the colon and rectum. Draws on `canvas` to mark its extent."""
    canvas.ridge(COLON[:5] + rng.normal(0, 3, (5, 2)), 0.7, 14)
    canvas.solid(oval(-104, rng.normal(-25, 12), 19, 52), 0.8, 10, blur_mm=3)
    canvas.solid(oval(114, rng.normal(-70, 25), 11, 45), 0.5, 10, blur_mm=3)
    canvas.solid(oval(rng.normal(0, 6), 78, 24, 24), 0.4, 10, blur_mm=3)
    shape = canvas.image.shape
    bubbles = texture(rng, shape, 2.0, 2.0) + texture(rng, shape, 4.5, 4.5)
    return np.asarray(-0.034 * np.minimum(canvas.image, 1) * (np.maximum(bubbles, -0.8) + 0.2), np.float32)


def _draw_pocket(
    canvas: Canvas, rng: np.random.Generator, x: float, y: float, *size: float, depth: float
) -> None:
    outline = oval(x, y, *size)
    canvas.solid(outline + rng.normal(0, 0.11 * min(size[:2]), outline.shape), -depth, 11, blur_mm=0.8)
