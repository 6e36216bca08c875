"""Outlines of real renal stones, traced on coronal CT, which has the plane of a KUB.

`python -m kubnode.training.data.kub.outlines DATA/ct-coronal` traces them again.
"""

from __future__ import annotations

import csv
import json
import sys
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from kubnode.filters import Image, as_image

from . import FOLDER

FILE = FOLDER / "outlines.json"
CORNERS = 20
SLICE_WIDTH_MM = 350.0  # the slices state no spacing; this is a usual field of view
ZOOM = 6
STONE_GREY = 215
SMALLEST_AREA_PX = 9


@cache
def traced_outlines(for_test: bool) -> list[Image]:
    """Corners in millimetres around the centre. A fifth of the CT patients are kept for the test set."""
    return [
        as_image(np.reshape(corners, (-1, 2)) / 10)
        for patient, outlines in json.loads(FILE.read_bytes()).items()
        if (zlib.crc32(patient.encode()) % 5 == 0) == for_test
        for corners in outlines
    ]


def trace(folder: Path) -> dict[str, list[list[int]]]:
    """By patient, each outline as x, y, x, y... in tenths of a millimetre."""
    outlines: dict[str, list[list[int]]] = {}
    with (folder / "index.csv").open(encoding="utf-8", newline="") as index:
        for row in csv.DictReader(index):
            image = cv2.imread(str(folder / row["file"]), cv2.IMREAD_GRAYSCALE)
            if image is not None and row["patient"]:
                boxes = np.array((folder / row["boxes"]).read_bytes().split(), dtype=float).reshape(-1, 5)
                outlines.setdefault(row["patient"], []).extend(_trace_slice(as_image(image), boxes))
    return {patient: found for patient, found in outlines.items() if found}


def _trace_slice(image: Image, boxes: np.ndarray) -> Iterator[list[int]]:
    height, width = image.shape
    for _, x, y, box_width, box_height in boxes:
        size = round(box_width * width) + 4, round(box_height * height) + 4
        box = cv2.getRectSubPix(image, size, (x * width, y * height))
        bright = cv2.resize(box, None, fx=ZOOM, fy=ZOOM, interpolation=cv2.INTER_CUBIC) > STONE_GREY
        pieces, _ = cv2.findContours(bright.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        piece = max(pieces, key=cv2.contourArea, default=None)
        if piece is not None and cv2.contourArea(piece) >= SMALLEST_AREA_PX * ZOOM**2:
            corners = piece[np.arange(CORNERS) * len(piece) // CORNERS, 0] * (SLICE_WIDTH_MM / width / ZOOM)
            yield np.round((corners - corners.mean(axis=0)) * 10).astype(int).ravel().tolist()


if __name__ == "__main__":
    lines = (
        f'"{patient}":{json.dumps(found, separators=(",", ":"))}'
        for patient, found in trace(Path(sys.argv[1])).items()
    )
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
