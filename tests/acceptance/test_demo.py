"""The demo as a new user meets it: from a wheel, in a fresh environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
PACKAGES = {"kubnode": "kubnode", "training": "kubnode/training", "models": "kubnode/models"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, so that no earlier build in the checkout can add to the wheel."""
    folder = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    run(sys.executable, "-m", "build", "--wheel", source)
    return next((source / "dist").glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The programs of an environment that has the wheel and what it asks for, and nothing else."""
    venv = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv)
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)
    assert "tensorflow" not in run(*pip, "freeze")
    yield venv / "bin"
    shutil.rmtree(venv)


def test_the_wheel_holds_every_file_of_the_three_packages(source, wheel):
    expected = {
        f"{target}/{path.relative_to(source / name)}"
        for name, target in PACKAGES.items()
        for path in (source / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {"kubnode/models/kub/manifest.json", "kubnode/models/ct/manifest.json"} <= expected
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("kubnode/")} == expected


def test_the_demo_finds_the_phantoms_stones_and_leaves_a_sites_node_alone(installed, tmp_path):
    environment = os.environ | {"PYTHONPATH": "", "KUBNODE_NODE__DATA_DIR": str(tmp_path / "site")}
    printed = run(installed / "kubnode", "demo", cwd=tmp_path, env=environment)

    out = tmp_path / "kubnode-demo"
    assert list(tmp_path.iterdir()) == [out]
    [entry] = json.loads((out / "findings.json").read_text())
    found = {(stone["side"], stone["site"]): stone["long_axis_mm"] for stone in entry["stones"]}
    held = {("left", "kidney"): 11, ("right", "ureter"): 8, (None, "bladder"): 16}
    assert len(entry["stones"]) == 3
    assert found == pytest.approx(held, abs=2)
    assert "3 stones detected" in printed
    assert printed.endswith(f"Overlay: {out / 'overlay.png'}\n")

    results = {kind: pydicom.dcmread(out / f"result-{kind}.dcm") for kind in ("sc", "seg", "sr", "gsps")}
    study = pydicom.dcmread(out / "phantom.dcm").StudyInstanceUID
    assert {result.StudyInstanceUID for result in results.values()} == {study}
    assert np.array_equal(Image.open(out / "overlay.png"), results["sc"].pixel_array)

    comparison = json.loads((out / "follow-up/comparison.json").read_text())
    changes = {stone["site"]: stone["change"] for stone in comparison["stones"]}
    assert changes == {"kidney": "larger", "ureter": "moved", "bladder": "unchanged"}
    assert comparison["headline"] in printed
    capture = pydicom.dcmread(out / "follow-up/comparison.sc.dcm")
    assert (
        capture.StudyInstanceUID == pydicom.dcmread(out / "follow-up/phantom.dcm").StudyInstanceUID != study
    )
    assert "compared with" in capture.SeriesDescription

    [entry] = json.loads((out / "ct/findings.json").read_text())
    found = {(stone["side"], stone["site"]): stone["long_axis_mm"] for stone in entry["stones"]}
    held = {("left", "kidney"): 9, ("right", "ureter"): 7, (None, "bladder"): 14}
    assert (entry["modality"], len(entry["stones"])) == ("CT", 3)
    assert found == pytest.approx(held, abs=3)
    results = [pydicom.dcmread(path) for path in (out / "ct").glob("result-*.dcm")]
    assert sorted(result.Modality for result in results if result.Modality in ("SEG", "SR")) == ["SEG", "SR"]
    study = pydicom.dcmread(out / "ct/phantom/0001.dcm").StudyInstanceUID
    assert {result.StudyInstanceUID for result in results} == {study}
    assert np.array_equal(
        Image.open(out / "ct/overlay.png"), pydicom.dcmread(out / "ct/result-sc.dcm").pixel_array
    )


def test_training_without_its_extra_says_what_to_install(installed, tmp_path):
    command = [installed / "kubnode", "train", "kub", "--data", tmp_path, "--out", tmp_path / "model"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert "[train]" in done.stderr
    assert "Traceback" not in done.stderr
