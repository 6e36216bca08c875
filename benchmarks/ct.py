"""From a CT series' last slice in to its last result stored, through `kubnode serve` with default settings.

    python -m benchmarks.ct [--cases thin jpeg-2000 ...] [--runs 3] [--baseline PATH/kubnode]

Nothing is subtracted: where the node waits for its quiet time of 10 s, the figure includes it. The phantom
has three stones, and is 450 mm long. The real series, from KUBNODE_TEST_DATA, has 5 mm slices; its thin form
is interpolated from those. JPEG 2000 is sent at 50 slices a second, and the rest as fast as `storescu` can.
Each run has a new node. The baseline is another release, run once. Memory is the sum of the peaks of the
node's processes. Needs Linux and DCMTK.
"""

import argparse
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from copy import deepcopy
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from pydicom import Dataset, dcmread, uid

from benchmarks.memory import peak_mb
from benchmarks.pacs import TimingPacs, default_node, send
from benchmarks.report import report
from kubnode.demo.run import save_series
from kubnode.demo.servers import AE_TITLE, HOST
from kubnode.phantom.ct import WHOLE_SPAN_MM, make_ct_phantom
from tests.support.programs import program

SLICES_PER_S = 50


class Case(NamedTuple):
    title: str
    make: Callable[[], Iterable[Dataset]]
    jpeg_2000: bool = False


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    stones: int


def phantom(slices: int, seed: int = 0) -> list[Dataset]:
    return make_ct_phantom(seed, slice_mm=(WHOLE_SPAN_MM[1] - WHOLE_SPAN_MM[0]) / slices).datasets()


def write_series(seed: int, slices: int, folder: Path) -> list[Path]:
    return save_series(phantom(slices, seed), folder)


def real() -> list[Dataset]:
    folder = Path(os.environ["KUBNODE_TEST_DATA"], "ct-series", "kits-noncontrast")
    datasets: list[Dataset] = [dcmread(file) for file in folder.glob("*.dcm")]
    for dataset in datasets:
        dataset.decompress(generate_instance_uid=False)
    return datasets


def thinner(datasets: Sequence[Dataset], count: int) -> Iterator[Dataset]:
    """So many slices over the same length, each interpolated between two. One dataset is used for all."""
    in_order = sorted(datasets, key=lambda dataset: -dataset.ImagePositionPatient[2])
    top, bottom = (dataset.ImagePositionPatient[2] for dataset in (in_order[0], in_order[-1]))
    thin = deepcopy(in_order[0])
    thin.SliceThickness = round((top - bottom) / (count - 1), 4)
    for number, share in enumerate(np.linspace(0, 1, count), 1):
        at, part = divmod(min(share, 1 - 1e-9) * (len(in_order) - 1), 1)
        above, below = (dataset.pixel_array for dataset in in_order[int(at) : int(at) + 2])
        thin.PixelData = np.rint(above * (1 - part) + below * part).astype(above.dtype).tobytes()
        thin.ImagePositionPatient[2] = round(top + share * (bottom - top), 4)
        thin.InstanceNumber = number
        thin.SOPInstanceUID = thin.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
        yield thin


CASES = {
    "thin": Case("Phantom, 0.75 mm", partial(phantom, 600)),
    "jpeg-2000": Case("Phantom, 0.75 mm, JPEG 2000", partial(phantom, 600), jpeg_2000=True),
    "thick": Case("Phantom, 3 mm", partial(phantom, 150)),
    "real-thick": Case("Real, 5 mm", real),
    "real-thin": Case("Real, interpolated", lambda: thinner(real(), 600)),
    "huge": Case("Phantom, interpolated to the limit", lambda: thinner(phantom(150), 4000)),
}


def compress(file: Path) -> None:
    dataset = dcmread(file)
    dataset.compress(uid.JPEG2000Lossless)
    dataset.save_as(file)


def run(files: list[Path], pacs: TimingPacs, executable: str | None, *, paced: bool) -> Run:
    os.sync()  # so that the node's own syncs do not wait for the making of the series
    with default_node(pacs, executable) as (port, pid):
        pacs.expect_results()
        if paced:
            last_slice = send([dcmread(file) for file in files], "KUBNODE", port, SLICES_PER_S)
        else:
            command = [program("storescu"), "-xe", "-aet", AE_TITLE, "-aec", "KUBNODE", HOST, str(port)]
            subprocess.run([*command, *files], check=True, env=os.environ | {"TCP_NODELAY": "1"})
            last_slice = time.perf_counter()
        return Run(pacs.last_result() - last_slice, peak_mb(pid), pacs.stored["sc"] - 1)


def row(case: Case, runs: int, baseline: str | None) -> list[object]:
    with TemporaryDirectory() as folder, closing(TimingPacs(Path(folder))) as pacs:
        files = save_series(case.make(), Path(folder, "series"))
        if case.jpeg_2000:
            with ProcessPoolExecutor() as makers:
                list(makers.map(compress, files))
        own = [run(files, pacs, None, paced=case.jpeg_2000) for _ in range(runs)]
        seconds = [one.seconds for one in own]
        cells: list[object] = [case.title, f"{len(files):,}", own[0].stones]
        cells += [f"{median(seconds):.2f}", f"{max(seconds):.2f}", f"{max(one.peak_mb for one in own):,.0f}"]
        if baseline:
            other = run(files, pacs, baseline, paced=case.jpeg_2000)
            cells += [f"{other.seconds:.2f}", f"{other.peak_mb:,.0f}"]
        return cells


def main() -> None:
    at_hand = [name for name in CASES if "KUBNODE_TEST_DATA" in os.environ or not name.startswith("real")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=at_hand, default=at_hand)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--baseline", help="the kubnode program of another release")
    options = parser.parse_args()
    header = ["Series", "Slices", "Key images", "Median, s", "Slowest, s", "Peak MB"]
    report(
        f"From the last slice in to the last result stored, {options.runs} runs",
        header + ["Baseline, s", "Its peak MB"] * bool(options.baseline),
        [row(CASES[name], options.runs, options.baseline) for name in options.cases],
    )


if __name__ == "__main__":
    main()
