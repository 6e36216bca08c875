"""PNG, JPEG, TIFF and BMP files as arrays, the way up that a picture viewer shows them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from kubnode.datasets.errors import DatasetError, reading

PICTURE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"})
MAX_PIXELS = 80_000_000  # under the size at which Pillow warns

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_WHITE_IS_ZERO = 0


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def read_grey(path: Path) -> NDArray[np.uint8] | NDArray[np.uint16]:
    """A film's brightness, at the depth at which it was saved."""
    with _opened(path) as image:
        if _is_deep_colour(image):
            return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH), np.uint16)
        if not _is_deep_grey(image):
            return np.asarray(_upright(image).convert("LA").getchannel("L"), np.uint8)
        inverted = image.getexif().get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
        pixels = np.asarray(_upright(image))
        if pixels.itemsize > 2:
            pixels = cv2.normalize(np.nan_to_num(pixels), np.empty(0), 0, 65535, cv2.NORM_MINMAX, cv2.CV_16U)
        grey = pixels.astype(np.uint16, copy=False)
        return grey.max() - grey if inverted else grey


def read_paint(path: Path) -> NDArray[Any]:
    """How strongly each pixel of a mask is painted, in any colour. Zero is unpainted."""
    with _opened(path) as image:
        if _is_deep_grey(image) or (image.mode == "L" and not image.has_transparency_data):
            return np.asarray(_upright(image))
        red, green, blue, alpha = map(np.asarray, _upright(image).convert("RGBA").split())
    paint = np.minimum(np.maximum(np.maximum(red, green), blue), alpha)
    black_on_clear = not paint.any() and not alpha.all()
    return alpha if black_on_clear else np.asarray(paint)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    # Given a path, Pillow maps an uncompressed TIFF into memory and garbles it if it is also turned.
    with reading(path), path.open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise DatasetError.at(path, "cannot be read: it is damaged, or no PNG, JPEG or TIFF") from None
        if image.width * image.height > MAX_PIXELS:
            raise DatasetError.at(
                path, f"has {image.width} x {image.height} pixels; the most is {MAX_PIXELS:,}"
            )
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
            raise DatasetError.at(path, "has several pages; save each as a file of its own")
        yield image


def _upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_colour(image: Image.Image) -> bool:
    """Pillow would keep only the high byte of these, which leaves a 12-bit film 16 greys."""
    return image.mode in ("RGB", "RGBA") and any(";16" in str(tile) for tile in getattr(image, "tile", ()))
