import csv

import numpy as np
import pytest
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.ct.preprocess import Map
from kubnode.datasets import KnownFilms, read_ct_dataset, series_fingerprint
from kubnode.datasets.nifti import read_volume
from kubnode.inference.bundle import open_bundle, shipped_folder
from kubnode.pipeline.models import load_ct_model
from kubnode.training.ct import bundles, corpus, test_set
from kubnode.training.ct import recipe as stages
from kubnode.training.ct.spots import add_spots
from kubnode.training.ct.targets import marks_between
from kubnode.training.data import ct


@pytest.fixture
def few_slices(shared_data, tmp_path):
    """The public data, with every fortieth slice."""
    root = tmp_path / "data"
    for name in ("ct-axial", "ct-coronal"):
        (root / name).mkdir(parents=True)
        for folder in filter(lambda path: path.is_dir(), (shared_data / name).iterdir()):
            (root / name / folder.name).symlink_to(folder)
        with (shared_data / name / "index.csv").open() as whole, (root / name / "index.csv").open("w") as few:
            header, *rows = csv.reader(whole)
            marked = [row for row in rows if f"{name}/{row[0]}" in ct.read_anatomy()]
            csv.writer(few).writerows([header, *rows[::40], *marked[::20]])
    (root / "ct-series").symlink_to(shared_data / "ct-series")
    return root


def test_one_command_trains_a_bundle_that_the_node_loads(few_slices, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "PHANTOMS", 1)
    # Networks of two steps find no anatomy, so the shipped ones give the scorers their candidates.
    monkeypatch.setattr(bundles, "slice_network", lambda bundle: load_ct_model().slices)
    steps = ["--anatomy-steps", "2", "--outline-steps", "2", "--copies", "3"]
    command = ["train", "ct", "--data", str(few_slices), "--out", str(tmp_path / "ct"), *steps]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output

    manifest = open_bundle(tmp_path / "ct").manifest
    assert (manifest.kind, set(manifest.networks)) == ("ct", {"anatomy", "outline"})
    assert manifest.detector.scoring.alternatives and manifest.probable_threshold
    outlines = load_ct_model(tmp_path / "ct").slices.outlines(np.zeros((30, 50), np.float32), (0.8, 0.8))
    assert outlines.shape == (30, 50)


def test_a_folder_without_the_data_is_named(tmp_path):
    result = CliRunner().invoke(app, ["train", "ct", "--data", str(tmp_path), "--out", str(tmp_path / "ct")])
    assert result.exit_code != 0
    assert "ct-axial" in result.output


def test_the_shipped_model_has_learnt_from_no_test_slice_and_says_which_series_it_knows(few_slices, tmp_path):
    known = KnownFilms(open_bundle(shipped_folder("ct")).manifest.training.films)
    for part, expected in ((ct.TEST, False), (ct.TRAINING, True)):
        test_set.write_slices(few_slices, tmp_path / part, part)
        assert {case.fingerprint in known for case in read_ct_dataset(tmp_path / part)} == {expected}
    assert series_fingerprint(read_volume(few_slices / "ct-series/stones-3mm/ct.nii.gz")) in known
    assert series_fingerprint(corpus.public_series(few_slices, "hcc-noncontrast")) not in known
    assert ct.read_split()[corpus.SERIES] == ct.TRAINING


def test_marks_move_between_slices_and_a_kidney_shrinks_towards_its_pole():
    keys = {0: {"ureters": [[10, 10]], "kidneys": [[90, 90, 20, 10, 45]]}, 4: {"ureters": [[18, 10]]}}
    assert marks_between(keys, 1) == {"ureters": [[12, 10]], "kidneys": [[90, 90, 15, 7.5, 45]]}
    assert marks_between(keys, 3) == {"ureters": [[16, 10]]}


def test_spots_are_painted_everywhere_and_are_stones_only_in_the_tract():
    image, maps = np.full((128, 160), 0.4, np.float32), np.zeros((64, 80, len(Map)), np.float32)
    maps[20:40, 10:30, Map.KIDNEY] = 1
    rng = np.random.default_rng(0)
    for _ in range(6):
        add_spots(image, maps, rng)
    stones = np.argwhere(maps[..., Map.STONE] == 1)
    assert len(stones) and (np.abs(stones - (30, 20)) < 14).all()
    assert image[:, 90:].max() > 0.7
