from dataclasses import replace
from itertools import cycle, product

import cv2
import numpy as np
import pytest
from PIL import ImageDraw

from kubnode.dicom.read.ct.series import read_series
from kubnode.findings import (
    Analysis,
    Certainty,
    CtStone,
    Film,
    FilmStone,
    Level,
    ModelIdentity,
    Outcome,
    SeriesExtent,
    Side,
    SideBasis,
    Site,
    SizeBasis,
)
from kubnode.geometry import Mask, Orientation, VoxelMask
from kubnode.report.pictures import style
from kubnode.report.pictures.ct import draw_key_images, draw_overview
from kubnode.report.pictures.page import FILM_BOX, GUTTER, draw_overlay
from kubnode.report.text import RESEARCH_USE, describe_size, limits, report, statements
from tests.support.series import ct_series

MODEL = ModelIdentity("kub", "1.2", "0" * 64, 0.5)
SHAPE = (FILM_BOX[0], 900)  # shown pixel for pixel


def scene(count=1, radius=8):
    """A noisy film whose stones, alone, are white."""
    pixels = np.random.default_rng(0).integers(1000, 2000, SHAPE, dtype=np.uint16)
    disc = cv2.circle(np.zeros((2 * radius + 1,) * 2, np.uint8), (radius, radius), radius, 1, -1) > 0
    stones = []
    for index in range(count):
        mask = Mask(200 + index // 5 * (2 * radius + 5), 600 + index % 5 * (2 * radius + 5), disc)
        pixels[mask.box][disc] = 4000
        stones.append(FilmStone(index + 1, Side.LEFT, Site.KIDNEY, None, 5.0 + index, 4.0, 0.9, mask))
    outcome = Outcome.STONES if count else Outcome.NO_STONE_DETECTED
    analysis = Analysis(
        outcome, MODEL, tuple(stones), size_basis=SizeBasis.DETECTOR, side_basis=SideBasis.TAG
    )
    return Film(pixels, (0.4, 0.4), SizeBasis.DETECTOR), analysis


def film_part(picture):
    return picture[: SHAPE[0], GUTTER : GUTTER + SHAPE[1]]


def coloured(picture):
    return picture[..., 0].astype(int) - picture[..., 2] > 60


@pytest.fixture
def written(monkeypatch):
    """Each piece of text as it is drawn. Fails on one that leaves the picture or touches another."""
    pieces, canvases, draw_text = [], {}, ImageDraw.ImageDraw.text

    def record(draw, xy, text, fill, font, anchor, **options):
        left, top, right, bottom = draw.textbbox(xy, text, font, anchor)
        assert 0 <= left <= right <= draw.im.size[0] and 0 <= top <= bottom <= draw.im.size[1], text
        boxes = canvases.setdefault(draw.im.size, [])  # numbers are drawn on the view, before it is pasted
        assert not any(left < r and x < right and top < b and y < bottom for x, y, r, b in boxes), text
        boxes.append((left, top, right, bottom))
        pieces.append(" ".join(text.split()))
        draw_text(draw, xy, text, fill, font, anchor, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    return pieces


@pytest.mark.parametrize("count", [0, 1, 8, 15, 40])
def test_every_statement_and_every_stone_is_written_legibly(count, written):
    film, analysis = scene(count)
    not_assessed = ("bladder", "part of the left kidney", "part of the right kidney", "the lower ureters")
    analysis = replace(analysis, side_basis=SideBasis.ASSUMED, not_assessed=not_assessed)
    draw_overlay(film, analysis)
    for statement in statements(analysis):
        assert statement in " ".join(written)
    for stone in analysis.stones:
        assert describe_size(stone) in written
        assert written.count(str(stone.number)) == 3  # on the film, in the table, under its inset


def test_stones_beyond_the_table_are_still_counted_and_numbered(written):
    film, analysis = scene(50, radius=15)
    draw_overlay(film, analysis)
    assert "All 50 are outlined; only the first 45 are listed here." in written
    assert "50" in written


def test_an_outline_surrounds_its_stone():
    film, analysis = scene()
    marks = coloured(film_part(draw_overlay(film, analysis))).astype(np.uint8)
    _, regions = cv2.connectedComponents(1 - marks, connectivity=4)
    inside, stone = regions == regions[208, 608], analysis.stones[0].source_mask
    assert inside[stone.on(SHAPE)].all()
    assert inside.sum() < 4 * stone.area


def test_a_possible_stone_is_dashed_and_named(written):
    film, analysis = scene(radius=15)
    stones = (replace(analysis.stones[0], certainty=Certainty.POSSIBLE),)
    marks = coloured(film_part(draw_overlay(film, replace(analysis, stones=stones))))
    assert cv2.connectedComponents(marks.astype(np.uint8))[0] > 8
    assert {"1 possible stone on this image.", "0.90 possible"} <= set(written)


@pytest.mark.parametrize("count", [3, 24])
def test_the_whole_report_is_legible_with_stones_in_every_organ(count, written):
    film, analysis = scene(count)
    places = cycle(product(Certainty, [*Side, None], Site))
    stones = [
        replace(stone, certainty=certainty, side=side, site=site)
        for stone, (certainty, side, site) in zip(analysis.stones, places, strict=False)
    ]
    analysis = replace(analysis, stones=tuple(stones), not_assessed=("part of the bladder",))
    draw_overlay(film, analysis)
    said = report(analysis)
    assert all(line in " ".join(written) for line in (*said.findings, *said.impression))


def test_nothing_is_drawn_over_a_stone_even_in_a_cluster():
    film, analysis = scene(15)
    shown = film_part(draw_overlay(film, analysis))
    for stone in analysis.stones:
        assert (shown[stone.source_mask.on(SHAPE)] == 255).all()


def test_the_inset_is_magnified_and_has_no_outline():
    film, analysis = scene()
    insets = draw_overlay(film, analysis)[240:740, 2 * GUTTER + SHAPE[1] :]
    assert (insets.min(axis=2) > 200).sum() == pytest.approx(
        16 * analysis.stones[0].source_mask.area, rel=0.15
    )
    assert not coloured(insets).any()


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_the_picture_is_upright_and_square_however_the_film_is_stored(turns, mirrored):
    film, analysis = scene(2)
    orientation = Orientation(turns, mirrored)
    store = orientation.inverse
    spacing = (0.4, 0.2) if store.swaps_axes else (0.2, 0.4)
    stored = replace(film, pixels=store.apply(film.pixels.repeat(2, axis=0)).copy(), spacing_mm=spacing)
    stones = []
    for stone in analysis.stones:
        mask = Mask.of(store.apply(stone.source_mask.on(SHAPE).repeat(2, axis=0)))
        stones.append(replace(stone, source_mask=mask))
    picture = film_part(
        draw_overlay(stored, replace(analysis, stones=tuple(stones), orientation=orientation))
    )
    expected = film_part(draw_overlay(film, analysis))
    near_marks = cv2.dilate(coloured(expected).astype(np.uint8), np.ones((7, 7), np.uint8)) > 0
    assert coloured(picture).any()
    assert not (coloured(picture) & ~near_marks).any()
    assert np.abs(picture.astype(int) - expected)[~near_marks].mean() < 2


@pytest.mark.parametrize(
    ("basis", "marks"),
    [(SideBasis.TAG, ["R", "L"]), (SideBasis.ASSUMED, ["R?", "L?"]), (SideBasis.UNKNOWN, [])],
)
def test_side_marks_claim_no_more_than_is_known(basis, marks, written):
    film, analysis = scene(0)
    draw_overlay(film, replace(analysis, side_basis=basis))
    assert [text for text in written if text.rstrip("?") in ("R", "L")] == marks


def test_r_is_on_the_left_of_the_picture():
    picture = draw_overlay(*scene(0))
    ink = [picture[: SHAPE[0], left : left + GUTTER].sum() for left in (0, GUTTER + SHAPE[1])]
    assert ink[0] > 1.4 * ink[1] > 0


@pytest.mark.parametrize("spacing_mm", [None, (0.4, 0.4)], ids=["absent", "not believed"])
def test_no_spacing_means_no_millimetres(spacing_mm, written):
    film, analysis = scene()
    stones = (replace(analysis.stones[0], long_axis_mm=None, short_axis_mm=None),)
    draw_overlay(Film(film.pixels, spacing_mm), replace(analysis, stones=stones, size_basis=None))
    assert "not measured" in written
    assert not [text for text in written if "mm" in text]


@pytest.mark.parametrize("shape", [None, SHAPE, (1, 1), (3, 9000), (9000, 3)])
def test_not_analysed_gives_its_reason_and_no_side(shape, written):
    film = shape and Film(np.zeros(shape, np.uint16))
    reason = "The pixel data is cut short. " + "W" * 5000
    picture = draw_overlay(film, Analysis(Outcome.FAILED, MODEL, reason=reason, side_basis=SideBasis.TAG))
    assert picture.dtype == np.uint8
    assert {"Not analysed.", "This is not a negative result.", RESEARCH_USE} <= set(written)
    assert any(text.startswith("The pixel data is cut short.") for text in written)
    assert "R" not in written


def test_a_stone_in_the_corner_is_marked():
    film, analysis = scene()
    corner = replace(analysis.stones[0], source_mask=Mask(0, 0, np.ones((1, 1), bool)))
    shown = film_part(draw_overlay(film, replace(analysis, stones=(corner,))))
    assert (shown[:70, :70] == style.STONE).all(axis=2).sum() > 300


def ct_scene(count):
    """With the longest words that a stone can have."""
    stones = []
    for at in range(count):
        mask = VoxelMask((2 * (at // 5), 18, 9 * (at % 5)), np.ones((1, 1, 1), bool))
        place = Side.RIGHT, Site.URETER, Level.MIDDLE
        stones.append(CtStone(at + 1, *place, 100.0, 150_000, 2000, 3071, 0.9, mask, cut_by_edge=True))
    not_assessed = ("bladder", "part of the left kidney", "part of the right kidney", "the lower ureters")
    analysis = Analysis(Outcome.STONES, MODEL, tuple(stones), None, not_assessed, side_basis=SideBasis.TAG)
    return read_series(ct_series()), replace(
        analysis, is_ct=True, extent=SeriesExtent(1234, 2000, 0.625, 650, True)
    )


@pytest.mark.parametrize("count", [1, 15, 46])
def test_a_cts_overview_is_legible(count, written):
    series, analysis = ct_scene(count)
    draw_overview(series, analysis)
    assert all(statement in " ".join(written) for statement in statements(analysis))
    assert written.count("at least 150000 mm3") == min(count, 45)


def test_a_key_image_is_legible_and_stands_on_its_own(written):
    series, analysis = ct_scene(2)
    next(draw_key_images(series, analysis))
    said = ["Stone 1 Right middle ureter.", "Bone", *limits(analysis), RESEARCH_USE]
    assert all(statement in " ".join(written) for statement in said)
