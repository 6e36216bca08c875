"""Phantoms in the layouts that training reads."""

import csv
import json

import cv2
import numpy as np

from kubnode.phantom.kub import make_phantom

SPACING_MM = 0.8


def write_public_phantoms(folder, parts):
    """The public data's layout, with one patient in each of `parts`. The labels are in the folder too."""
    (folder / "radiographs" / "abdomen").mkdir(parents=True)
    index, split, labels = [("file", "patient", "mm_per_px")], [("patient", "part")], {}
    for seed, part in enumerate(parts):
        phantom, name = make_phantom(seed, stones=(), spacing_mm=SPACING_MM), f"abdomen/{seed}.png"
        cv2.imwrite(str(folder / "radiographs" / name), phantom.pixels)
        index.append((name, f"p{seed}", SPACING_MM))
        split.append((f"p{seed}", part))
        landmarks = {key: [float(x), float(y)] for key, (x, y) in phantom.landmarks.items()}
        labels[name] = {"view": "frontal", "landmarks": landmarks}
    _write_csv(folder / "radiographs" / "index.csv", index)
    _write_csv(folder / "split.csv", split)
    (folder / "films.json").write_text(json.dumps(labels))
    return folder


def write_site_phantoms(folder, count):
    """Films with masks, as a site would have them."""
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    for seed in range(count):
        phantom = make_phantom(100 + seed, spacing_mm=SPACING_MM)
        drawn = np.any([stone.mask.on(phantom.pixels.shape) for stone in phantom.stones], axis=0)
        cv2.imwrite(str(folder / "images" / f"p{seed}_1.png"), phantom.pixels)
        cv2.imwrite(str(folder / "masks" / f"p{seed}_1.png"), drawn.astype(np.uint8) * 255)
    return folder


def _write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
