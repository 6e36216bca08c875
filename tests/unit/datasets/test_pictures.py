"""A film or a mask, however it was saved, reads as the clean one does."""

import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base as Tag

from kubnode.datasets import DatasetError
from kubnode.datasets.outlines import MaskPicture
from kubnode.datasets.wrap import wrap_image
from kubnode.dicom.read.film import read_film
from kubnode.findings import SizeBasis
from tests.support import films
from tests.support.datasets import OTHER_STONE, SHAPE, STONE, painted, texture, write_picture

GREY = texture(0)
MASK = painted(STONE, OTHER_STONE)
WHITE = MASK.astype(np.uint8) * 255


def rotated_by_exif():
    exif = Image.Exif()
    exif[Tag.Orientation] = 6
    return exif


def with_palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


def rgba(colour, alpha):
    return np.dstack([*(np.full(SHAPE, level, np.uint8) for level in colour), alpha])


FILMS = {
    "8-bit.png": (GREY, {}),
    "UPPER.PNG": (GREY, {}),
    "12-bit.png": (GREY.astype(np.uint16) * 16, {}),
    "rgb.png": (np.dstack([GREY] * 3), {}),
    "rgba.png": (np.dstack([GREY] * 3 + [np.full(SHAPE, 255, np.uint8)]), {}),
    "palette.png": (with_palette(255 - GREY, [[255 - level] * 3 for level in range(256)]), {}),
    "16-bit.tif": (GREY.astype(np.uint16) * 257, {"compression": "tiff_lzw"}),
    "big-endian.tif": ((GREY.astype(np.uint16) * 16).astype(">u2"), {}),
    "white-is-zero.tif": (~(GREY.astype(np.uint16) * 257), {"tiffinfo": {Tag.PhotometricInterpretation: 0}}),
    "float.tiff": (GREY.astype(np.float32) / 255, {}),
    "film.bmp": (GREY, {}),
    "exif.png": (np.rot90(GREY), {"exif": rotated_by_exif()}),
    "exif.tif": (np.rot90(GREY), {"exif": rotated_by_exif()}),
    "exif.jpg": (np.rot90(GREY), {"exif": rotated_by_exif(), "quality": 100}),
}


def assert_shows_the_film(path):
    assert np.abs(read_film(wrap_image(path)).pixels / 257 - GREY).max() < 2.5


@pytest.mark.parametrize("name", FILMS)
def test_film_reads_the_same_in_every_form(tmp_path, name):
    picture, options = FILMS[name]
    assert_shows_the_film(write_picture(tmp_path / name, picture, **options))


def test_twelve_bits_saved_as_16_bit_colour_keep_their_depth(tmp_path):
    cv2.imwrite(str(tmp_path / "film.png"), np.dstack([GREY.astype(np.uint16) * 16] * 3))
    assert_shows_the_film(tmp_path / "film.png")


def test_wrapped_picture_can_be_saved_and_keeps_its_uids(tmp_path):
    path = write_picture(tmp_path / "film.png", GREY)
    saved = films.reread(wrap_image(path, 0.1 + 0.2))
    film = read_film(saved)
    assert film.spacing_mm == pytest.approx((0.3, 0.3))
    assert (film.size_basis, film.orientation) == (SizeBasis.DETECTOR, None)
    assert saved.SOPInstanceUID == wrap_image(path, 0.3).SOPInstanceUID
    assert saved.StudyInstanceUID != wrap_image(write_picture(tmp_path / "other.png", ~GREY)).StudyInstanceUID
    assert read_film(wrap_image(path)).spacing_mm is None


@pytest.mark.parametrize("name", ["film.png", "film.jpg", "film.tif"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_truncated_picture_is_refused_by_name(tmp_path, name, kept):
    path = write_picture(tmp_path / name, GREY)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DatasetError, match=f"{name}: cannot be read"):
        wrap_image(path)


def test_stack_and_huge_picture_are_refused(tmp_path):
    stack = write_picture(tmp_path / "stack.tif", GREY, save_all=True, append_images=[Image.fromarray(GREY)])
    with pytest.raises(DatasetError, match="several pages"):
        wrap_image(stack)
    with pytest.raises(DatasetError, match="9000 x 9000 pixels"):
        wrap_image(write_picture(tmp_path / "huge.png", Image.new("1", (9000, 9000))))


MASKS = {
    "255.png": WHITE,
    "zero-one.png": MASK.astype(np.uint8),
    "one-bit.png": MASK,
    "16-bit.png": MASK.astype(np.uint16) * 65535,
    "float.tif": MASK.astype(np.float32),
    "numbered.png": (painted(STONE) + 5 * painted(OTHER_STONE)).astype(np.uint8),
    "two-greys.png": (60 * painted(STONE) + 255 * painted(OTHER_STONE)).astype(np.uint8),
    "blue.png": np.dstack([0 * WHITE, 0 * WHITE, WHITE]),
    "palette.png": with_palette(MASK, [[0, 0, 0], [128, 0, 0]]),
    "palette-white-first.png": with_palette(~MASK, [[255, 255, 255], [0, 0, 0]]),
    "red-on-clear.png": rgba((255, 0, 0), WHITE // 2),
    "black-on-clear.png": rgba((0, 0, 0), WHITE),
    "lossy.jpg": WHITE,
}


@pytest.mark.parametrize("name", MASKS)
def test_mask_reads_the_same_in_every_form(tmp_path, name):
    assert np.array_equal(MaskPicture(write_picture(tmp_path / name, MASKS[name])).draw(SHAPE), MASK)


def test_soft_edge_is_cut_at_its_middle(tmp_path):
    soft = cv2.GaussianBlur(WHITE, (0, 0), 0.7)
    assert np.array_equal(MaskPicture(write_picture(tmp_path / "soft.png", soft)).draw(SHAPE), soft > 127)


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        (WHITE[::2, ::2], "is 48 x 60 pixels and its film is 96 x 120; save it at the film's size"),
        (WHITE.T, "has been turned"),
        (~WHITE, "covers 99% of its film"),
        (np.maximum(GREY, WHITE), "a mask shows stones bright on black"),
    ],
)
def test_mask_that_cannot_be_right_is_refused(tmp_path, picture, cause):
    with pytest.raises(DatasetError, match=cause):
        MaskPicture(write_picture(tmp_path / "mask.png", picture)).draw(SHAPE)
