import json

import pytest
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.inference import bundle

DENSE = bundle.DenseSettings(spacing_mm=0.4, clahe_limit=2)


def write_bundle(folder, name, detector=DENSE):
    """Its files match their digests, and hold no network."""
    folder.mkdir(parents=True)
    for suffix in ("onnx", "weights.h5"):
        (folder / f"stones.{suffix}").write_text(name)
    digest = bundle.file_sha256(folder / "stones.onnx")
    manifest = bundle.Manifest(
        name=name,
        version="2.1",
        detector=detector,
        threshold=0.6,
        networks={"stones": bundle.NetworkRecord(builder="b", onnx_sha256=digest, weights_sha256=digest)},
        training=bundle.TrainingRecord(recipe="kub", seed=3, data="Phantoms [all]", terms="Any use"),
    )
    (folder / bundle.MANIFEST).write_text(manifest.model_dump_json())
    return folder


def kubnode(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A site's own bundle, which the configuration in the working folder names."""
    shipped = {
        "kub": write_bundle(tmp_path / "shipped", "shipped"),
        "ct": write_bundle(tmp_path / "scans", "scans", bundle.SliceClassifierSettings(size_px=224)),
    }
    monkeypatch.setattr(bundle, "shipped_folder", lambda kind="kub": shipped[kind])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kubnode.toml").write_text(
        '[model]\nkub = "runs/site"\nthreshold = 0.8\nct_threshold = 0.7\n'
    )
    return write_bundle(tmp_path / "runs" / "site", "site")


def test_list_stars_the_models_in_use(site):
    write_bundle(site.parent / "older", "older")
    result = kubnode("models", "list", "runs")
    assert [line.split()[:2] for line in result.stdout.splitlines()[1:]] == [
        ["shipped", "2.1"],
        ["*", "scans"],
        ["*", "site"],
        ["older", "2.1"],
    ]
    assert "absent holds no bundle" in kubnode("models", "list", "absent").stderr


def test_show_describes_the_model_in_use_or_the_one_named(site):
    shown = kubnode("models", "show").stdout
    for fact in ("site 2.1", "0.6 (the configuration sets 0.8)", "Phantoms [all]", "Any use"):
        assert fact in shown
    assert bundle.open_bundle(site).digest in shown
    assert json.loads(kubnode("models", "show", "shipped", "--json").stdout)["name"] == "shipped"


def test_ct_names_the_ct_model_in_use_and_json_alone_means_the_kub_model(site):
    shown = kubnode("models", "show", "ct").stdout
    for fact in ("CT series", "slice_classifier, at 224 px", "0.6 (the configuration sets 0.7)"):
        assert fact in shown
    assert shown in kubnode("models", "show").stdout
    assert "site 2.1" not in shown
    assert json.loads(kubnode("models", "show", "--json").stdout)["name"] == "site"


COMMANDS = [
    ("models", "list"),
    ("models", "show"),
    ("models", "verify"),
    ("evaluate", "--model", "runs/site", "--data", "."),
]


@pytest.mark.parametrize("command", COMMANDS)
def test_altered_network_is_refused(site, command):
    (site / "stones.onnx").write_text("altered")
    result = kubnode(*command)
    assert result.exit_code == 1
    assert "stones.onnx does not match its digest" in result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_newer_format_is_refused(site, command):
    (site / bundle.MANIFEST).write_text(json.dumps({"format_version": bundle.FORMAT_VERSION + 1}))
    result = kubnode(*command)
    assert result.exit_code == 1
    assert "upgrade kubnode" in result.stderr


def test_verify_goes_beyond_the_digests(site):
    result = kubnode("models", "verify")
    assert result.exit_code == 1
    assert 'has no network "anatomy"' in result.stderr
