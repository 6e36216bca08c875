"""However many stones there are, the Segmentation stays small and holds them all."""

import tracemalloc
from dataclasses import replace

import highdicom as hd
import numpy as np
import pytest

from kubnode.dicom.write.header import Header
from kubnode.dicom.write.origin import is_unedited_segmentation
from kubnode.dicom.write.seg import encode_film_segmentation
from kubnode.findings import Analysis, CtStone, Film, Outcome, Side, Site
from kubnode.geometry import VoxelMask
from kubnode.pipeline import process_series
from tests.support.films import radiograph, reread
from tests.support.results import IDENTITY, STONES, Dictated, assert_valid, disc, picture
from tests.support.series import ct_series

PLACES = [(side, site) for site in (Site.KIDNEY, Site.URETER) for side in Side] + [(None, Site.BLADDER)]
MIB = 2**20


def film_stones(count):
    return tuple(
        replace(STONES[0], number=n + 1, side=side, site=site, source_mask=disc(70 * n, 60 * n, 40))
        for n, (side, site) in enumerate((PLACES * 10)[:count])
    )


def segmentation(stones, shape):
    header = Header(radiograph(picture()), Analysis(Outcome.STONES, IDENTITY, stones), "key")
    return encode_film_segmentation(header, Film(np.broadcast_to(np.uint16(0), shape), (0.1, 0.1)))


@pytest.mark.parametrize(("shape", "segments"), [((4240, 3480), 5), ((9000, 7000), 1)])
def test_fifty_stones_on_a_large_film_all_fit(shape, segments, tmp_path):
    stones = film_stones(50)
    segmentation(stones[:1], (99, 99))  # highdicom loads its tables
    tracemalloc.start()
    seg = segmentation(stones, shape)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(seg.PixelData) <= 32 * MIB
    assert peak < 64 * MIB
    assert_valid({"seg": seg}, tmp_path)
    read = hd.seg.segread(tmp_path / "seg.dcm")
    assert (read.number_of_segments, read.SegmentsOverlap) == (segments, "NO")
    frames = read.pixel_array.reshape(segments, *shape)
    for at, stone in enumerate(stones):
        assert np.array_equal(frames[at % segments][stone.source_mask.box], stone.source_mask.pixels)
    assert np.count_nonzero(frames) == sum(stone.source_mask.area for stone in stones)
    assert is_unedited_segmentation(read)


def test_a_shared_segment_names_a_place_only_if_all_its_stones_are_there():
    by_place, [whole] = (
        segmentation(film_stones(50), shape).SegmentSequence for shape in ((4240, 3480), (9000, 7000))
    )
    assert by_place[0].SegmentLabel == f"10 stones: project over the {PLACES[0][0]} kidney"
    assert whole.SegmentLabel == "50 stones"
    assert "AnatomicRegionSequence" not in whole


def test_fifteen_stones_on_a_full_size_film_keep_a_segment_each():
    seg = segmentation(film_stones(15), (4240, 3480))
    assert [one.TrackingID for one in seg.SegmentSequence] == [f"Stone {n}" for n in range(1, 16)]


def test_many_stones_on_a_ct_all_fit(tmp_path):
    slices = ct_series(range(0, -36, -3), shape=(512, 512), spacing=(0.7, 0.7))
    masks = [VoxelMask((1, 20 + 4 * n, 300), np.ones((10, 2, 2), bool)) for n in range(110)]
    stones = tuple(
        CtStone(n + 1, *PLACES[n % 5], None, 30, 50, 800, 900, 0.9, mask) for n, mask in enumerate(masks)
    )
    seg = reread(process_series(slices, Dictated(stones), ["seg"]).objects["seg"])
    assert (len(seg.SegmentSequence), seg.NumberOfFrames) == (5, 50)
    assert_valid({"seg": seg}, tmp_path)
    uids = [one.SOPInstanceUID for one in slices[1:11]]
    read = hd.seg.Segmentation.from_dataset(seg).get_pixels_by_source_instance(uids, combine_segments=True)
    expected = sum(
        (n % 5 + 1) * mask.on((12, 512, 512))[1:11].astype(np.uint8) for n, mask in enumerate(masks)
    )
    assert np.array_equal(read, expected)
