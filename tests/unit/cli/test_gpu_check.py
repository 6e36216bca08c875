"""`kubnode models check-gpu`. A stand-in plays the GPU, so no kernel runs on one here."""

from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.cli.gpu_check import differences
from kubnode.findings import Analysis, FilmStone, ModelIdentity, Outcome, Side, Site
from kubnode.geometry import Mask
from kubnode.phantom.kub import make_phantom
from tests.support.films import save
from tests.support.gpu import install_gpu_build

SQUARE = np.ones((20, 20), bool)
STONE = FilmStone(1, Side.LEFT, Site.KIDNEY, None, 8.0, 5.0, 0.9, Mask(100, 100, SQUARE))
OTHER = replace(STONE, number=2, source_mask=Mask(300, 100, SQUARE))


@pytest.fixture
def check_gpu(monkeypatch, tmp_path):
    def run(fault, *paths):
        monkeypatch.chdir(tmp_path)
        install_gpu_build(monkeypatch, fault)
        return CliRunner().invoke(app, ["models", "check-gpu", *map(str, paths)])

    return run


def found(*stones):
    return Analysis(Outcome.STONES, ModelIdentity("kub", "1", "digest", 0.5), stones)


def test_a_gpu_that_agrees_passes_on_both_phantoms_with_its_times(check_gpu):
    result = check_gpu(None)
    assert result.exit_code == 0, result.output
    film, ct, total = result.stdout.splitlines()
    assert film.startswith("KUB phantom") and ct.startswith("CT phantom") and " s, GPU " in ct
    assert "equal the CPU's. Images or series analysed: 2," in total


def test_a_gpu_that_computes_wrongly_fails_on_a_sites_own_file(check_gpu, tmp_path):
    save(make_phantom().dataset(), tmp_path / "film.dcm")
    result = check_gpu("arithmetic", tmp_path)
    assert result.exit_code == 1
    assert "film.dcm" in result.stdout and "Differs: " in result.stdout
    assert "differ from the CPU's on 1 of 1" in result.stderr


@pytest.mark.parametrize(("fault", "cause"), [("build", "onnxruntime-gpu"), ("kernel", "no kernel image")])
def test_without_a_gpu_it_fails_and_says_why(check_gpu, fault, cause):
    result = check_gpu(fault)
    assert result.exit_code == 1
    assert "no GPU can be used, so nothing was checked" in result.stderr and cause in result.stderr


def test_files_that_neither_device_can_analyse_are_no_pass(check_gpu, tmp_path):
    (tmp_path / "film.dcm").write_text("not an image")
    result = check_gpu(None, tmp_path / "film.dcm", tmp_path / "missing.dcm")
    assert result.exit_code == 1
    assert "nothing was checked" in result.stderr


def test_rounding_and_the_order_of_stones_are_no_difference():
    rounded = replace(STONE, score=0.901, long_axis_mm=8.1, source_mask=Mask(101, 100, SQUARE))
    assert not list(differences(found(STONE, OTHER), found(OTHER, rounded)))


@pytest.mark.parametrize(
    ("stones", "words"),
    [
        ((), "stone 1 is found only on the CPU"),
        ((STONE, OTHER), "stone 2 is found only on the GPU"),
        ((replace(STONE, side=Side.RIGHT),), "side is left on the CPU and right on the GPU"),
        ((replace(STONE, score=0.8),), "score is 0.900 on the CPU and 0.800"),
        ((replace(STONE, score=float("nan")),), "nan on the GPU"),
        ((replace(STONE, long_axis_mm=9.0),), "long_axis_mm"),
        ((replace(STONE, source_mask=Mask(110, 100, SQUARE)),), "overlap of 0.50"),
    ],
)
def test_each_difference_is_named(stones, words):
    (difference,) = differences(found(STONE), found(*stones))
    assert words in difference
