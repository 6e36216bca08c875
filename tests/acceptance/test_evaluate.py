"""`kubnode evaluate` and `kubnode models`, with the shipped model."""

import json
import shutil
import subprocess
import sys

import pytest

from kubnode.analysis.bundle import MANIFEST, shipped_folder
from kubnode.datasets import fingerprint
from kubnode.imaging.radiograph import read_film
from kubnode.phantom.kub import make_phantom
from tests.support import films
from tests.support.datasets import write_mask, write_picture

WITHOUT_TRAINING_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "matplotlib", "scipy"]))
from kubnode.cli import main
main()
"""


def kubnode(*arguments, folder):
    command = [sys.executable, "-c", WITHOUT_TRAINING_LIBRARIES, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, check=False)


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(seed=0)


@pytest.fixture
def folder(tmp_path, phantom):
    write_picture(tmp_path / "films/Images/1_a.png", phantom.pixels)
    masks = (stone.mask for stone in phantom.stones)
    write_mask(tmp_path / "films/Masks/1_a_mask.png", *masks, shape=phantom.pixels.shape)
    write_picture(tmp_path / "films/Normal/2_a.png", make_phantom(seed=1, stones=()).pixels)
    return tmp_path


def test_what_is_measured_is_what_is_served(folder, phantom):
    flags = "--mm-per-px", phantom.spacing_mm, "--patient-pattern", r"^\d+"
    done = kubnode("evaluate", "--data", "films", "--out", "out", *flags, folder=folder)
    assert done.returncode == 0, done.stderr
    results = json.loads((folder / "out/evaluation.json").read_text())
    assert (results["sensitivity"]["from_4_mm"]["count"], results["patients"]) == (3, 2)
    assert "3 of 3 stones" in done.stdout
    assert "3 of 3 stones" in (folder / "out/report.html").read_text("utf-8")

    films.save(films.changed(phantom.dataset(), PatientOrientation=None), folder / "film.dcm")
    assert kubnode("analyze", "film.dcm", "--out", "served", folder=folder).returncode == 0
    [served] = json.loads((folder / "served/findings.json").read_text())
    measured = [mark["score"] for mark in reversed(results["films"][0]["marks"])]
    assert measured == pytest.approx(sorted(stone["score"] for stone in served["stones"]), abs=0.01)


def test_film_that_the_model_was_trained_on_gets_a_warning(folder, phantom):
    manifest_path = shutil.copytree(shipped_folder(), folder / "tuned") / MANIFEST
    manifest = json.loads(manifest_path.read_text())
    manifest["training"]["films"] = [
        fingerprint(read_film(films.radiograph(phantom.pixels, bits=8, inverted=True)))
    ]
    manifest_path.write_text(json.dumps(manifest))
    done = kubnode("evaluate", "--model", "tuned", "--data", "films", "--threshold", 0.9, folder=folder)
    results = json.loads((folder / "evaluation/evaluation.json").read_text())
    assert "Images/1_a.png" in results["trained_on"]
    assert results["model"]["threshold"] == 0.9
    assert "Warning: The model was trained on" in done.stderr


def test_faulty_dataset_ends_with_its_problems_and_no_report(folder):
    shutil.rmtree(folder / "films/Masks")
    (folder / "films/Normal/3_a.png").touch()
    done = kubnode("evaluate", "--data", "films", folder=folder)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 3)
    assert "1_a.png: has no mask" in done.stderr
    assert not (folder / "evaluation").exists()


def test_shipped_model_verifies(tmp_path):
    done = kubnode("models", "verify", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "every file matches its digest" in done.stdout
