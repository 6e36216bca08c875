"""A stone that has only a box, a point or a label is never learnt as background."""

import cv2
import pytest

from kubnode.datasets import DatasetOptions, read_dataset
from kubnode.inference.bundle import open_bundle, shipped_folder
from kubnode.inference.runtime import load_network
from kubnode.kub.anatomy import find_anatomy
from kubnode.phantom.kub import make_phantom
from kubnode.training.common.errors import TrainingError
from kubnode.training.kub import corpus
from kubnode.training.refit.candidates import labelled_candidates
from tests.support.public_phantoms import SPACING_MM

TABLES = {
    "boxes.csv": ("xmin,ymin,xmax,ymax", lambda mask: (mask.left, mask.top, mask.right, mask.bottom)),
    "points.csv": ("row,column", lambda mask: map(round, mask.centre)),
}


def film_with(folder, table, text):
    cv2.imwrite(str(folder / "a.png"), make_phantom(100, spacing_mm=SPACING_MM).pixels)
    (folder / table).write_text(text)
    return read_dataset(folder, DatasetOptions(spacing_mm=SPACING_MM))


@pytest.mark.parametrize("table", TABLES)
def test_the_network_learns_each_middle_and_ignores_the_rest_and_the_scorer_learns_the_stones(
    tmp_path, table
):
    masks, (headings, place) = (
        [one.mask for one in make_phantom(100, spacing_mm=SPACING_MM).stones],
        TABLES[table],
    )
    rows = [f"a.png,{','.join(map(str, place(mask)))}" for mask in masks]
    cases = film_with(tmp_path, table, "\n".join([f"file,{headings}", *rows]))
    bundle = open_bundle(shipped_folder("kub"))
    anatomy, gate = load_network(bundle, "anatomy"), bundle.manifest.gate

    [film] = corpus.cache_cases(corpus.declared(cases), anatomy, 0.5, tmp_path / "cache", gate)

    working = find_anatomy(cases[0].film(), anatomy, gate).working(0.5)
    assert len(film.stones) == len(masks)
    for mask in masks:
        marks = film.marks()[working.from_source(mask, cases[0].shape) > 0]
        assert ((marks == corpus.DOUBTFUL) | (marks >= corpus.STONE / 2)).all()
        assert (marks == corpus.STONE).any()
    [found] = labelled_candidates(bundle, cases)
    assert {stone for one in found.candidates for stone in one.finds} == set(range(len(masks)))


def test_a_film_labelled_stone_as_a_whole_is_not_trained_on(tmp_path):
    cases = film_with(tmp_path, "index.csv", "file,label\na.png,stone")
    with pytest.raises(TrainingError, match="no film for training"):
        corpus.declared(cases)
    assert not labelled_candidates(open_bundle(shipped_folder("kub")), cases)[0].located
