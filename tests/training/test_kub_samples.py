from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from kubnode.findings import Site
from kubnode.geometry import Mask
from kubnode.inference.components import Candidate
from kubnode.kub import atlas
from kubnode.kub.anatomy import ViewClass
from kubnode.kub.measure import axes, contrast_to_noise
from kubnode.training.data import kub
from kubnode.training.data.kub.outlines import traced_outlines
from kubnode.training.data.kub.places import LANDMARKS
from kubnode.training.kub import anatomy_samples, corpus, folds, hard_negatives, samples, test_set
from kubnode.training.kub.scenes import SceneTransform, whole_scene
from kubnode.training.kub.synthesis import mimics, shapes
from kubnode.training.kub.synthesis.mimics import phleboliths_by_the_ureter
from kubnode.training.kub.synthesis.stones import lay_stone, plan_stone, unsharp_stone
from tests.support.public_phantoms import write_public_phantoms


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    folder = write_public_phantoms(tmp_path_factory.mktemp("public"), ["train", "test"])
    return corpus.public_films(folder, folder)


@pytest.fixture(scope="module")
def films(public, tmp_path_factory):
    return corpus.cache_public(public, 0.5, tmp_path_factory.mktemp("cache"))


def test_no_model_is_trained_on_its_test_patients(shared_data):
    films = corpus.public_films(shared_data)
    learnt = {film.patient for film in corpus.trained_on(films)}
    held_out = {kub.TEST, kub.STONES, kub.VALIDATION}
    assert learnt.isdisjoint(film.patient for film in films if film.part in held_out)
    assert {film.part for film in films if film.label.stones} == {kub.STONES}
    assert {film.part for film in films if not film.patient} == {kub.ALWAYS_TRAINED}


def test_each_fold_is_tested_on_the_patients_that_the_other_is_trained_on(shared_data):
    first = corpus.public_films(shared_data)
    second = folds.swapped(first)
    for one, other in ((first, second), (second, first)):
        held_out = {film.patient for film in one if film.part == kub.TEST}
        assert held_out == {film.patient for film in corpus.trained_on(other) if film.patient}
        assert held_out.isdisjoint(film.patient for film in corpus.trained_on(one))


def test_hard_negatives_are_the_false_positives_and_scenes_are_cut_around_them(films):
    found = [
        Candidate(top, 200, np.ones((5, 5), np.float32), score) for top, score in ((100, 0.01), (300, 0.4))
    ]
    [film] = hard_negatives.with_hard_negatives(
        films[:1], SimpleNamespace(detect=lambda working, anatomy: found)
    )
    assert film.hard_negatives == ((202, 302),)
    for seed in range(5):
        cut = samples._cut(np.random.default_rng(seed), film, 128, film.hard_negatives[0])
        assert np.hypot(*(cut.matrix @ (63.5, 63.5, 1) - film.hard_negatives[0])) < 55


def test_the_test_stones_span_the_contrast_of_the_real_ones(shared_data):
    real = [
        contrast_to_noise(film.film(), mask)
        for film in corpus.public_films(shared_data)
        if film.label.stones
        for mask in film.stones(film.film().shape)
    ]
    assert (min(real), max(real)) == pytest.approx(test_set.REAL_CONTRAST, abs=0.02)


def test_training_never_sees_the_test_outlines():
    trained, tested = ({outline.tobytes() for outline in traced_outlines(part)} for part in (False, True))
    assert len(tested) > 100
    assert trained.isdisjoint(tested)


def test_a_scene_finds_its_landmarks_when_turned_and_mirrored(public, films):
    x, y = np.array(public[0].label.landmarks["l2"]) * public[0].spacing_mm / 0.5
    assert np.hypot(*(whole_scene(films[0]).locate([0, LANDMARKS["l2"].imag])[0] - (x, y))) < 20
    for seed in range(6):
        cut = SceneTransform.around(
            np.random.default_rng(seed), films[0], np.array([x, y]), (200, 200), 1.2, tilt=0.2
        )
        centre, left = cut.scene(0.5, films[0].anatomy()).locate([[0, -131], [30, -131]])
        assert np.hypot(*(centre - 99.5)) < 20
        assert left[0] > centre[0] + 30


def test_stones_lie_in_the_urinary_tract_and_span_2_to_over_100_mm():
    rng = np.random.default_rng(0)
    plans = [plan_stone(rng) for _ in range(1500)]
    assert atlas.in_urinary_zones(np.array([plan.place for plan in plans])).mean() > 0.99
    assert min(plan.length_mm for plan in plans) == 2
    assert max(plan.length_mm for plan in plans) > 100
    assert set(Counter(plan.site for plan in plans)) == set(Site)
    assert {plan.shape for plan in plans} == {"traced", "long", *shapes.DRAWN}


