"""The fitted and tuned values in a manifest."""

import json
import shutil
import subprocess
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from kubnode.dicom.read.film import read_radiograph
from kubnode.findings import Outcome
from kubnode.inference.bundle import MANIFEST, Bundle, BundleError, Manifest, open_bundle, shipped_folder
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import make_phantom
from kubnode.pipeline.models import load_ct_model, load_kub_model

RELEASE = "e275f4a"  # 0.2.0, whose bundles have format 1
RELEASED_DIGESTS = {
    "kub": "876b6abc46ec7f25d5990c2445ed90eced3401de9a67259158dd27c21de1829b",
    "ct": "b9f0ad9de6f1846241962abb7e2eecb1d49b74f05726d4c64a6036d21b900b68",
}


def shipped_manifest(kind):
    return json.loads((shipped_folder(kind) / MANIFEST).read_text())


def bundle_with(folder, manifest):
    shutil.copytree(shipped_folder(manifest["kind"]), folder / "bundle")
    (folder / "bundle" / MANIFEST).write_text(json.dumps(manifest))
    return folder / "bundle"


def changed(folder, kind, key, value):
    manifest = shipped_manifest(kind)
    *parents, last = key.split(".")
    reduce(getitem, parents, manifest)[last] = value
    return bundle_with(folder, manifest)


@pytest.fixture(scope="module")
def analyze():
    film = read_radiograph(make_phantom(spacing_mm=0.4).dataset()).film
    volume = make_ct_phantom(slice_mm=5, pixel_mm=1.6).volume
    return {
        "kub": lambda folder: load_kub_model(folder).analyze(film),
        "ct": lambda folder: load_ct_model(folder).analyze(volume),
    }


@pytest.fixture(scope="module")
def shipped(analyze):
    return {kind: run(None) for kind, run in analyze.items()}


@pytest.mark.parametrize("kind", RELEASED_DIGESTS)
def test_a_released_bundle_keeps_its_digest(kind, tmp_path):
    command = ["git", "show", f"{RELEASE}:models/{kind}/{MANIFEST}"]
    manifest = Manifest.model_validate_json(subprocess.check_output(command, cwd=Path(__file__).parent))
    assert Bundle(tmp_path, manifest).digest == RELEASED_DIGESTS[kind]


@pytest.mark.parametrize("kind", RELEASED_DIGESTS)
def test_a_shipped_manifest_states_every_key(kind):
    assert shipped_manifest(kind) == open_bundle(shipped_folder(kind)).manifest.model_dump(mode="json")


@pytest.mark.parametrize(
    ("kind", "key", "value", "outcome"),
    [
        ("kub", "gate.contrast_allowance", -50, Outcome.SKIPPED),
        ("kub", "detector.candidates.min_score", 1, Outcome.NO_STONE_DETECTED),
        ("kub", "detector.scoring.scorer.bias", -50, Outcome.NO_STONE_DETECTED),
        ("ct", "gate.kidney_hu", [11, 11], Outcome.SKIPPED),
        ("ct", "gate.position.gradient_margin", -2, Outcome.SKIPPED),
        ("ct", "detector.candidates.min_hu", 5000, Outcome.NO_STONE_DETECTED),
        ("ct", "detector.scoring.any_site.bias", -50, Outcome.NO_STONE_DETECTED),
    ],
)
def test_a_changed_value_changes_the_digest_and_the_findings(
    kind, key, value, outcome, analyze, shipped, tmp_path
):
    analysis = analyze[kind](changed(tmp_path, kind, key, value))
    assert (shipped[kind].outcome, analysis.outcome) == (Outcome.STONES, outcome)
    assert analysis.model.digest != shipped[kind].model.digest


def test_changed_scale_limits_withhold_the_sizes(analyze, shipped, tmp_path):
    scale = {"builds_by_age": [[16, 0.1, 0.2]]}
    assert not shipped["kub"].size_objection
    assert "too large" in analyze["kub"](changed(tmp_path, "kub", "gate.scale", scale)).size_objection


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("detector.scoring.scorer.terms", [{"feature": "max_hu"}], 'there is no feature "max_hu"'),
        ("detector.scoring.scorer.terms", [{"feature": "diameter_mm", "ramp": [1, 1]}], "must differ"),
        ("gate.kidney_hu", [65, 52], "gate.kidney_hu: Extra inputs"),
        ("gate.max_pixel_mm", float("nan"), "gate.max_pixel_mm: .* finite"),
    ],
)
def test_an_unusable_value_is_refused_when_the_bundle_is_opened(key, value, message, tmp_path):
    with pytest.raises(BundleError, match=message):
        open_bundle(changed(tmp_path, "kub", key, value))
