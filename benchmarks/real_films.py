"""Real abdominal radiographs from the folder in KUBNODE_TEST_DATA, as a detector's DICOM images."""

import os
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from pydicom import Dataset

from kubnode.datasets.pictures import read_grey
from tests.support.films import radiograph

HEIGHT_MM = 424  # their spacing is not known, so each is taken to fill a plate


def real_films(spacing_mm: float) -> Iterator[Dataset]:
    """Without end. Each is a new study of a new patient, with noise of its own, so that none is a resend."""
    folder = Path(os.environ.get("KUBNODE_TEST_DATA", ""), "radiographs", "abdomen")
    if not (files := sorted(folder.glob("*.*"))):
        raise SystemExit("Set KUBNODE_TEST_DATA to a folder with pictures in radiographs/abdomen")
    return (_film(file, number, spacing_mm) for number, file in enumerate(cycle(files)))


def _film(file: Path, number: int, spacing_mm: float) -> Dataset:
    grey = read_grey(file)
    scale = HEIGHT_MM / spacing_mm / len(grey)
    noisy = grey + np.random.default_rng(number).random(grey.shape, np.float32)
    pixels = cv2.resize(noisy, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    film: Dataset = radiograph(pixels, spacing_mm, PatientID=f"P{number}", AccessionNumber=f"A{number}")
    return film
