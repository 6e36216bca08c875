"""`kubnode evaluate` and `kubnode models`, with the shipped models."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from kubnode.datasets import fingerprint
from kubnode.demo.run import save_series
from kubnode.dicom.read.film import read_film
from kubnode.inference.bundle import MANIFEST, shipped_folder
from kubnode.phantom.ct import THREE_STONES, make_ct_phantom
from kubnode.phantom.kub import make_phantom
from tests.support import films
from tests.support.ct_datasets import write_nifti
from tests.support.datasets import write_mask, write_picture

WITHOUT_TRAINING_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "matplotlib"]))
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
    manifest_path = shutil.copytree(shipped_folder("kub"), folder / "tuned") / MANIFEST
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


def test_what_is_measured_on_ct_is_what_is_served_and_is_no_label_itself(tmp_path):
    scan = make_ct_phantom(slice_mm=4, pixel_mm=1.0, span_mm=(-200, 160))
    save_series(scan.datasets(), tmp_path / "scans/p1")
    assert kubnode("analyze", "scans", "--out", "served", folder=tmp_path).returncode == 0
    shutil.copytree(tmp_path / "served", tmp_path / "scans/results", ignore=shutil.ignore_patterns("*.png"))
    assert "the model's own unedited result" in kubnode("evaluate", "--data", "scans", folder=tmp_path).stderr

    volume, affine = scan.volume, np.eye(4)
    steps = [volume.corners_mm[1] - volume.corners_mm[0], volume.row_step_mm, volume.column_step_mm]
    affine[:3] = (np.array([*steps, volume.corners_mm[0]]) * (-1, -1, 1)).T
    mask = np.any([stone.mask.on(scan.hu.shape) for stone in scan.stones], axis=0)
    write_nifti(tmp_path / "scans/p1_mask.nii", mask.astype(np.uint8), "RAS", affine)
    done = kubnode("evaluate", "--data", "scans", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Series: 1. Patients: 1. Stones: 3." in done.stdout
    assert "3 of 3 stones" in done.stdout
    [measured] = json.loads((tmp_path / "evaluation/evaluation.json").read_text())["films"]
    [served] = json.loads((tmp_path / "served/findings.json").read_text())
    assert sorted(mark["volume_mm3"] for mark in measured["marks"]) == pytest.approx(
        sorted(stone["volume_mm3"] for stone in served["stones"]), abs=1
    )


def test_slices_are_scored_by_the_slice_network(tmp_path):
    scan = make_ct_phantom(stones=THREE_STONES[:1], span_mm=(-112, -94))
    [stone] = scan.stones
    at = stone.mask.widest_slice
    write_picture(tmp_path / "slices/a.png", np.interp(scan.hu[at], (-160, 240), (0, 255)).astype(np.uint8))
    write_mask(tmp_path / "slices/a_mask.png", stone.mask.sections[at], shape=scan.hu.shape[1:])
    done = kubnode("evaluate", "--model", "ct", "--data", "slices", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "1 of 1 stone" in done.stdout
    assert "per-slice figures" in done.stderr


def test_shipped_models_verify(tmp_path):
    done = kubnode("models", "verify", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("every file matches its digest") == 2
