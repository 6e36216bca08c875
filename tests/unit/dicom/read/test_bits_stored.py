"""Bits above Bits Stored are no part of a value, in any transfer syntax."""

import numpy as np
import pytest
from pydicom import uid

from kubnode.dicom.read.ct.series import read_series
from kubnode.dicom.read.pixels import decode, decode_frames
from tests.support.films import changed, radiograph, reread
from tests.support.series import ct_series

SYNTAXES = pytest.mark.parametrize(
    "syntax",
    [
        uid.ExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLSLossless,
        uid.JPEGLSNearLossless,
        uid.JPEG2000Lossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
RAMP = np.arange(4096).reshape(64, 64)


def holding(dataset, words, syntax, bits=12, high_bit=11, **options):
    """The codestream has every bit of the words, whatever the header then says."""
    dataset.set_pixel_data(words, "MONOCHROME2", 8 * words.itemsize, generate_instance_uid=False)
    if syntax.is_compressed:
        dataset.compress(syntax, generate_instance_uid=False, **options)
    return reread(changed(dataset, BitsStored=bits, HighBit=high_bit))


def with_bits_above(values, dtype, bits=12):
    above = np.arange(values.size).reshape(values.shape) // 7 % 4 << bits
    return (values.astype(int) & (2**bits - 1) | above).astype(dtype)


@SYNTAXES
@pytest.mark.parametrize(
    ("values", "dtype", "bits"), [(RAMP, "u2", 12), (RAMP - 2048, "i2", 12), (RAMP // 64, "u1", 6)]
)
def test_a_film_gives_its_stored_bits_alone(values, dtype, bits, syntax):
    film = holding(radiograph(RAMP), with_bits_above(values, dtype, bits), syntax, bits, bits - 1)
    assert np.array_equal(decode(film), values)


@SYNTAXES
def test_every_frame_is_masked_above_a_high_bit_that_leaves_low_bits_unused(syntax):
    frames = np.stack([RAMP, RAMP.T])
    film = holding(radiograph(RAMP), with_bits_above(frames << 2, "u2", 14), syntax, high_bit=13)
    assert np.array_equal(list(decode_frames(film, 2)), frames)


@SYNTAXES
@pytest.mark.parametrize(("dtype", "intercept"), [("u2", -1024), ("i2", 0)])
def test_a_ct_keeps_its_hounsfield_units(dtype, intercept, syntax):
    slices = []
    for one in ct_series():
        stored = one.pixel_array * float(one.RescaleSlope) + float(one.RescaleIntercept) - intercept
        changed(one, RescaleSlope=1, RescaleIntercept=intercept)
        slices.append(holding(one, with_bits_above(stored, dtype), syntax))
    assert np.array_equal(read_series(slices).volume.hu, read_series(ct_series()).volume.hu)


@pytest.mark.parametrize(("values", "dtype"), [(RAMP, "u2"), (RAMP - 2048, "i2")])
def test_a_lossy_codec_that_overshoots_turns_no_white_to_black(values, dtype):
    edges = np.where(RAMP % 23 < 9, values.max(), values.min()).astype(dtype)
    film = holding(radiograph(RAMP), edges, uid.JPEG2000, j2k_psnr=[70])
    assert film.pixel_array.max() > values.max()
    assert np.abs(decode(film).astype(int) - edges).max() < 256
