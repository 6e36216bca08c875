"""Small labelled folders, written as a researcher's tools would write them."""

import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from kubnode.datasets import DatasetError, DatasetOptions, read_dataset
from tests.support.results import disc

SHAPE = (120, 96)
STONE = disc(30, 20, 11)
OTHER_STONE = disc(80, 60, 8)


def texture(seed, shape=SHAPE):
    """An 8-bit stand-in for a film. Each seed, a number or a name, gives another."""
    coarse = np.random.default_rng(zlib.crc32(repr(seed).encode())).random((30, 24), dtype=np.float32)
    smooth = cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return cv2.normalize(smooth, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def painted(*stones, shape=SHAPE):
    return np.logical_or.reduce([np.zeros(shape, bool), *(stone.on(shape) for stone in stones)])


def write_picture(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path, **options)
    return path


def write_films(root, *names):
    for name in names:
        write_picture(root / name, texture(name))


def write_mask(path, *stones, shape=SHAPE):
    return write_picture(path, painted(*stones, shape=shape).astype(np.uint8) * 255)


def read(root, **options):
    return {case.name: case for case in read_dataset(root, DatasetOptions(**options))}


def refusal(root, **options):
    """The message with which a dataset is refused, with paths relative to it."""
    with pytest.raises(DatasetError) as raised:
        read(root, **options)
    return str(raised.value).replace(f"{root}/", "")


def drawn(case):
    return painted(*(stone.mask for stone in case.stones()), shape=case.shape)
