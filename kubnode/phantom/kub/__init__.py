"""A procedural KUB radiograph: supine, frontal, head up, the patient's right on the left."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ImageFont
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ComputedRadiographyImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import DSfloat

from kubnode.findings import Side, Site
from kubnode.geometry import Mask, Shape
from kubnode.phantom import phantom_header
from kubnode.phantom.canvas import BodyShape, Canvas, Image, blur, on_side, spline, texture
from kubnode.phantom.kub.skeleton import (
    MIDLINE_LANDMARKS,
    PAIRED_LANDMARKS,
    VERTEBRAE,
    draw_pelvis,
    draw_spine,
)
from kubnode.phantom.kub.soft_tissue import draw_gas, draw_soft_tissue, kidney_point, stool
from kubnode.phantom.stones import StonePlan

FIELD_MM = (424.0, 348.0)  # a 35 x 43 cm cassette
BITS = 12
THREE_STONES = (
    StonePlan(Site.KIDNEY, Side.LEFT, 11, along=0.8),
    StonePlan(Site.URETER, Side.RIGHT, 8, along=0.2),
    StonePlan(Site.BLADDER, None, 16, along=0.55),
)


_HEADER: dict[Any, Any] = {
    "SOPClassUID": ComputedRadiographyImageStorage,
    "Modality": "CR",
    "InstanceNumber": 1,
    "ViewPosition": "AP",
    "PatientOrientation": ["L", "F"],
}

URETER = [(44, -100), (39, -75), (37, -45), (37, -10), (40, 25), (47, 62), (45, 84), (30, 100)]


@dataclass(frozen=True)
class KubPhantomStone:
    mask: Mask
    side: Side | None
    site: Site
    long_axis_mm: float


@dataclass(frozen=True, eq=False)
class KubPhantom:
    pixels: NDArray[np.uint16]  # bone bright
    spacing_mm: float
    stones: tuple[KubPhantomStone, ...]
    landmarks: dict[str, tuple[float, float]]  # x and y in pixels; `_r` is the patient's right

    def dataset(self) -> Dataset:
        """A CR image, taken now. Each call is a new study."""
        dataset = Dataset()
        dataset.update(phantom_header("KUB") | _HEADER)
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            setattr(dataset, keyword, generate_uid(None))
        dataset.ImagerPixelSpacing = [DSfloat(self.spacing_mm, auto_format=True)] * 2
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        dataset.set_pixel_data(self.pixels, "MONOCHROME2", BITS, generate_instance_uid=False)
        return dataset


def make_phantom(
    seed: int = 0,
    stones: Sequence[StonePlan] = THREE_STONES,
    spacing_mm: float = 0.4,
    shape: Shape | None = None,
) -> KubPhantom:
    """The seed alone sets the body. `shape` is the detector's, centred on it; by default, the cassette's."""
    body_rng, stone_rng, noise_rng = np.random.default_rng(seed).spawn(3)
    rows, columns = shape or (round(FIELD_MM[0] / spacing_mm), round(FIELD_MM[1] / spacing_mm))
    build = BodyShape.random(body_rng)

    def to_pixels(point: tuple[float, float]) -> tuple[float, float]:
        x, y = build.on_film(point) / spacing_mm
        return float(x + (columns - 1) / 2), float(y + (rows - 1) / 2)

    body = _draw_body((rows * spacing_mm, columns * spacing_mm), build, body_rng)
    method = cv2.INTER_AREA if rows < len(body) else cv2.INTER_CUBIC
    image = np.asarray(cv2.resize(body, (columns, rows), interpolation=method), dtype=np.float32)
    placed = tuple(_add_stone(image, plan, to_pixels(_place(plan)), spacing_mm, stone_rng) for plan in stones)
    _add_lead_letters(image, "R", spacing_mm, top_mm=150)
    _add_lead_letters(image, "PHANTOM", spacing_mm, top_mm=6)
    landmarks = {name: to_pixels(point) for name, point in _standard_landmarks().items()}
    return KubPhantom(_expose(image, spacing_mm, noise_rng), spacing_mm, placed, landmarks)


def _draw_body(field_mm: tuple[float, float], build: BodyShape, rng: np.random.Generator) -> Image:
    soft, bone = Canvas(field_mm, build), Canvas(field_mm, build)
    spine_rng, soft_rng, gas_rng, stool_rng, grain_rng = rng.spawn(5)
    draw_spine(bone, spine_rng)
    draw_pelvis(bone, spine_rng)
    draw_gas(soft, gas_rng)
    draw_soft_tissue(soft, soft_rng)
    shape = bone.image.shape
    trabeculae = texture(grain_rng, shape, 0.7, 1.5) + texture(grain_rng, shape, 1.5, 0.8)
    bone.image *= 1 + 0.04 * texture(grain_rng, shape, 7, 9) + 0.03 * texture(grain_rng, shape, 2.5, 3)
    bone.image += 0.04 * np.minimum(bone.image, 0.2) * trabeculae
    body = soft.image + bone.image + stool(Canvas(field_mm, build), stool_rng)
    # A digital detector's processing evens out thick and thin parts, and lifts edges.
    return np.asarray(body + 0.45 * (body - blur(body, 22)) + 0.3 * (body - blur(body, 3)))


def _add_lead_letters(image: Image, text: str, spacing_mm: float, top_mm: float) -> None:
    glyphs = ImageFont.load_default(max(11 / spacing_mm, 1)).getmask(text, "L")
    letters = np.asarray(glyphs, dtype=np.float32).reshape(glyphs.size[::-1]) / 255
    patch = image[round(top_mm / spacing_mm) :, round(6 / spacing_mm) :][: len(letters), : letters.shape[1]]
    patch += letters[: patch.shape[0], : patch.shape[1]]


def _expose(thickness: Image, spacing_mm: float, rng: np.random.Generator) -> NDArray[np.uint16]:
    """Add quantum noise, and apply a film's S-shaped response. Overwrites `thickness`."""
    noise = rng.standard_normal(thickness.shape, dtype=np.float32)
    noise *= 0.005 * np.sqrt(0.4 / spacing_mm)
    thickness += noise
    thickness -= 0.47
    thickness *= 2.1
    grey = np.tanh(thickness, out=thickness)
    grey += 0.82
    grey *= (2**BITS - 1) / 1.82
    return np.clip(grey, 0, 2**BITS - 1, out=grey).astype(np.uint16)


