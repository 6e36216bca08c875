"""A dataset for `kubnode evaluate`, made of films that a model was not trained on.

It holds each film as it is, and copies of the frontal ones with embedded stones. A film with no known
spacing gives its copies the one at which the patient has an average build.
"""

from __future__ import annotations

import csv
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from kubnode.filters import Image, grow
from kubnode.findings import Film, Site, SizeBasis
from kubnode.geometry import Mask
from kubnode.kub.anatomy import ViewClass
from kubnode.kub.measure import contrast_to_noise

from .corpus import PublicFilm, cache_public
from .scenes import whole_scene
from .synthesis import equipment, mimics
from .synthesis.draws import Rng
from .synthesis.scene import Patch, Scene
from .synthesis.stones import EmbeddingPlan, lay_stone, plan_stone, strength_for, with_ring

Row = Sequence[object]

SPACING_MM = 0.4
COPIES = 4  # with stones as they come; see Copy for the others
STONES_A_FILM = 4
REAL_CONTRAST = (2.48, 3.58)  # the range of the real stones that are outlined in the labels
FAINT_CONTRAST = (REAL_CONTRAST[0] / 2, REAL_CONTRAST[0])  # a third of the stones
ABOUT = (
    "The stones here are simulated, and embedded in real films that nobody has read for stones. "
    "These figures are no clinical validation."
)


@dataclass(frozen=True)
class Copy:
    """What one copy of a film holds."""

    shape: str | None = None  # of every stone, which is then in a kidney
    contrast: tuple[float, float] | None = None  # of every stone


STAGHORNS = Copy("staghorn", REAL_CONTRAST)
# For validation alone: without it, the scorer would learn that no stone is very dense.
DENSE = Copy(contrast=(REAL_CONTRAST[1], 12.0))


@dataclass(frozen=True, eq=False)
class Placed:
    plan: EmbeddingPlan
    patch: Patch
    mask: Mask
    wanted: float  # contrast-to-noise
    strength: float


def write_test_set(films: Sequence[PublicFilm], out: Path, copies: int = COPIES, *, for_test: bool) -> None:
    """With `for_test`, the stones have outlines and seeds that training and validation never see."""
    others = [film for film in films if film.name.startswith("other/")]
    # Lumbar films count neither way.
    frontal = [
        film for film in films if film.label.view is ViewClass.FRONTAL and not film.name.startswith("lumbar/")
    ]
    index: list[Row] = [("file", "mask", "patient", "mm_per_px", "label")]
    notes: list[Row] = [("file", "row", "column", "site", "contrast", "shape")]
    for label, group in (("unread", frontal), ("not_kub", others)):
        for film in group:
            (out / film.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(film.path, out / film.name)
            index.append((film.name, "", film.patient, film.spacing_mm, label))
    (out / "embedded").mkdir(parents=True, exist_ok=True)
    for number, film in enumerate(frontal if copies else ()):
        for name, stones in _write_copies(film, out, f"embedded/{number:03}", copies, for_test):
            index.append((f"{name}.png", f"{name}_mask.png", film.patient, SPACING_MM, "stone"))
            for stone, contrast in stones:
                row, column = np.argwhere(stone.mask.pixels)[0] + (stone.mask.top, stone.mask.left)
                notes.append(
                    (f"{name}.png", row, column, stone.plan.site, f"{contrast:.3f}", stone.plan.shape)
                )
    _write_csv(out / "index.csv", index)
    _write_csv(out / "stones.csv", notes)
    (out / "about.txt").write_text(ABOUT + "\n", encoding="utf-8")


def _write_copies(
    public: PublicFilm, out: Path, stem: str, copies: int, for_test: bool
) -> Iterator[tuple[str, list[tuple[Placed, float]]]]:
    """Every second copy simulates other equipment."""
    with tempfile.TemporaryDirectory() as cache:
        [film] = cache_public([public], SPACING_MM, Path(cache))
        for copy, kind in enumerate([*[Copy()] * copies, STAGHORNS, *([] if for_test else [DENSE])]):
            rng = np.random.default_rng([zlib.crc32(film.name.encode()), copy, for_test, 3])
            image, stones = _embed(
                rng, whole_scene(film), kind, other_equipment=copy % 2 == 1, for_test=for_test
            )
            if stones:
                drawn = np.any([stone.mask.on(film.shape) for stone, _ in stones], axis=0)
                cv2.imwrite(str(out / f"{stem}-{copy}.png"), _film(image, SPACING_MM).pixels)
                cv2.imwrite(str(out / f"{stem}-{copy}_mask.png"), drawn.astype(np.uint8) * 255)
                yield f"{stem}-{copy}", stones


def _embed(
    rng: Rng, scene: Scene, kind: Copy, *, other_equipment: bool, for_test: bool
) -> tuple[Image, list[tuple[Placed, float]]]:
    """The film, and each stone with the contrast-to-noise that it adds to it."""
    mimics.add_mimics(rng, scene, int(rng.integers(3)))
    stones = list(_place(rng, scene, kind, for_test))
    equipment_seed = rng.integers(2**32)

    def expose(stones: Sequence[Placed]) -> Image:
        exposed = replace(scene, image=scene.image.copy())
        for stone in stones:
            exposed.add(stone.patch.box, stone.patch.thickness, stone.strength)
        if not other_equipment:
            return exposed.image
        return equipment.vary(
            np.random.default_rng(equipment_seed), exposed.image, scene.spacing_mm, scene.gain
        )

    def contrasts(image: Image) -> list[float]:
        film = _film(image, scene.spacing_mm)
        return [contrast_to_noise(film, stone.mask) for stone in stones]

    # Equipment changes contrast and noise alike, so each strength is corrected by what it gave.
    bare = np.array(contrasts(expose([])))
    for _ in range(3):
        added = np.maximum(contrasts(expose(stones)) - bare, 0.1)
        stones = [
            replace(stone, strength=min(stone.strength * stone.wanted / got, 1.0))
            for stone, got in zip(stones, added, strict=True)
        ]
    image = expose(stones)
    return image, list(zip(stones, contrasts(image) - bare, strict=True))


def _place(rng: Rng, scene: Scene, kind: Copy, for_test: bool) -> Iterator[Placed]:
    taken, count = np.zeros(scene.shape, dtype=bool), 0
    for _ in range(2 * STONES_A_FILM):
        plan = plan_stone(rng, Site.KIDNEY if kind.shape else None, kind.shape)
        centre = scene.locate(plan.place)[0]
        if count == STONES_A_FILM or not scene.holds(centre, (plan.length_mm / 2 + 8) / scene.spacing_mm):
            continue
        patch = lay_stone(rng, scene, plan, centre, for_test=for_test)
        if patch is None:
            continue
        stone = with_ring(scene, plan, patch)
        ring = grow(stone.inside, 6 / scene.spacing_mm)
        if taken[stone.box][ring].any() or cv2.connectedComponents(stone.inside.astype(np.uint8))[0] != 2:
            continue
        taken[stone.box] |= ring
        count += 1
        wanted = rng.uniform(*(kind.contrast or (FAINT_CONTRAST if rng.random() < 1 / 3 else REAL_CONTRAST)))
        mask = Mask.of(stone.inside, stone.box[0].start, stone.box[1].start)
        yield Placed(plan, patch, mask, wanted, strength_for(scene, patch, stone, wanted))


def _film(image: Image, spacing_mm: float) -> Film:
    pixels = np.round(np.clip(image, 0, 1.6) * 2500).astype(np.uint16)
    return Film(pixels, (spacing_mm, spacing_mm), SizeBasis.DETECTOR)


def _write_csv(path: Path, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
