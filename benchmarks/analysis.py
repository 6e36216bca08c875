"""Analysing a decoded film, against the KUB paper's pipeline on TensorFlow.

    python -m benchmarks.analysis [--films 3]

The baseline resamples the film to 0.15 mm/px, equalises it, and runs 1,500 windows through Inception-ResNetV2
and 12 through the ResNet34 U-Net, as compiled graphs with oneDNN. Its weights are untrained, which changes no
time, and finding the kidney regions costs it nothing. Both sides are warm.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from statistics import median

import numpy as np

from benchmarks.report import report
from kubnode.dicom.read.film import read_radiograph
from kubnode.inference.bundle import SlidingWindowSettings
from kubnode.kub.anatomy import FilmAnatomy, find_anatomy
from kubnode.kub.sliding_window import cut, prepare
from kubnode.phantom.kub import make_phantom
from kubnode.pipeline.models import load_kub_model
from training.papers.kub.settings import CLAHE_LIMIT, SPACING_MM, STRIDE_PX, WINDOW_PX

CLASSIFIED, OUTLINED, BATCH = 1500, 12, 50
PAPER = SlidingWindowSettings(
    spacing_mm=SPACING_MM, clahe_limit=CLAHE_LIMIT, window_px=WINDOW_PX, stride_px=STRIDE_PX
)


def paper_pipeline() -> Callable[[FilmAnatomy], None]:
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    from training.papers.kub import networks

    classifier = networks.classifier("inception_resnet_v2", WINDOW_PX)
    segmenter = networks.segmenter("resnet34", WINDOW_PX)
    classifier.predict_on_batch(np.zeros((BATCH, WINDOW_PX, WINDOW_PX, 1), np.float32))
    segmenter.predict_on_batch(np.zeros((OUTLINED, WINDOW_PX, WINDOW_PX, 1), np.float32))

    def run(film_anatomy: FilmAnatomy) -> None:
        working = film_anatomy.working(SPACING_MM)
        regions = prepare(working.image, film_anatomy.anatomy.places_on(working.shape), PAPER)
        corners = islice(cycle(regions.corners), CLASSIFIED)
        windows = np.stack([cut(regions.image, corner, WINDOW_PX) for corner in corners])[..., None]
        for batch in np.split(windows, CLASSIFIED // BATCH):
            classifier.predict_on_batch(batch)
        segmenter.predict_on_batch(windows[:OUTLINED])

    return run


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--films", type=int, default=3)
    count = parser.parse_args().films
    model, paper, rows = load_kub_model(device="cpu"), paper_pipeline(), []
    for spacing_mm in (0.1, 0.4):
        ours, theirs, found = [], [], 0
        for seed in range(count):
            film = read_radiograph(make_phantom(seed, spacing_mm=spacing_mm).dataset()).film
            found += len(model.analyze(film).stones)
            ours += [seconds(partial(model.analyze, film)) for _ in range(5)]
            theirs.append(seconds(partial(paper, find_anatomy(film, model.anatomy_network, model.gate))))
        times = f"{median(ours):.3f}", f"{median(theirs):.1f}", f"{median(theirs) / median(ours):.0f}"
        rows.append(["{} x {}".format(*film.shape), *times, f"{found} for {3 * count}"])
    header = ["Pixels", "kubnode, s", "The paper, s", "Times as fast", "Marks for stones"]
    report("Analysing a decoded film", header, rows)


if __name__ == "__main__":
    main()
