from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from kubnode.findings import (
    Analysis,
    Certainty,
    EarlierResult,
    FilmStone,
    Level,
    ModelIdentity,
    Outcome,
    Side,
    SideBasis,
    Site,
    SizeBasis,
)
from kubnode.geometry import Mask
from kubnode.report import text

MODEL = ModelIdentity("kub", "1.2", "0" * 64, 0.5)
STONE = FilmStone(1, Side.LEFT, Site.URETER, Level.LOWER, 8.14, 5.0, 0.97, Mask(0, 0, np.ones((1, 1), bool)))
POSITIVE = Analysis(Outcome.STONES, MODEL, (STONE,), side_basis=SideBasis.TAG)
WEAK = replace(STONE, certainty=Certainty.POSSIBLE)
PARTIAL = Analysis(Outcome.NO_STONE_DETECTED, MODEL, not_assessed=("bladder",))


def test_a_negative_says_what_it_cannot_exclude():
    analysis = Analysis(Outcome.NO_STONE_DETECTED, MODEL, not_assessed=("bladder",), side_basis=SideBasis.TAG)
    assert " ".join(text.statements(analysis)).startswith(
        "No stone detected on this image. This does not exclude a stone. Not assessed: bladder."
    )


@pytest.mark.parametrize(
    ("analysis", "description"),
    [
        (POSITIVE, "AI research: 1 stone"),
        (replace(POSITIVE, stones=(STONE, STONE)), "AI research: 2 stones"),
        (replace(POSITIVE, stones=(STONE, WEAK)), "AI research: 1 stone, 1 possible"),
        (replace(POSITIVE, stones=(WEAK, WEAK)), "AI research: 2 possible stones"),
        (Analysis(Outcome.NO_STONE_DETECTED, MODEL), "AI research: no stone detected"),
        (PARTIAL, "AI research: part of tract only, no stone detected"),
        (Analysis(Outcome.SKIPPED, MODEL, reason="A lateral view."), "AI research: not analysed"),
        (Analysis(Outcome.FAILED, MODEL, reason="Cut short."), "AI research: not analysed"),
    ],
)
def test_every_outcome_is_described_with_the_model_and_the_research_line(analysis, description):
    assert text.series_description(analysis) == description
    assert text.statements(analysis)[-2:] == [
        "Model: kub 1.2, threshold 0.5.",
        "Research use. Not for diagnosis.",
    ]


def test_a_revised_negative_over_part_of_the_tract_fits_a_series_description():
    description = text.series_description(
        replace(PARTIAL, replaces=(EarlierResult("key", datetime.now(UTC), number=12),))
    )
    assert description == "AI research (revised 12): part of tract only, no stone detected"
    assert len(description) <= 64


def test_each_size_basis_reads_differently():
    said = {tuple(text.statements(replace(POSITIVE, size_basis=basis))) for basis in (*SizeBasis, None)}
    assert len(said) == 4


def test_a_stone_only_projects_over_its_site():
    assert text.describe_site(STONE) == "projects over the left lower ureter"
    assert text.describe_site(replace(STONE, side=None)) == "projects over the lower ureter"
    assert text.describe_site(replace(STONE, site=Site.BLADDER, level=None)) == "projects over the bladder"


def test_a_stone_cut_by_the_edge_is_sized_at_least():
    assert text.describe_size(STONE) == "8.1 mm"
    assert text.describe_size(replace(STONE, cut_by_edge=True)) == "at least 8.1 mm"
