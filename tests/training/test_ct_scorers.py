"""The CT scorers' data and fit. None of this needs TensorFlow."""

import subprocess
import sys
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.ct.anatomy import find_anatomy
from kubnode.findings import Volume
from kubnode.inference.bundle import open_bundle, shipped_folder
from kubnode.phantom.ct import make_ct_phantom
from kubnode.pipeline.models import load_ct_model
from kubnode.training.ct import folds, pelvises
from kubnode.training.ct.embedding import PHLEBOLITH, STONE, Donor, Places, embed
from kubnode.training.ct.examples import DOUBTFUL
from kubnode.training.data import ct

SIZES_MM = np.array([2.0, 1.0, 1.0])
WITHOUT_TENSORFLOW = (
    "import sys; sys.modules.update(tensorflow=None, keras=None); from kubnode.cli import app; app()"
)


def fat_with_two_ureters():
    volume = Volume.regular(np.full((100, 120, 160), -100, np.int16), 2, 1)
    ureters = [np.array([(depth, 60, column) for depth in range(10, 150)], float) for column in (50, 110)]
    nowhere = np.empty((0, 3))
    return volume, Places(ureters, np.array([(150.0, 50, 80)]), nowhere, nowhere)


def test_most_embedded_stones_have_a_wider_ureter_above_and_none_below():
    volume, places = fat_with_two_ureters()
    wider = []
    for seed in range(6):
        copy, embedded = embed(volume, places, (), 0, np.random.default_rng(seed))
        for stone in (one for one in embedded if one.mask.corner[0] > 15):
            at, row, column = stone.mask.indices.mean(axis=0).round().astype(int)
            assert (copy.hu[at - 8, row, column] > -20) == stone.wider_ureter
            assert copy.hu[at + 8, row, column] == -100
            wider.append(stone.wider_ureter)
    assert 0.4 < np.mean(wider) < 0.9
    assert (volume.hu == -100).all()


def test_real_foci_are_pasted_both_as_stones_and_as_mimics_which_keep_off_the_ureters():
    volume, places = fat_with_two_ureters()
    donor = Donor("donor", np.pad(np.full((2, 4, 4), 800.0), 2), SIZES_MM, 6)
    embedded = [
        one for at in range(12) for one in embed(volume, places, [donor], at, np.random.default_rng(at))[1]
    ]
    assert {one.kind for one in embedded if one.donor} >= {STONE, PHLEBOLITH}
    for mimic in (one for one in embedded if one.kind == PHLEBOLITH):
        centre = mimic.mask.indices.mean(axis=0) * SIZES_MM
        assert np.linalg.norm(np.concatenate(places.ureters) - centre, axis=1).min() > 5


def test_every_labelled_focus_is_dense_and_each_ureter_ends_at_the_bladder(shared_data):
    name = "pelvic-ref-005"
    volume = pelvises.read_volume(shared_data / pelvises.NIFTI[name])
    assert min(volume.hu[voxel] for voxel in ct.read_foci(name)) >= 120
    places = pelvises.labelled_places(name, find_anatomy(volume, load_ct_model().anatomy_network))
    for ureter in places.ureters:
        assert np.linalg.norm(places.bladder - ureter[-1], axis=1).min() < 30


def test_a_patient_is_scored_without_its_own_foci_or_what_was_cut_from_it(shared_data, monkeypatch):
    network = load_ct_model().slices
    name = "stones-3mm"
    pelvis = pelvises.labelled(name, pelvises.read_volume(shared_data / pelvises.NIFTI[name]), network)
    examples = pelvises.all_examples([pelvis], network, copies=2, seed=0)
    examples += [replace(one, patient="other") for one in examples]
    learnt = []
    monkeypatch.setattr(folds, "fit_scoring", lambda some, start: learnt.append(some) or start)

    figures = folds.figures(folds.leave_one_out(examples, network.settings.scoring), 0.5, 0.9)

    assert [{one.patient for one in some} for some in learnt] == [{name}, {"other"}]
    assert [any(one.embedded and one.embedded.donor for one in some) for some in learnt] == [True, False]
    assert figures["real stones"]["marked"] == 2 * 9
    mimics = [one for one in pelvis.examples if one.kind not in (STONE, DOUBTFUL)]
    assert figures["false marks"]["of"] == 2 * len(mimics) > 0


def test_a_stone_free_series_is_enough_to_refit_with_and_too_little_to_judge_by(tmp_path):
    volume = make_ct_phantom(slice_mm=4, pixel_mm=1.6, span_mm=(-120, 150)).volume
    (tmp_path / "site/normal").mkdir(parents=True)
    affine = np.diag([-1.6, -1.6, -4, 1])
    nibabel.save(nibabel.Nifti1Image(volume.hu.T, affine), tmp_path / "site/normal/a.nii")
    command = ["train", "ct", "--from", "shipped", "--data", tmp_path / "site", "--out", tmp_path / "ct"]

    run = subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW, *command], capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    parent, tuned = open_bundle(shipped_folder("ct")), open_bundle(tmp_path / "ct").manifest
    assert (tuned.name, tuned.training.parent) == ("ct-site", parent.digest)
    assert tuned.networks == parent.manifest.networks
    marks = len(load_ct_model().analyze(volume).stones)
    [row] = (line for line in run.stdout.splitlines() if "False positives per series" in line)
    assert f"{marks}.00 ({marks}/1)" in row
    assert row.endswith("too few labels to tell")
    assert len(tuned.training.films) == len(parent.manifest.training.films) + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "give --out a new folder"), (["--out", "new", "--anatomy-steps", "5"], "keeps the networks")],
)
def test_fine_tuning_refuses_options_that_do_not_fit_it(tmp_path, options, message):
    result = CliRunner().invoke(app, ["train", "ct", "--from", "shipped", "--data", str(tmp_path), *options])
    assert result.exit_code != 0
    assert message in result.output
