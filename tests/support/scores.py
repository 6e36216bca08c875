"""Scored films made from boxes, with no files and no model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kubnode.datasets import Case, Extent, Label, LabelledStone
from kubnode.evaluation.scoring import score_film
from kubnode.findings import Analysis, Film, FilmStone, Outcome, Site
from kubnode.geometry import Mask
from tests.support.datasets import SHAPE, texture
from tests.support.results import IDENTITY, disc

FILM = Film(texture(0).astype(np.uint16), (1.0, 1.0))


@dataclass(frozen=True)
class GivenCase(Case):
    given: tuple = ()

    def stones(self):
        return self.given


def box(top, left, height=10, width=10):
    return Mask(top, left, np.ones((height, width), bool))


def stone(mask, site=Site.KIDNEY, mm=8.0, contrast=3.0, shape=None):
    return LabelledStone(mask, site, mm, contrast, shape)


def boxed(mask):
    return LabelledStone(mask, extent=Extent.BOX)


def pointed(row, column):
    return LabelledStone(disc(row - 2, column - 2, 5), extent=Extent.POINT)


def mark(mask, score=0.9, site=Site.KIDNEY, mm=8.0):
    return FilmStone(1, None, site, None, mm, mm, score, mask)


def scored(stones=(), marks=(), label=None, patient="p", outcome=None, film=FILM):
    label = label or (Label.STONE if stones else Label.NORMAL)
    case = GivenCase("film", Path(), label, SHAPE, patient, given=tuple(stones))
    outcome = outcome or (Outcome.STONES if marks else Outcome.NO_STONE_DETECTED)
    return score_film(case, film, Analysis(outcome, IDENTITY, tuple(marks)))
