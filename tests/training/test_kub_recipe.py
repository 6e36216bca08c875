import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.datasets import Label, fingerprint, read_dataset
from kubnode.findings import Outcome
from kubnode.inference.bundle import Bundle, open_bundle, shipped_folder, update_manifest
from kubnode.inference.kub_parameters import KubCandidates, KubGate
from kubnode.phantom.kub import make_phantom
from kubnode.pipeline import examine_film
from kubnode.pipeline.models import load_kub_model
from kubnode.training.common.errors import TrainingError
from kubnode.training.kub.corpus import public_films
from kubnode.training.kub.folds import score_folds
from tests.support.public_phantoms import SPACING_MM, write_public_phantoms, write_site_phantoms


def kubnode(*arguments, fails=False):
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.output


def test_the_recipe_trains_exports_and_serves_from_the_start(tmp_path):
    data = write_public_phantoms(tmp_path / "data", ["fold1", "fold2", "validation", "test"])
    options = ["--small", "--steps", "2", "--anatomy-steps", "2", "--batch-size", "1"]
    kubnode("train", "kub", "--data", data, "--labels", data, "--out", tmp_path / "bundle", *options)

    manifest = open_bundle(tmp_path / "bundle").manifest
    assert set(manifest.networks) == {"anatomy", "stones"}
    assert len(manifest.training.films) == 2
    assert manifest.detector.candidates.second_look
    assert manifest.threshold < manifest.probable_threshold
    analysis = examine_film(
        make_phantom(spacing_mm=SPACING_MM).dataset(), load_kub_model(tmp_path / "bundle")
    ).analysis
    assert analysis.outcome is not Outcome.FAILED


def test_a_bundle_is_trained_further_on_the_public_films_and_keeps_its_anatomy(tmp_path):
    data = write_public_phantoms(tmp_path / "data", ["fold1", "validation", "test"])
    options = ["--from", "shipped", "--steps", "2", "--batch-size", "1"]
    kubnode("train", "kub", "--data", data, "--labels", data, "--out", tmp_path / "bundle", *options)

    manifest, parent = open_bundle(tmp_path / "bundle").manifest, open_bundle(shipped_folder("kub"))
    assert (manifest.name, manifest.training.parent) == ("kub", parent.digest)
    assert manifest.networks["anatomy"] == parent.manifest.networks["anatomy"]
    assert manifest.networks["stones"] != parent.manifest.networks["stones"]
    assert (manifest.gate, manifest.detector.candidates) == (
        parent.manifest.gate,
        parent.manifest.detector.candidates,
    )


def test_the_folds_score_every_film_with_a_model_that_was_not_trained_on_it(tmp_path):
    data = write_public_phantoms(tmp_path / "data", ["fold1", "fold2", "validation", "test"])
    films, shipped = public_films(data, data), open_bundle(shipped_folder("kub"))
    results = score_folds(films, shipped, shipped, tmp_path / "out", tmp_path / "work")
    assert sorted(film["file"] for film in results["films"]) == sorted(film.name for film in films)

    learnt = shipped.manifest.training.model_copy(update={"films": (fingerprint(films[0].film()),)})
    tainted = Bundle(shipped.folder, shipped.manifest.model_copy(update={"training": learnt}))
    with pytest.raises(TrainingError, match="was trained on"):
        score_folds(films, shipped, tainted, tmp_path / "out", tmp_path / "work")


def test_a_sites_masks_fine_tune_a_model_which_keeps_its_parents_values(tmp_path):
    data = write_site_phantoms(tmp_path / "films", 4)
    options = ["--mm-per-px", "0.8", "--patient-pattern", "^(p\\d+)_", "--steps", "4", "--batch-size", "2"]
    own = open_bundle(shutil.copytree(shipped_folder("kub"), tmp_path / "parent"))
    detector = own.manifest.detector.model_copy(update={"candidates": KubCandidates(margin_mm=25)})
    parent = update_manifest(own, gate=KubGate(max_pixel_mm=1.4), detector=detector)
    output = kubnode(
        "train", "kub", "--data", data, "--from", parent.folder, "--out", tmp_path / "site", *options
    )

    assert "3 films to train on and 1 to validate on, split by patient" in output
    tuned = open_bundle(tmp_path / "site")
    assert (tuned.manifest.gate, tuned.manifest.detector) == (parent.manifest.gate, detector)
    assert tuned.manifest.probable_threshold == parent.manifest.probable_threshold > 0
    assert tuned.manifest.training.parent == parent.digest
    assert "9 labelled stones" in tuned.manifest.training.data
    assert tuned.manifest.networks["anatomy"] == parent.manifest.networks["anatomy"]
    assert tuned.manifest.networks["stones"] != parent.manifest.networks["stones"]
    report = json.loads((tmp_path / "site.work" / "validation" / "evaluation.json").read_text())
    assert report["against"]["model"]["digest"] == parent.digest
    assert "Before and after, on 1 films of held-out patients" in output
    assert report["model"]["threshold"] == tuned.manifest.threshold == parent.manifest.threshold
    analysis = examine_film(make_phantom().dataset(), load_kub_model(tuned.folder)).analysis
    assert len(analysis.stones) == 3


def test_unread_films_are_never_taken_for_stone_free(tmp_path):
    (tmp_path / "films" / "unread").mkdir(parents=True)
    make_phantom(spacing_mm=SPACING_MM).dataset().save_as(
        tmp_path / "films/unread/1.dcm", enforce_file_format=True
    )
    output = kubnode(
        "train",
        "kub",
        "--data",
        tmp_path / "films",
        "--from",
        "shipped",
        "--out",
        tmp_path / "out",
        fails=True,
    )
    assert "declared normal" in output


def test_fine_tuning_never_overwrites_its_parent(tmp_path):
    output = kubnode(
        "train", "kub", "--data", tmp_path, "--from", "shipped", "--out", shipped_folder("kub"), fails=True
    )
    assert "new folder" in output


def test_a_sites_folder_without_a_parent_is_told_what_to_add(tmp_path):
    assert "--from" in kubnode("train", "kub", "--data", tmp_path, "--out", tmp_path / "out", fails=True)


def test_the_test_set_is_the_same_each_time_and_of_test_patients_alone(tmp_path):
    data = write_public_phantoms(tmp_path / "data", ["fold1", "test"])
    for out in ("first", "second"):
        kubnode("experiment", "kub-test-set", "--data", data, "--labels", data, "--out", tmp_path / out)

    cases = read_dataset(tmp_path / "first")
    assert {case.patient for case in cases} == {"p1"}
    assert sorted(case.label for case in cases) == [Label.STONE] * 5 + [Label.UNREAD]
    assert all(case.path.read_bytes() == (tmp_path / "second" / case.name).read_bytes() for case in cases)
    assert "staghorn" in {stone.shape for case in cases for stone in case.stones()}
    contrasts = [stone.contrast for case in cases for stone in case.stones()]
    assert 1.2 < np.min(contrasts) < np.max(contrasts) < 3.7
