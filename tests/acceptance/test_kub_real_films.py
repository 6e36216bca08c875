"""The shipped KUB model on real films that it was not trained on. All were looked at during development."""

import cv2
import numpy as np
import pytest

from kubnode.findings import Certainty, Outcome
from kubnode.pipeline import examine_film
from kubnode.pipeline.models import load_kub_model
from kubnode.training.kub import corpus
from kubnode.training.kub.scenes import whole_scene
from kubnode.training.kub.synthesis.draws import smooth
from kubnode.training.kub.synthesis.stones import ureter_course
from tests.support.films import radiograph

SMALL_STONE = "radiographs/abdomen/vqamed-087.jpg"
# A point (x, y) inside each stone, model-labelled.
STONES = {
    "radiographs/abdomen/commons-097.jpg": [(230, 280)],
    "radiographs/abdomen/vqamed-081.jpg": [(250, 145)],
    SMALL_STONE: [(701, 300)],
    "journal/roco-004.jpg": [(402, 250), (445, 296)],
    "journal/roco-005.jpg": [(258, 300)],
    "journal/roco-028.jpg": [(165, 330), (163, 400)],
    "journal/roco-029.jpg": [(282, 122)],
}


@pytest.fixture(scope="module")
def model():
    return load_kub_model()


def analyze(pixels, model, spacing_mm=None):
    return examine_film(radiograph(pixels, spacing_mm), model).analysis


def read(path):
    return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)


@pytest.mark.parametrize("name", STONES)
def test_each_real_stone_is_marked(name, model, shared_data):
    pixels = read(shared_data / name)
    analysis = analyze(pixels, model)
    marks = [stone.source_mask.on(pixels.shape) for stone in analysis.stones]
    assert all(any(mark[y, x] for mark in marks) for x, y in STONES[name]), analysis.reason


@pytest.mark.parametrize("degrees", [-3, -1, 2])
def test_a_slightly_turned_film_has_the_same_one_probable_stone(degrees, model, shared_data):
    pixels = read(shared_data / SMALL_STONE)
    matrix = cv2.getRotationMatrix2D(np.divide(pixels.shape[::-1], 2), degrees, 1)
    turned = cv2.warpAffine(pixels, matrix, pixels.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    stones = analyze(turned, model, 0.328).stones
    assert [(one.side, one.site) for one in stones if one.certainty is Certainty.PROBABLE] == [
        ("left", "kidney")
    ]


def test_a_dark_film_is_analysed_and_its_negative_is_not(model, shared_data):
    pixels = read(shared_data / "journal/roco-005.jpg")
    assert analyze(pixels, model).outcome is Outcome.STONES
    assert analyze(255 - pixels, model).outcome is Outcome.SKIPPED


@pytest.mark.parametrize("width_mm", [3, 4, 8])
def test_simulated_contrast_in_a_ureter_never_ends_as_no_stone(width_mm, model, shared_data, tmp_path):
    films = [film for film in corpus.public_films(shared_data) if film.name == "abdomen/unifesp-010.png"]
    scene = whole_scene(corpus.cache_public(films, 0.5, tmp_path)[0])
    assert analyze(scene.image, model, 0.5).outcome is Outcome.NO_STONE_DETECTED
    scene.stroke(smooth(scene.locate(ureter_course(np.random.default_rng(0)))), width_mm, 8 * scene.gain)
    assert analyze(scene.image, model, 0.5).outcome in (Outcome.STONES, Outcome.SKIPPED)
