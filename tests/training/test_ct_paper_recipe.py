"""The CT paper's commands, on phantoms and with the tiny backbone."""

import json

import numpy as np
import pytest
from PIL import Image
from pydicom.uid import CTImageStorage
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.datasets import read_ct_dataset
from kubnode.findings import Side, Site
from kubnode.inference.bundle import open_bundle, shipped_folder
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.stones import StonePlan
from kubnode.training.common.resnet import resnet
from kubnode.training.common.simclr import _load
from kubnode.training.papers.ct import trainer
from kubnode.training.papers.ct.dataset import build_dataset
from kubnode.training.papers.ct.trainer import ENCODER, classifier
from tests.support.ct_datasets import write_nifti
from tests.support.datasets import texture, write_picture
from tests.support.node import Archive, Node

TINY = ["--backbone", "tiny", "--size-px", 48, "--folds", 2, "--batch", 8, "--rate", 0.01]
PRETRAINING = ["--pretrain-epochs", 1, "--pretrain-steps", 3, "--pretrain-batch", 4]
AFFINE = np.array([[0, 0, -2.4, 0], [0, -2.4, 0, 0], [-5, 0, 0, 0], [0, 0, 0, 1]])
STONE = [StonePlan(Site.KIDNEY, Side.LEFT, 20, hu=1000)]