@pytest.mark.parametrize("shape", shapes.DRAWN)
def test_a_stone_has_the_length_that_was_asked_for(films, shape):
    thickness = shapes.DRAWN[shape](np.random.default_rng(1), 0.4)
    patch = whole_scene(films[0]).lay(thickness, np.array([200.0, 300.0]), length_mm=20)
    assert axes(Mask.of(patch.cover >= 0.5), (0.5, 0.5))[0] == pytest.approx(20, rel=0.12)


@pytest.mark.parametrize("mimic", [*mimics.TRAINING_MIMICS, phleboliths_by_the_ureter])
def test_every_mimic_leaves_its_trace(films, mimic):
    scene = whole_scene(films[0])
    mimic(np.random.default_rng(3), scene)
    assert np.abs(scene.image - whole_scene(films[0]).image).max() > 0.005


def test_stones_that_touch_keep_their_own_outlines(films, monkeypatch):
    monkeypatch.setattr(samples, "TOUCHING", 1)
    touching = 0
    for seed in range(6):
        scene = whole_scene(films[0])
        drawn = np.zeros(scene.shape, bool)
        stones = samples.embed_stones(np.random.default_rng(seed), scene, 6, drawn)
        for stone in stones:
            near = cv2.dilate(np.uint8(drawn), np.ones((3, 3)))[stone.box]
            assert not near[stone.inside].any()
            drawn[stone.box] |= stone.inside
        touching += len(stones) - len({tuple(stone.plan.place) for stone in stones})
    assert touching


def test_a_real_device_is_laid_on_another_film_without_its_background(films, tmp_path):
    pixels = np.full(films[0].shape, 30000, np.uint16)
    pixels[195:205, 198:202] = 50000
    np.save(tmp_path / "donor.npy", pixels)
    donor = replace(films[0], file=tmp_path / "donor.npy", mimics=(("device", 200, 200, 8),))
    scene = whole_scene(films[1])
    samples._transplant(np.random.default_rng(0), scene, donor)
    assert 20 < np.count_nonzero(scene.image - whole_scene(films[1]).image > 0.03) < 150


def test_a_seed_fixes_a_batch(films):
    for batches in (samples.StoneBatches(films, 128, 4, 2.0), anatomy_samples.KubAnatomyBatches(films, 4)):
        (first, truths), (again, _), (other, _) = (batches(np.random.default_rng(seed)) for seed in (1, 1, 2))
        assert np.array_equal(first, again)
        assert not np.array_equal(first, other)
        assert all(np.isfinite(array).all() for array in (first, *truths))


def test_a_view_states_the_turn_that_brings_it_upright(films):
    drawn = [anatomy_samples.draw_view(np.random.default_rng(seed), films[0]) for seed in range(16)]
    assert {bool(places[..., 2].any()) == bool(turn[0]) for _, places, _, turn in drawn} == {True}
    assert len({int(turn.argmax()) for *_, turn in drawn}) > 1
    assert (
        Counter(list(ViewClass)[view.argmax()] for _, _, view, _ in drawn).most_common(1)[0][0]
        is ViewClass.FRONTAL
    )


def test_a_stones_weight_grows_far_less_than_its_area_and_doubt_weighs_nothing():
    cover, unsure = np.zeros((128, 128), np.float32), np.zeros((128, 128), bool)
    cover[8:16, 8:16], cover[64:112, 64:112], unsure[8:24, 96:112] = 1, 1, True
    outline, score = samples.targets(samples.Sample(cover, cover, unsure))
    small, large = score[:8, :8, 0].sum(), score[12:, 12:, 0].sum()
    assert large / small == pytest.approx(36**0.4, rel=0.01)
    assert not outline[8:24, 96:112, 1].any()
    assert not score[2:6, 24:28].any()
    assert score[28, 2, 1] == 1


def test_an_unsharp_stone_keeps_its_outline_and_has_a_softer_edge(films):
    scene, rng = whole_scene(films[0]), np.random.default_rng(0)
    for _ in range(30):
        plan = replace(plan_stone(rng), length_mm=14)
        sharp = lay_stone(rng, scene, plan, np.array([200.0, 200.0]))
        soft = unsharp_stone(rng, scene, sharp, plan.length_mm)
        assert soft.cover.sum() == pytest.approx(sharp.cover.sum())
        assert np.abs(np.diff(soft.thickness, axis=0)).max() < np.abs(np.diff(sharp.thickness, axis=0)).max()
