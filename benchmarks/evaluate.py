"""`kubnode evaluate` on few films and on many, from its start to its exit.

    python -m benchmarks.evaluate [--films 100 1000]

The films are 1060 x 870 PNGs of phantoms with three stones, with their masks; each has its own noise, and its
own patient.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from benchmarks.command import run_kubnode
from benchmarks.report import report
from kubnode.phantom.kub import make_phantom

SPACING_MM = 0.4
PHANTOMS = 20


def write_dataset(count: int, folder: Path) -> None:
    folder.mkdir()
    rng, index = np.random.default_rng(count), ["file,mask,patient,mm_per_px"]
    for seed in range(PHANTOMS):
        phantom = make_phantom(seed, spacing_mm=SPACING_MM)
        shape = phantom.pixels.shape[0], phantom.pixels.shape[1]
        mask = np.any([stone.mask.on(shape) for stone in phantom.stones], axis=0).astype(np.uint8) * 255
        for number in range(seed, count, PHANTOMS):
            cv2.imwrite(
                f"{folder}/{number}.png", phantom.pixels + rng.integers(16, size=shape, dtype=np.uint16)
            )
            cv2.imwrite(f"{folder}/{number}_mask.png", mask)
            index.append(f"{number}.png,{number}_mask.png,{number},{SPACING_MM}")
    (folder / "index.csv").write_text("\n".join(index))


def evaluate(count: int) -> list[object]:
    with TemporaryDirectory() as folder:
        write_dataset(count, Path(folder) / "films")
        seconds, peak_mb = run_kubnode(["evaluate", "--data", "films", "--out", "report"], Path(folder))
    return [count, f"{seconds:.0f}", f"{1000 * seconds / count:.0f}", f"{peak_mb:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--films", type=int, nargs="+", default=[100, 1000])
    rows = [evaluate(count) for count in parser.parse_args().films]
    report("kubnode evaluate", ["Films", "Seconds", "ms a film", "Peak MB"], rows)


if __name__ == "__main__":
    main()
