"""The KUB paper's commands, on phantoms and with tiny backbones."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.datasets import DatasetError, Use, read_dataset
from kubnode.findings import Side, Site
from kubnode.inference.bundle import open_bundle, shipped_folder
from kubnode.phantom.kub import make_phantom
from kubnode.phantom.stones import StonePlan
from kubnode.pipeline import examine_film
from kubnode.pipeline.models import load_kub_model
from kubnode.training import commands
from kubnode.training.data import kub
from kubnode.training.kub.corpus import public_films
from kubnode.training.papers.kub.sources import case_sources, public_sources
from tests.support.datasets import painted, write_picture
from tests.support.node import Archive, Node

TINY = ["--classifier", "tiny", "--segmenter", "tiny", "--working-mm-per-px", "0.6"]
STONES = [StonePlan(Site.KIDNEY, side, 12, along) for side, along in ((Side.LEFT, 0.7), (Side.RIGHT, 0.4))]


def kubnode(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Six patients with stones and masks, and three without."""
    root = tmp_path_factory.mktemp("films")
    for seed in range(9):
        phantom = make_phantom(seed, STONES if seed < 6 else (), spacing_mm=0.8)
        film = phantom.dataset()
        film.PatientID = f"P{seed}"
        mask = painted(*(stone.mask for stone in phantom.stones), shape=phantom.pixels.shape)
        write_picture(root / "masks" / f"{seed}.png", mask.astype(np.uint8) * 255)
        (root / "images").mkdir(exist_ok=True)
        film.save_as(root / "images" / f"{seed}.dcm", enforce_file_format=True)
    return root


@pytest.fixture(scope="module")
def unlabelled(data, tmp_path_factory):
    """A new patient's film, a copy of each labelled film under another name, and one more of each patient."""
    root = tmp_path_factory.mktemp("plain")
    for seed in range(10):
        film = make_phantom(30 + seed, (), spacing_mm=1.2).dataset()
        film.PatientID = f"P{seed}"
        film.save_as(root / f"{seed}.dcm", enforce_file_format=True)
    for path in (data / "images").iterdir():
        copy = dcmread(path)
        copy.PatientID = f"Q{path.stem}"
        copy.save_as(root / f"copy{path.name}")
    return root


@pytest.fixture(scope="module")
def recipe(data, unlabelled, tmp_path_factory):
    out = tmp_path_factory.mktemp("paper") / "bundle"
    arguments = ["train", "kub-paper", "--data", data, "--out", out, *TINY, "--embedded-stones", 40]
    arguments += ["--unlabelled", unlabelled, "--pretrain-epochs", 1, "--pretrain-steps", 3]
    for stage in ("classifier", "segmenter"):
        arguments += [f"--{stage}-epochs", 2, f"--{stage}-steps", 300, f"--{stage}-rate", 0.005]
    result = kubnode(*arguments)
    assert result.exit_code == 0, result.output
    return out, arguments


def test_the_bundle_records_its_data_and_copies_the_shipped_anatomy(recipe):
    manifest, shipped = open_bundle(recipe[0]).manifest, open_bundle(shipped_folder("kub")).manifest
    assert (manifest.detector.method, manifest.detector.spacing_mm) == ("sliding_window", 0.6)
    assert manifest.networks["anatomy"] == shipped.networks["anatomy"]
    assert manifest.training.data.startswith("Crops of 10 real and")
    assert len(set(manifest.training.films) - set(shipped.training.films)) == 9 + 8


def test_pretraining_leaves_out_the_two_validation_patients_and_copies_of_their_films(recipe):
    assert "after SimCLR on 15 unlabelled films" in open_bundle(recipe[0]).manifest.training.data


def test_pretraining_options_without_films_are_refused(data, tmp_path):
    result = kubnode("train", "kub-paper", "--data", data, "--out", tmp_path, "--pretrain-epochs", 3)
    assert result.exit_code == 1
    assert "--unlabelled" in result.output


def test_it_outlines_new_patients_stones_and_claims_nothing_below_the_crests(recipe):
    model, covered = load_kub_model(recipe[0]), []
    for seed in range(20, 24):
        phantom = make_phantom(seed, STONES, spacing_mm=0.8)
        analysis = examine_film(phantom.dataset(), model).analysis
        marked = painted(*(stone.source_mask for stone in analysis.stones), shape=phantom.pixels.shape)
        covered += [marked[stone.mask.box][stone.mask.pixels].mean() for stone in phantom.stones]
        assert marked.sum() < 5 * sum(stone.mask.area for stone in phantom.stones)
        assert {"lower ureters", "bladder"} <= set(analysis.not_assessed)
    assert min(covered) > 0.5


