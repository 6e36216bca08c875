import shutil

import numpy as np
import pytest

from kubnode.datasets import DatasetOptions, read_dataset
from kubnode.inference.bundle import open_bundle, shipped_folder
from kubnode.inference.kub_parameters import KUB_FEATURES
from kubnode.kub.scoring import score_of
from kubnode.pipeline.models import load_kub_model
from kubnode.training.kub.scorer import (
    LOWEST,
    LOWEST_PROBABLE,
    FilmCandidates,
    choose_thresholds,
    find_candidates,
    refit,
)
from tests.support.public_phantoms import SPACING_MM, write_site_phantoms


@pytest.fixture
def bundle(tmp_path):
    return open_bundle(shutil.copytree(shipped_folder("kub"), tmp_path / "bundle"))


def candidate(logit, organ_distance_mm):
    return {**dict.fromkeys(KUB_FEATURES, 1.0), "views_logit": logit, "organ_distance_mm": organ_distance_mm}


def site_films(count, stones=2):
    """A site whose stones lie far from the organs, unlike those that the shipped scorer knows."""
    rng = np.random.default_rng(0)
    distances, is_stone = [20] * stones + [0, 0], [True] * stones + [False, False]
    return [
        FilmCandidates(
            f"{number:064x}",
            f"p{number}",
            bool(stones),
            [candidate(rng.normal(), mm) for mm in distances],
            is_stone,
        )
        for number in range(count)
    ]


def test_a_sites_labels_refit_the_scorer_and_leave_the_networks(bundle):
    films = site_films(40)
    fitted = refit(bundle, films).manifest
    stone, other = (score_of(candidate(0, mm), fitted.detector.scoring.scorer) for mm in (20, 0))
    assert other < fitted.threshold <= fitted.probable_threshold < stone
    assert fitted.networks == bundle.manifest.networks
    assert {film.fingerprint for film in films} <= set(fitted.training.films)


def test_films_with_no_stone_set_only_the_thresholds(bundle, capsys):
    fitted = refit(bundle, site_films(40, stones=0))
    assert fitted.manifest.detector == bundle.manifest.detector
    assert fitted.digest != bundle.digest
    assert "too few stones" in capsys.readouterr().out


def test_too_few_films_change_nothing(bundle):
    assert refit(bundle, site_films(19)).digest == open_bundle(shipped_folder("kub")).digest


def test_candidates_on_outlined_stones_are_the_true_ones(tmp_path):
    cases = read_dataset(write_site_phantoms(tmp_path, 1), DatasetOptions(spacing_mm=SPACING_MM))
    [film] = find_candidates(load_kub_model(), cases)
    true = [features for features, is_stone in zip(film.features, film.is_stone, strict=True) if is_stone]
    assert len(true) == len(cases[0].stones()) == 3
    assert all(features["views_logit"] > 0 for features in true)


def film_with(*is_stone):
    return FilmCandidates("", "", any(is_stone), [], is_stone)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([0.955, 0.805, 0.7, 0.7, 0.605, *[0.1] * 15], (0.61, 0.81)), ([0.1] * 20, (LOWEST, LOWEST_PROBABLE))],
)
def test_the_thresholds_are_the_lowest_that_keep_false_marks_rare_on_stone_free_films(scores, expected):
    films = [film_with(False)] * 20 + [film_with(True, False)] * 20
    assert choose_thresholds(films, [[score] for score in scores] + [[0.99, 0.99]] * 20) == expected
