"""From a film's last byte in to its last result stored, through `kubnode serve` on loopback.

    python -m benchmarks.latency [--films 10] [--compressed 3] [--baseline PATH/kubnode]

Each film is another phantom with three stones, and gets all four result types. With KUBNODE_TEST_DATA, real
films are timed too, enlarged to the same height. The baseline is another release, which gets the same films
in turn. A film of ten times the pixels is past the limit, and is timed to its "Not analysed". Needs DCMTK.
"""

import argparse
import os
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from pydicom import Dataset, dcmread
from pydicom.uid import JPEG2000Lossless

from benchmarks.pacs import TimingPacs, default_node, send
from benchmarks.real_films import real_films
from benchmarks.report import report
from kubnode.dicom.read.errors import MAX_PIXELS
from kubnode.phantom.kub import make_phantom

LARGE_MM, SMALL_MM = 0.1, 0.4


def by_dcmtk(program: str, film: Dataset) -> Dataset:
    with TemporaryDirectory() as folder:
        film.save_as(f"{folder}/in.dcm", enforce_file_format=True)
        subprocess.run([program, "in.dcm", "out.dcm"], cwd=folder, check=True)
        return dcmread(f"{folder}/out.dcm")


def as_jpeg_2000(film: Dataset) -> Dataset:
    film.compress(JPEG2000Lossless)
    return film


def enlarged(times: float, film: Dataset) -> Dataset:
    """With so many times the pixels."""
    pixels = cv2.resize(film.pixel_array, None, fx=times**0.5, fy=times**0.5)
    film.set_pixel_data(pixels, film.PhotometricInterpretation, film.BitsStored)
    for keyword in ("PixelSpacing", "ImagerPixelSpacing"):
        if keyword in film:
            film[keyword].value = [round(mm / times**0.5, 5) for mm in film[keyword].value]
    return film


def films(count: int, spacing_mm: float = LARGE_MM) -> Iterable[Dataset]:
    return (make_phantom(seed, spacing_mm=spacing_mm).dataset() for seed in range(count))


def through_the_node(film: Dataset, port: int, pacs: TimingPacs) -> float:
    pacs.expect_results()
    last_byte = send([film], "KUBNODE", port)
    return pacs.last_result(analysed=film.Rows * film.Columns <= MAX_PIXELS) - last_byte


def measure(films: Iterable[Dataset], ports: Sequence[int], pacs: TimingPacs) -> list[object]:
    """The first port is that of this version."""
    seconds: list[list[float]] = [[] for _ in ports]
    for film in films:
        for port, times in zip(ports, seconds, strict=True):
            times.append(through_the_node(film, port, pacs))
    own, *baseline = seconds
    figures = np.median(own), max(own), *map(np.median, baseline)
    return [f"{film.Rows} x {film.Columns}", len(own), *(f"{figure:.2f}" for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--films", type=int, default=10)
    parser.add_argument("--compressed", type=int, default=3, help="films in each compressed syntax")
    parser.add_argument("--baseline", help="the kubnode program of another release")
    options = parser.parse_args()
    few = partial(films, options.compressed)
    cases = [
        ("Phantom", films(options.films)),
        ("Phantom", films(options.compressed, SMALL_MM)),
        ("Phantom, JPEG lossless", map(partial(by_dcmtk, "dcmcjpeg"), few())),
        ("Phantom, JPEG-LS", map(partial(by_dcmtk, "dcmcjpls"), few())),
        ("Phantom, JPEG 2000", map(as_jpeg_2000, few())),
        ("Phantom, 6 times the pixels", map(partial(enlarged, 6), films(1))),
        ("Phantom, 10 times: refused", map(partial(enlarged, 10), films(1))),
    ]
    if "KUBNODE_TEST_DATA" in os.environ:
        real = real_films(LARGE_MM)
        cases += [
            ("Real", islice(real, options.films)),
            ("Real, JPEG 2000", map(as_jpeg_2000, islice(real, options.compressed))),
        ]
    programs = [None, options.baseline] if options.baseline else [None]
    with ExitStack() as stack:
        pacs = stack.enter_context(closing(TimingPacs(Path(stack.enter_context(TemporaryDirectory())))))
        ports = [stack.enter_context(default_node(pacs, program))[0] for program in programs]
        rows = [[name, *measure(films, ports, pacs)] for name, films in cases]
    header = ["Film", "Pixels", "Films", "Median", "Slowest", "Baseline's median"][: 4 + len(programs)]
    report("Seconds from the last byte in to the last result stored", header, rows)


if __name__ == "__main__":
    main()