def test_the_node_answers_a_c_store_with_its_seg(recipe, tmp_path):
    film = make_phantom(20, STONES, spacing_mm=0.8).dataset()
    with (
        Archive() as archive,
        Node(tmp_path, model={"kub": str(recipe[0])}, pacs=archive.peer).process() as node,
    ):
        node.send(film)
        node.settled(1)
    (seg,) = (each for each in archive.stored if each.Modality == "SEG")
    assert seg.StudyInstanceUID == film.StudyInstanceUID
    assert "kub-paper" in str(seg.SegmentSequence[0])
    assert seg.pixel_array.any()


def test_a_run_is_not_resumed_with_other_settings(recipe):
    result = kubnode(*recipe[1], "--classifier-rate", 0.5)
    assert result.exit_code == 1
    assert "other settings (rate was 0.005, is now 0.5)" in result.output


def test_the_bundle_that_the_anatomy_is_copied_from_is_not_overwritten(recipe, data):
    result = kubnode("train", "kub-paper", "--data", data, "--from", recipe[0], "--out", recipe[0])
    assert result.exit_code == 1
    assert "give --out a new folder" in result.output


def test_the_experiment_makes_every_comparison(data, tmp_path):
    brief = [part for stage in ("classifier", "segmenter") for part in (f"--{stage}-epochs", 1)]
    out = tmp_path / "report"
    result = kubnode(
        "experiment", "kub-paper", "--data", data, "--out", out, *TINY, *brief, "--embedded-stones", 0
    )
    assert result.exit_code == 0, result.output

    results = json.loads((out / "results.json").read_text())
    assert [run["plan"]["augment"] for run in results["classifiers"]] == [True, False]
    losses = {run["plan"]["loss"]: run["history"]["loss"][0] for run in results["segmenters"]}
    assert losses["focal_dice"] < losses["bce_dice"] < losses["bce_jaccard"]
    assert losses["focal_dice"] < losses["focal_jaccard"] < losses["bce_jaccard"]
    # The test set is one patient's two stones.
    assert {sum(run["test"].values()) for run in results["classifiers"]} == {4}
    assert {sum(run["test"].values()) for run in results["segmenters"]} == {2 * 100 * 100}
    assert (out / "tables.md").read_text().count("| tiny |") == 6
    for plot in ("classifiers.png", "segmenters.png"):
        with Image.open(out / plot) as picture:
            assert np.ptp(np.asarray(picture)) > 0


def test_no_patient_is_in_two_sets(data):
    cases = read_dataset(data)
    sets = case_sources(cases, open_bundle(shipped_folder("kub")), held_out=2, seed=0)
    patients = [source.load.args[0][0].patient for each in sets for source in each]
    assert all(sets)
    assert sorted(patients) == sorted(case.patient for case in cases)


def test_the_experiments_figures_are_of_no_film_whose_use_is_training(data):
    cases, anatomy = read_dataset(data), open_bundle(shipped_folder("kub"))

    def tested(use_of_one, use_of_others, one):
        used = [replace(case, use=use_of_one if case.group == one else use_of_others) for case in cases]
        return {source.group for source in case_sources(used, anatomy, held_out=2, seed=0)[2]}

    for group in {case.group for case in cases}:
        assert tested(None, Use.TRAINING, group) == tested(Use.TEST, Use.TRAINING, group) == {group}
    with pytest.raises(DatasetError, match="no patient to measure on"):
        tested(None, Use.TRAINING, None)


@pytest.mark.parametrize("held_out", [1, 2])
def test_the_public_test_patients_are_never_used(shared_data, held_out):
    sets = [
        {source.load.args[0][0].part for source in each} for each in public_sources(shared_data, held_out)
    ]
    assert sets[-1] == {kub.VALIDATION}
    assert sum(map(len, sets)) == len(set.union(*sets))
    assert {film.part for film in public_films(shared_data)} - set.union(*sets) == {
        kub.TEST,
        kub.STONES,
    }


def test_films_with_no_stone_to_learn_from_are_refused(tmp_path):
    (tmp_path / "films" / "normal").mkdir(parents=True)
    for seed in range(2):
        film = make_phantom(seed, (), spacing_mm=0.8).dataset()
        film.PatientID = f"P{seed}"
        film.save_as(tmp_path / "films" / "normal" / f"{seed}.dcm", enforce_file_format=True)
    options = ["--data", tmp_path / "films", "--out", tmp_path / "out", *TINY, "--embedded-stones", 0]
    result = kubnode("train", "kub-paper", *options)
    assert result.exit_code == 1
    assert "do not give crops both with a stone and without" in result.output


def test_without_the_extra_the_command_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(commands, "find_spec", lambda name: None if name == "tensorflow" else name)
    result = kubnode("train", "kub-paper", "--data", tmp_path, "--out", tmp_path)
    assert result.exit_code == 1
    assert "needs tensorflow" in result.output
    assert "[train]" in result.output


def test_the_commands_and_the_loop_import_no_framework():
    code = "import sys, kubnode.training.commands, kubnode.training.common.fit; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"keras", "tensorflow", "pydicom"} & set(loaded.split())
