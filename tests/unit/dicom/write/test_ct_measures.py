"""A CT stone's planning measurements and its level reach every result type."""

from dataclasses import replace

import numpy as np
import pytest

from kubnode.findings import Certainty, CtStone, Level, Side, Site, Subsite, in_report_order
from kubnode.geometry import VoxelMask
from kubnode.pipeline import process_series
from tests.support.results import Dictated, assert_valid, run
from tests.support.series import ct_series


def stone(column, side, site, level=None, **more):
    mask = VoxelMask((3, 18, column), np.ones((2, 3, 3), bool))
    return CtStone(
        0, side, site, level, 9.0, 120.0, 800, 900, 0.9, mask, axial_mm=7.04, craniocaudal_mm=8.5, **more
    )


RENAL = stone(5, Side.RIGHT, Site.KIDNEY, subsite=Subsite.INTERPOLAR_REGION, skin_to_stone_mm=93.4)
URETERIC = stone(25, Side.LEFT, Site.URETER, Level.LOWER, subsite=Subsite.URETEROVESICAL_JUNCTION)
POSSIBLE = stone(
    15, Side.RIGHT, Site.URETER, Level.LOWER, certainty=Certainty.POSSIBLE, alternative="phlebolith"
)


@pytest.fixture(scope="module")
def result():
    return process_series(ct_series(), Dictated(in_report_order([RENAL, POSSIBLE, URETERIC])))


def test_the_entry_lists_ureteric_stones_first_and_counts_possible_ones_apart(result):
    entry = result.summary()
    keys = "number", "certainty", "alternative", "subsite", "axial_mm", "craniocaudal_mm", "skin_to_stone_mm"
    assert [[each[key] for key in keys] for each in entry["stones"]] == [
        [1, "probable", None, "ureterovesical_junction", 7.0, 8.5, None],
        [2, "possible", "phlebolith", None, 7.0, 8.5, None],
        [3, "probable", None, "interpolar_region", 7.0, 8.5, 93],
    ]
    assert entry["burden_mm3"] == 240
    assert entry["by_side"] == {
        "right": {"stones": 1, "possible": 1, "volume_mm3": 120},
        "left": {"stones": 1, "possible": 0, "volume_mm3": 120},
    }


def test_the_objects_hold_the_measurements_and_the_entrys_report(result, tmp_path):
    assert_valid(result.objects, tmp_path)
    tree = run("dsrdump", "+Pl", tmp_path / "sr.dcm")
    for item in (
        '"Largest axial diameter")="7.0"',
        '"Craniocaudal size")="8.5"',
        '"Skin-to-stone distance")="93',
        '"Volume of probable stones on this side")="120.0"',
        "Ureterovesical junction",
        "CT Abdomen",
    ):
        assert item in tree
    assert all(line in tree for line in result.summary()["report"].splitlines() if not line.isupper())
    _, possible, renal = result.objects["seg"].SegmentSequence
    assert possible.SegmentDescription.endswith("It may instead be a phlebolith.")
    assert "7.0 x 8.5 mm" in renal.SegmentDescription and "skin to stone 93 mm" in renal.SegmentDescription


def test_possible_stones_alone_have_no_burden(tmp_path):
    result = process_series(ct_series(), Dictated((replace(POSSIBLE, number=1),)))
    assert_valid({"sr": result.objects["sr"]}, tmp_path)
    assert result.objects["sr"].SeriesDescription == "AI research: 1 possible stone"
    assert "Total" not in run("dsrdump", "+Pl", tmp_path / "sr.dcm")