def kubnode(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def scan(seed, stones, **more):
    return make_ct_phantom(seed, stones, slice_mm=5, pixel_mm=2.4, span_mm=(-190, -40), **more)


@pytest.fixture(scope="module")
def slices(tmp_path_factory):
    """Discs: four patients with a stone on one side, and on both in their last slice; one with none."""
    root, rng = tmp_path_factory.mktemp("slices"), np.random.default_rng(0)
    body = np.hypot(*(np.indices((96, 96)) - 48)) < 42
    for patient, number in np.ndindex(5, 6):
        mask = np.zeros(body.shape, bool)
        for side in [] if patient == 4 else [0, 1] if number == 5 else [number % 2]:
            mask[rng.integers(40, 60) :, 28 + 32 * side :][:8, :8] = True
        pixels = np.where(mask, 255, body * (70 + texture(6 * patient + number, body.shape) // 3))
        write_picture(root / "images" / f"p{patient}_{number}.png", pixels.astype(np.uint8))
        write_picture(root / "masks" / f"p{patient}_{number}.png", mask.astype(np.uint8) * 255)
    return root


@pytest.fixture(scope="module")
def experiment(slices, tmp_path_factory):
    """Also gives the weights that stood in for ImageNet's, and every view that SimCLR was shown."""
    out, stand_in, shown = tmp_path_factory.mktemp("experiment") / "out", resnet("tiny", 48), {}
    pretrain = trainer.SimClr.pretrain

    def watched(self, view, probabilities, seed, work, settings):
        shown[work.parent.name] = len(probabilities)
        return pretrain(self, view, probabilities, seed, work, settings)

    arguments = ["experiment", "ct-paper", "--data", slices, "--patient-pattern", r"(p\d)_", "--out", out]
    arguments += [*TINY, *PRETRAINING, "--epochs", 2, "--steps", 25, "--frozen-stages", 2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "imagenet_loader", lambda _: lambda to: to.set_weights(stand_in.get_weights()))
        patch.setattr(trainer.SimClr, "pretrain", watched)
        result = kubnode(*arguments)
    assert result.exit_code == 0, result.output
    return out, arguments, stand_in, shown


def test_the_experiment_scores_each_strategy_on_the_same_folds_within_patients(experiment):
    results = json.loads((experiment[0] / "results.json").read_text())
    assert (results["unit"], list(results["runs"])) == ("flank", ["random", "transfer", "ssl"])
    for runs in results["runs"].values():
        groups = [{each["group"] for each in run["validation"]} for run in runs]
        assert groups == [{each["group"] for each in run["validation"]} for run in results["runs"]["ssl"]]
        assert sorted([*groups[0], *groups[1]]) == [f"patient p{number}" for number in range(4)]
        for run in runs:
            assert sorted(each["stone"] for each in run["validation"]) == [False] * 10 + [True] * 10
            assert run["metrics"]["AUC"] > 0.8


def test_simclr_sees_every_flank_but_those_of_the_validation_patients(experiment):
    assert experiment[3] == {"fold1": 3 * 6 * 2, "fold2": 3 * 6 * 2}


def test_each_strategy_keeps_the_lower_stages_that_it_started_from(experiment):
    work, pretrained = experiment[0].with_suffix(".work") / "fold2", resnet("tiny", 48)
    _load(work / "simclr" / "final.weights.h5", pretrained)
    model, kept = classifier("tiny", 48), {}
    for strategy in ("random", "transfer", "ssl"):
        model.load_weights(work / strategy / "final.weights.h5")
        weights = model.get_layer(ENCODER).get_weights()
        kept[strategy] = [
            [np.array_equal(weights[at], start.get_weights()[at]) for at in (0, -1)]
            for start in (experiment[2], pretrained)
        ]
    lower, nothing = [True, False], [False, False]
    assert kept == {"random": [nothing, nothing], "transfer": [lower, nothing], "ssl": [nothing, lower]}


def test_the_report_has_its_tables_and_plots(experiment):
    tables = (experiment[0] / "tables.md").read_text(encoding="utf-8")
    assert "20 flanks with a stone and 20 without, of 4 patients; 20 more for pretraining alone" in tables
    assert tables.count("±") == 3 * 5
    assert tables.count("P = ") + tables.count("no test") == 3 * 5
    for plot in ("roc.png", "tsne.png", "learning.png"):
        with Image.open(experiment[0] / plot) as picture:
            assert np.ptp(np.asarray(picture)) > 0


def test_a_run_is_not_resumed_with_other_pretraining(experiment):
    result = kubnode(*experiment[1], "--no-imagenet")
    assert result.exit_code == 1
    assert "other settings (imagenet was True, is now False)" in result.output


def test_slices_without_patients_are_refused(slices, tmp_path):
    result = kubnode("experiment", "ct-paper", "--data", slices, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "name no patients" in result.output


def test_slices_with_labels_alone_are_classified_whole(slices, tmp_path):
    rows = [f"p{n}_0.png,{label},p{n}" for n, label in ((0, "stone"), (1, "unread"), (4, "normal"))]
    for row in rows:
        name = row.split(",")[0]
        (tmp_path / name).write_bytes((slices / "images" / name).read_bytes())
    (tmp_path / "index.csv").write_text("\n".join(["file,label,patient", *rows]))
    dataset = build_dataset(read_ct_dataset(tmp_path), 32, tmp_path / "work")
    assert (dataset.unit, dataset.settings.field, dataset.views.shape) == ("slice", "slice", (3, 32, 32))
    assert [each.stone for each in dataset.samples] == [True, None, False]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """The paper's kind of data: one label for each scan, as DICOM or NIfTI. One is a contrast phase."""
    root = tmp_path_factory.mktemp("scans")
    for seed in range(7):
        phantom = scan(seed, STONE if seed % 2 else (), contrast=seed == 6)
        folder = root / ("stone" if seed % 2 else "normal") / f"p{seed}"
        if seed < 2:
            folder.mkdir(parents=True)
            for number, dataset in enumerate(phantom.datasets()):
                dataset.PatientID = f"p{seed}"
                dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)
        else:
            write_nifti(folder.with_suffix(".nii.gz"), phantom.hu, affine=AFFINE)
    return root


@pytest.fixture(scope="module")
def on_scans(scans, tmp_path_factory):
    """The experiment, and the bundle, which finds its training done in the same work folder."""
    root = tmp_path_factory.mktemp("paper")
    arguments = ["ct-paper", "--data", scans, "--patient-pattern", r"(p\d)", "--work", root / "work"]
    arguments += [*TINY, *PRETRAINING, "--epochs", 1, "--steps", 30, "--frozen-stages", 1]
    results = [kubnode(command, *arguments, "--out", root / command) for command in ("experiment", "train")]
    assert [result.exit_code for result in results] == [0, 0], [result.output for result in results]
    return root, results[0].output


def test_scans_with_one_label_each_are_reported_by_scan(on_scans):
    root, output = on_scans
    assert "p6.nii.gz is left out" in output
    assert "3 scans with a stone and 3 without, of 6 patients" in output
    runs = json.loads((root / "experiment" / "results.json").read_text())["runs"]["ssl"]
    assert sum(len(run["validation"]) for run in runs) == 6


def test_the_node_gives_a_scan_the_score_that_the_experiment_did(on_scans, scans, tmp_path):
    root = on_scans[0]
    run = json.loads((root / "experiment" / "results.json").read_text())["runs"]["ssl"][0]
    best = max(run["validation"], key=lambda each: each["score"])
    kubnode("analyze", scans / best["name"], "--model", root / "train", "--out", tmp_path)
    (found,) = json.loads((tmp_path / "findings.json").read_text())
    assert (found["outcome"], found["stones"]) == ("stones", [])
    assert found["score"] == pytest.approx(best["score"], abs=0.01)
    assert found["key_slices"]


def test_the_node_says_stone_present_and_outlines_nothing(on_scans, tmp_path):
    model = {"ct": str(on_scans[0] / "train"), "ct_threshold": 0.01}
    with (
        Archive() as archive,
        Node(tmp_path, node={"quiet_s": 0}, model=model, pacs=archive.peer).process() as node,
    ):
        with node.association(CTImageStorage) as store:
            assert store(*scan(9, STONE).datasets()) == {0}
        node.settled(1)
    assert "SEG" not in {each.Modality for each in archive.stored}
    (report,) = (each for each in archive.stored if each.Modality == "SR")
    assert "stone present" in str(report).lower()


def test_the_bundle_records_its_preprocessing_and_copies_the_shipped_anatomy(on_scans):
    manifest, shipped = (
        open_bundle(on_scans[0] / "train").manifest,
        open_bundle(shipped_folder("ct")).manifest,
    )
    assert (manifest.kind, manifest.detector.window_hu, manifest.detector.size_px) == ("ct", (-200, 1000), 48)
    assert manifest.networks["anatomy"] == shipped.networks["anatomy"]
    assert len(set(manifest.training.films) - set(shipped.training.films)) == 6
