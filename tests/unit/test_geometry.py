import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kubnode.dicom.read.orientation import read_orientation
from kubnode.dicom.write.seg import pack_masks
from kubnode.geometry import Mask, Orientation
from tests.support.films import item

orientations = st.builds(Orientation, st.integers(0, 3), st.booleans())
shapes = st.tuples(st.integers(1, 13), st.integers(1, 13))


def grids(shape):
    return arrays(bool, shape).filter(np.any)


@given(shapes.flatmap(grids))
def test_mask_keeps_exactly_its_pixels(grid):
    mask = Mask.of(grid)
    assert np.array_equal(mask.on(grid.shape), grid)
    assert mask.area == grid.sum()
    assert np.allclose(mask.centre, np.argwhere(grid).mean(axis=0))


@given(shapes.flatmap(grids), orientations)
def test_mask_turns_with_its_picture_and_comes_back(grid, orientation):
    shown = orientation.apply(grid)
    turned = orientation.apply_to_mask(Mask.of(grid), grid.shape)
    assert np.array_equal(turned.on(shown.shape), shown)
    assert np.array_equal(orientation.inverse.apply_to_mask(turned, shown.shape).on(grid.shape), grid)
    assert np.array_equal(orientation.inverse.apply(shown), grid)


@given(orientations)
def test_orientation_read_from_the_tag_puts_the_head_up_and_the_left_on_the_right(orientation):
    compass = np.array([[" ", "H", " "], ["R", " ", "L"], [" ", "F", " "]])
    stored = orientation.inverse.apply(compass)
    read, _ = read_orientation(item(PatientOrientation=[str(stored[1, 2]), str(stored[2, 1])]))
    assert np.array_equal(read.apply(stored), compass)


@given(shapes.flatmap(lambda shape: st.lists(grids(shape), min_size=1, max_size=4)))
def test_packed_masks_unpack_to_the_same_frames(frames):
    packed = pack_masks([Mask.of(frame) for frame in frames], frames[0].shape)
    bits = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")
    assert np.array_equal(bits[: np.size(frames)], np.ravel(frames))
    assert len(packed) % 2 == 0
    assert len(bits) - np.size(frames) < 16
