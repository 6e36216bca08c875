"""The stone network's training rate with its input pipeline, against its step alone.

    python -m benchmarks.feed [--steps 150]

The pipeline cuts scenes from phantoms and embeds stones in them, in the training process, as
`kubnode train kub` does by default. The step alone is given one batch again and again.
"""

import argparse
import io
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.report import report
from tests.support.public_phantoms import write_public_phantoms
from training.common.feed import Batch, Batches
from training.common.fit import fit
from training.data import kub
from training.kub import corpus, networks, stages
from training.kub.parameters import DETECTOR
from training.kub.samples import StoneBatches
from training.kub.settings import KubRecipeSettings

WARM_UP = 20
FILMS = 20


def steps_a_second(batches: Batches, steps: int) -> float:
    asked: list[float] = []

    def clocked(rng: np.random.Generator) -> Batch:
        asked.append(time.perf_counter())
        return batches(rng)

    build = partial(stages.compile_stones, networks.stone_network, KubRecipeSettings())
    with TemporaryDirectory() as work, redirect_stdout(io.StringIO()):
        fit(build, clocked, epochs=1, steps_per_epoch=WARM_UP + steps, seed=0, work=Path(work))
    return steps / (asked[WARM_UP + steps] - asked[WARM_UP])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=150)
    steps = parser.parse_args().steps
    with TemporaryDirectory() as name:
        folder = write_public_phantoms(Path(name), [kub.ALWAYS_TRAINED] * FILMS)
        films = corpus.cache_public(corpus.public_films(folder, folder), DETECTOR.spacing_mm, folder)
        batches = StoneBatches(
            films, KubRecipeSettings.scene_px, KubRecipeSettings.batch_size, DETECTOR.clahe_limit
        )
        one = batches(np.random.default_rng(0))
        alone, fed = steps_a_second(lambda _: one, steps), steps_a_second(batches, steps)
    row = f"{alone:.1f}", f"{fed:.1f}", f"{fed / alone:.0%}"
    report("Training steps a second", ["The step alone", "With the input pipeline", "Share"], [row])


if __name__ == "__main__":
    main()
