"""A model whose findings a test dictates, and the outside programs that judge a result."""

import subprocess
from dataclasses import dataclass, replace

import cv2
import numpy as np

from kubnode.findings import Analysis, FilmStone, Level, ModelIdentity, Outcome, Side, Site, Volume
from kubnode.geometry import Mask
from tests.support import films
from tests.support.programs import program

IDENTITY = ModelIdentity("double", "1.0", "d" * 64, 0.5)


def disc(top, left, diameter):
    rows, columns = np.indices((diameter, diameter)) - (diameter - 1) / 2
    return Mask(top, left, np.hypot(rows, columns) <= diameter / 2)


STONES = (
    FilmStone(1, Side.RIGHT, Site.KIDNEY, None, 8.14, 6.0, 0.97, disc(20, 15, 9)),
    FilmStone(2, Side.LEFT, Site.URETER, Level.LOWER, 5.0, 4.0, 0.61, disc(50, 60, 6), cut_by_edge=True),
    FilmStone(3, None, Site.BLADDER, None, 12.0, 11.0, 0.8, disc(70, 35, 12)),
)


@dataclass(frozen=True)
class Dictated:
    """Reports `stones` on any film or volume. Where `abdominal` is false, it sees another body part."""

    stones: tuple = STONES
    abdominal: bool = True
    identity: ModelIdentity = IDENTITY
    device: str = "cpu"

    @property
    def kub(self):
        """So that it serves as a pair of models too."""
        return self

    ct = kub

    def analyze(self, film):
        if not self.abdominal:
            return Analysis(Outcome.SKIPPED, self.identity, reason="Not an abdomen.", abdominal=False)
        if isinstance(film, Volume):
            return Analysis(Outcome.STONES, self.identity, self.stones)
        unsized = tuple(replace(stone, long_axis_mm=None, short_axis_mm=None) for stone in self.stones)
        return Analysis(
            Outcome.STONES if self.stones else Outcome.NO_STONE_DETECTED,
            self.identity,
            self.stones if film.spacing_mm else unsized,
            not_assessed=("bladder",),
            size_basis=film.size_basis,
            side_basis=film.side_basis,
        )


def picture(rows=101, columns=83):
    """Smooth and without symmetry. Its odd size puts a Segmentation's frames off the byte boundaries."""
    coarse = np.random.default_rng(0).random((9, 7), dtype=np.float32)
    return unit_range(cv2.resize(coarse, (columns, rows), interpolation=cv2.INTER_CUBIC))


def unit_range(pixels):
    return (pixels - pixels.min()).astype(np.float32) / np.ptp(pixels)


def run(name, *arguments):
    """What an outside program prints. It must exit with 0."""
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, check=False)
    output = (done.stdout + done.stderr).decode("latin-1")
    assert done.returncode == 0, output
    return output


def assert_valid(objects, folder):
    """dciodvfy finds no error in any of them."""
    assert objects
    for kind, dataset in objects.items():
        output = run("dciodvfy", films.save(dataset, folder / f"{kind}.dcm"))
        assert "Error" not in output, f"{kind}: {output}"
