"""The logic around the networks, with a stand-in for each that reads a simple drawing."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest

from kubnode.findings import Certainty, Film, Level, ModelIdentity, Outcome, Side, SideBasis, Site, SizeBasis
from kubnode.geometry import Orientation
from kubnode.inference.components import components
from kubnode.inference.kub_parameters import KUB_NETWORK_ONLY, KubGate
from kubnode.kub.anatomy import PLACE_UNIT_MM, ViewClass
from kubnode.kub.model import KubModel

WHOLE = (-240, 190)
HALF_WIDTH = 170


def drawing(*places, span=WHOLE, radius=4):
    """One pixel to the millimetre, darker towards the feet, with a bright disc at each atlas place."""
    shape = span[1] - span[0], 2 * HALF_WIDTH
    pixels = np.linspace(900, 300, shape[0])[:, None] + np.random.default_rng(0).uniform(0, 200, shape)
    pixels = pixels.astype(np.uint16)
    for x, y in places:
        cv2.circle(pixels, (x + HALF_WIDTH, y - span[0]), radius, 9000, -1)
    return Film(pixels, (1.0, 1.0), SizeBasis.DETECTOR, Orientation(), SideBasis.TAG)


@dataclass
class DrawnAnatomy:
    span: tuple = WHOLE
    view: ViewClass = ViewClass.FRONTAL

    def __call__(self, batch):
        cells = (np.arange(32) + 0.5) / 32
        grid = np.dstack(np.meshgrid((2 * cells - 1) * HALF_WIDTH, np.interp(cells, [0, 1], self.span)))
        turns = [[np.rot90(image[..., 0], turn)[:40].mean() * 20 for turn in range(4)] for image in batch]
        views = 9.0 * (np.array(list(ViewClass)) == self.view)
        return [
            np.array([grid / PLACE_UNIT_MM] * len(batch)),
            np.array([views] * len(batch)),
            np.array(turns),
        ]


@dataclass
class BrightDiscs:
    spacing_mm: float = 1.0
    lowest_mm: float = np.inf

    def detect(self, working, anatomy):
        return components(np.float32(working.image > 0.999) * np.float32(0.8), smallest_px=12)


def analyze(film, anatomy=None, detector=None, threshold=0.5, probable=0.0):
    identity = ModelIdentity("drawn", "1", "0", threshold, probable)
    return KubModel(
        identity, "cpu", anatomy or DrawnAnatomy(), KubGate(), detector or BrightDiscs(), KUB_NETWORK_ONLY
    ).analyze(film)


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ((-80, -120), (Side.RIGHT, Site.KIDNEY, None)),
        ((70, -190), (Side.LEFT, Site.KIDNEY, None)),
        ((43, -70), (Side.LEFT, Site.URETER, Level.UPPER)),
        ((-41, 25), (Side.RIGHT, Site.URETER, Level.MIDDLE)),
        ((28, 126), (Side.LEFT, Site.URETER, Level.LOWER)),
        ((-12, 130), (None, Site.BLADDER, None)),
    ],
)
def test_a_stone_is_named_by_where_it_projects(place, expected):
    [stone] = analyze(drawing(place)).stones
    assert (stone.side, stone.site, stone.level) == expected
    assert stone.long_axis_mm == pytest.approx(9, abs=1)


@pytest.mark.parametrize(("probable", "expected"), [(0.7, Certainty.PROBABLE), (0.9, Certainty.POSSIBLE)])
def test_a_mark_under_the_probable_threshold_is_only_possible(probable, expected):
    [stone] = analyze(drawing((-80, -120)), probable=probable).stones
    assert stone.certainty is expected


def test_nothing_is_marked_outside_the_urinary_tract():
    assert analyze(drawing((0, -100), (130, 30))).outcome is Outcome.NO_STONE_DETECTED


def test_a_score_under_the_threshold_is_no_stone():
    assert analyze(drawing((80, -120)), threshold=0.9).outcome is Outcome.NO_STONE_DETECTED


def test_stones_are_numbered_ureteric_first_and_right_before_left():
    stones = analyze(drawing((0, 130), (70, -190), (-41, 25), (-80, -120))).stones
    assert [(stone.number, stone.side, stone.site) for stone in stones] == [
        (1, "right", "ureter"),
        (2, "right", "kidney"),
        (3, "left", "kidney"),
        (4, None, "bladder"),
    ]


@pytest.mark.parametrize("turns", range(4))
def test_a_turned_film_with_no_tag_is_brought_upright(turns):
    film = drawing((-80, -120))
    turned = replace(
        film, pixels=np.rot90(film.pixels, turns), orientation=None, side_basis=SideBasis.ASSUMED
    )
    [stone] = analyze(turned).stones
    assert stone.side is Side.RIGHT
    assert (turned.pixels[stone.source_mask.box][stone.source_mask.pixels] == 9000).all()


@pytest.mark.parametrize("stated", [Orientation(1), Orientation(2), Orientation(3, mirrored=True)])
def test_a_tag_that_is_wrong_about_the_head_gives_no_side(stated):
    analysis = analyze(replace(drawing((-80, -120)), orientation=stated))
    assert [(stone.side, stone.site) for stone in analysis.stones] == [(None, Site.KIDNEY)]
    assert analysis.side_basis is SideBasis.UNKNOWN


@pytest.mark.parametrize("spacing", [None, (0.1, 0.1), (3.0, 3.0)])
def test_no_size_is_given_without_a_believable_spacing(spacing):
    analysis = analyze(
        replace(drawing((-80, -120)), spacing_mm=spacing, size_basis=spacing and SizeBasis.DETECTOR)
    )
    assert [stone.long_axis_mm for stone in analysis.stones] == [None]
    assert analysis.size_basis is None


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        (WHOLE, ()),
        ((-240, 70), ("lower ureters", "bladder")),
        ((-20, 190), ("kidneys", "upper ureters")),
        ((-150, 190), ("part of the kidneys",)),
    ],
)
def test_what_is_out_of_view_is_not_assessed(span, expected):
    assert analyze(drawing(span=span), DrawnAnatomy(span)).not_assessed == expected


@pytest.mark.parametrize("grey", [0, 1300])
def test_what_a_shield_hides_is_not_assessed(grey):
    film = drawing()
    cv2.circle(film.pixels, (HALF_WIDTH, 135 - WHOLE[0]), 42, grey, -1)
    assert "bladder" in analyze(film).not_assessed


def test_what_the_detector_does_not_search_is_not_assessed():
    analysis = analyze(drawing(), detector=BrightDiscs(lowest_mm=0))
    assert analysis.not_assessed == ("middle ureters", "lower ureters", "bladder")


def test_a_stone_at_the_edge_is_said_to_be_cut():
    span = (-150, 190)
    stones = analyze(drawing((-80, -148), (80, -100), span=span), DrawnAnatomy(span)).stones
    assert [stone.cut_by_edge for stone in stones] == [True, False]


@pytest.mark.parametrize("view", [view for view in ViewClass if view is not ViewClass.FRONTAL])
def test_what_cannot_be_analysed_is_skipped_with_a_reason(view):
    analysis = analyze(drawing((-80, -120)), DrawnAnatomy(view=view))
    assert (analysis.outcome, analysis.stones) == (Outcome.SKIPPED, ())
    assert analysis.reason
    assert analysis.abdominal == (view is not ViewClass.OTHER)


@pytest.mark.parametrize(("lead", "outcome"), [(0.5, Outcome.STONES), (3, Outcome.SKIPPED)])
@pytest.mark.parametrize("view", [ViewClass.LATERAL, ViewClass.CONTRAST])
def test_a_film_with_an_orderly_map_is_analysed_unless_it_is_plainly_lateral_or_contrast(view, lead, outcome):
    def leaning(batch):
        places, views, turns = DrawnAnatomy()(batch)
        return [places, views + (9 + lead) * (np.array(list(ViewClass)) == view), turns]

    assert analyze(drawing((-80, -120)), leaning).outcome is outcome


def test_a_thumbnail_is_too_coarse_to_be_called_negative():
    analysis = analyze(Film(drawing().pixels[::3, ::3]))
    assert analysis.outcome is Outcome.SKIPPED
    assert "too coarse" in analysis.reason


def test_a_disorderly_map_is_reported_as_not_analysed():
    def disorderly(batch):
        places, views, turns = DrawnAnatomy()(batch)
        return [places + np.random.default_rng(len(batch)).normal(0, 0.4, places.shape), views, turns]

    analysis = analyze(drawing((-80, -120)), disorderly)
    assert (analysis.outcome, analysis.abdominal) == (Outcome.SKIPPED, True)
