"""A side marker in an overlay plane shows in the results as it does on the source."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest
from pydicom import uid

from kubnode.dicom.read.overlay_planes import read_overlay_planes
from kubnode.geometry import Orientation
from kubnode.pipeline import examine_film, process_dataset
from kubnode.report.pictures.page import GUTTER
from tests.support import films
from tests.support.results import Dictated, assert_valid, picture, run

SHAPE = (300, 245)
MARKER = cv2.putText(np.zeros((41, 35), np.uint8), "R", (3, 35), cv2.FONT_HERSHEY_SIMPLEX, 1.4, 1, 3) > 0


def film():
    return films.radiograph(picture(*SHAPE))


def with_plane(dataset, bits=MARKER, origin=(101, 151), group=0x6000, kind="G"):
    packed = np.packbits(bits, bitorder="little").tobytes()
    for element, vr, value in [
        (0x0010, "US", bits.shape[0]),
        (0x0011, "US", bits.shape[1]),
        (0x0040, "CS", kind),
        (0x0050, "SS", list(origin)),
        (0x0100, "US", 1),
        (0x0102, "US", 0),
        (0x3000, "OW", packed + bytes(len(packed) % 2)),
    ]:
        dataset.add_new((group, element), vr, value)
    return dataset


def placed(*origins):
    grid = np.zeros(np.add(SHAPE, 200), bool)
    for row, column in origins:
        grid[row + 99 : row + 140, column + 99 : column + 134] |= MARKER
    return grid[100:-100, 100:-100]


def drawn(dataset):
    return read_overlay_planes(dataset, SHAPE).pixels > 0


@dataclass(frozen=True)
class Turning(Dictated):
    orientation: Orientation = None

    def analyze(self, film):
        return replace(super().analyze(film), orientation=self.orientation)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_marker_turns_with_the_film_in_the_capture(turns, mirrored):
    model = Turning((), orientation=Orientation(turns, mirrored))
    plain, marked = (process_dataset(one, model, ()).overlay for one in (film(), with_plane(film())))
    upright = model.orientation.apply(placed((101, 151)))
    rows = 1188 if not turns % 2 else round(1400 * SHAPE[1] / SHAPE[0])
    columns, top = round(rows * upright.shape[1] / upright.shape[0]), (1188 - rows) // 2
    box = slice(top, top + rows), slice(GUTTER, GUTTER + columns)
    expected = cv2.resize(upright.astype(np.float32), (columns, rows))
    assert marked[box][expected > 0.99].min() > 200
    assert not (marked != plain)[box][cv2.dilate(expected, np.ones((7, 7))) == 0].any()


def test_a_line_of_one_pixel_survives_the_shrinking_of_a_large_film():
    large = films.radiograph(picture(3000, 500))
    plain = process_dataset(large, Dictated(()), ()).overlay
    marked = process_dataset(with_plane(large, np.ones((1, 300), bool)), Dictated(()), ()).overlay
    assert ((marked > 200) & (plain < 200))[..., 0].any(axis=0).sum() > 50


@pytest.mark.parametrize("origin", [(1, 1), (-9, -12), (280, 230), (0, 0), (-60, 5), (5, 260)])
def test_a_plane_lies_at_its_origin_and_is_cut_at_the_films_edge(origin):
    assert np.array_equal(drawn(with_plane(film(), origin=origin)), placed(origin))


def test_every_plane_shows_under_the_presentation_state(tmp_path):
    source = with_plane(with_plane(film()), origin=(200, 9), group=0x601E)
    assert np.array_equal(drawn(source), placed((101, 151), (200, 9)))
    objects = process_dataset(source, Dictated()).objects
    assert_valid(objects, tmp_path)
    assert "Test passed" in run("dcmpschk", tmp_path / "gsps.dcm")
    state = objects["gsps"]
    layers = {layer.GraphicLayer for layer in state.GraphicLayerSequence}
    assert {state[group, 0x1001].value for group in (0x6000, 0x601E)} <= layers


def test_the_model_sees_no_plane():
    plain, marked = (examine_film(one, Dictated()).film.pixels for one in (film(), with_plane(film())))
    assert np.array_equal(plain, marked)


def test_a_corrected_marker_makes_a_new_result():
    source = film()
    keys = [process_dataset(with_plane(source, bits), Dictated(), ()).key for bits in (MARKER, MARKER[::-1])]
    assert keys[0] != keys[1]


def test_a_region_is_outlined_so_that_it_hides_nothing():
    assert drawn(with_plane(film(), np.ones((10, 10), bool), kind="R")).sum() == 36


def test_a_big_endian_plane_is_read_by_words():
    source = with_plane(film())
    source.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    source[0x60003000].value = np.frombuffer(source[0x60003000].value, "<u2").astype(">u2").tobytes()
    assert np.array_equal(drawn(source), placed((101, 151)))


def test_a_plane_in_a_spare_bit_of_the_pixels_is_read():
    source = with_plane(film(), placed((101, 151)), (1, 1))
    del source[0x60003000]
    source[0x60000100].value, source[0x60000102].value = 16, 13
    source.PixelData = (source.pixel_array | placed((101, 151)) << 13).astype("<u2").tobytes()
    assert np.array_equal(drawn(source), placed((101, 151)))


@pytest.mark.parametrize(
    ("element", "vr", "value"),
    [
        (0x3000, "OW", b"\xff\xff"),
        (0x3000, "OW", None),
        (0x0010, "US", None),
        (0x0010, "US", 65535),
        (0x0011, "US", 0),
        (0x0011, "LO", "wide"),
        (0x0050, "SS", 7),
        (0x0050, "SS", [32767, -32768]),
    ],
)
def test_a_damaged_plane_costs_neither_the_result_nor_another_plane(element, vr, value):
    source = with_plane(with_plane(film()), origin=(200, 9), group=0x6002)
    source.add_new((0x6000, element), vr, value)
    assert process_dataset(films.reread(source), Dictated(), ["gsps"]).objects["gsps"][0x60021001].value
    assert drawn(films.reread(source))[placed((200, 9))].all()