def _standard_landmarks() -> dict[str, tuple[float, float]]:
    points: dict[str, tuple[float, float]] = {name: (0, VERTEBRAE[name][0]) for name in ("t12", "l2", "l4")}
    for name, (x, y) in PAIRED_LANDMARKS.items():
        points[f"{name}_r"], points[f"{name}_l"] = (-x, y), (x, y)
    return points | MIDLINE_LANDMARKS


def _place(plan: StonePlan) -> tuple[float, float]:
    """In the standard body."""
    sign = 1 if plan.side == Side.LEFT else -1
    if plan.site == Site.KIDNEY:
        return kidney_point(sign, 2, 76 * (plan.along - 0.5))
    if plan.site == Site.BLADDER:
        return 56 * (plan.along - 0.5), 108
    course = spline(on_side(sign, URETER))
    x, y = course[round(plan.along * (len(course) - 1))]
    return x, y


def _add_stone(
    image: Image, plan: StonePlan, centre: tuple[float, float], spacing_mm: float, rng: np.random.Generator
) -> KubPhantomStone:
    """Add a lobed ellipsoid to `image`, around the pixel at `centre` (x, y)."""
    reach = int(0.6 * plan.long_axis_mm / spacing_mm) + 2
    left, top = round(centre[0]) - reach, round(centre[1]) - reach
    patch = image[max(top, 0) : top + 2 * reach + 1, max(left, 0) : left + 2 * reach + 1]
    if min(top, left) < 0 or patch.shape != (2 * reach + 1, 2 * reach + 1):
        raise ValueError(f"the {plan.site} stone lies off the film: give a larger shape or spacing")
    steps_mm = np.arange(-reach, reach + 1) * spacing_mm
    places = steps_mm + 1j * steps_mm[:, None]
    angles, radii_mm = _stone_outline(plan, rng)
    outwards = np.abs(places) / np.interp(np.angle(places), angles, radii_mm, period=2 * np.pi)
    peak = 0.42 * np.tanh(plan.long_axis_mm / 14)  # scatter and beam hardening flatten the thick ones
    patch += peak * np.sqrt(np.maximum(1 - outwards**2, 0))
    return KubPhantomStone(Mask.of(outwards < 1, top, left), plan.side, plan.site, plan.long_axis_mm)


def _stone_outline(plan: StonePlan, rng: np.random.Generator) -> tuple[Image, Image]:
    """Angles, and the radius at each. A ureteric stone lies along the ureter."""
    angles = np.linspace(-np.pi, np.pi, 90, endpoint=False)
    turn = rng.normal(np.pi / 2, 0.15) if plan.site == Site.URETER else rng.uniform(0, np.pi)
    radii = 1 / np.hypot(np.cos(angles - turn), np.sin(angles - turn) / rng.uniform(0.65, 0.8))
    for lobes in (3, 4, 5):
        radii *= 1 + rng.uniform(0.02, 0.05) * np.cos(lobes * angles + rng.uniform(0, 2 * np.pi))
    rim = radii * np.exp(1j * angles)
    return angles.astype(np.float32), radii * plan.long_axis_mm / np.abs(rim - rim[:, None]).max()
