import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kubnode.training.common.errors import TrainingError
from kubnode.training.common.feed import open_feed
from kubnode.training.common.fit import ReusedModel
from tests.support.toy_training import Rows, halving, toy_batches, toy_fit, toy_model


def run_script(*arguments):
    # Reading the output to its end also waits for every worker, since they hold the pipe.
    command = [sys.executable, "-m", "tests.support.toy_training", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], timeout=300)


def weights_in(path):
    model = toy_model()
    model.optimizer = None
    model.load_weights(path)
    return np.concatenate([weights.ravel() for weights in model.get_weights()])


def never():
    raise AssertionError("the model was built")


def interrupt(history):
    if history:
        raise KeyboardInterrupt
    return 0.02


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, capsys):
    killed = run_script(tmp_path / "killed", 1, 2)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert "Epoch 2/4" in killed.stdout

    resumed = toy_fit(tmp_path / "killed", schedule=halving)
    assert "resuming after epoch 2" in capsys.readouterr().out
    whole = toy_fit(tmp_path / "whole", schedule=halving)
    assert resumed.history["loss"] == pytest.approx(whole.history["loss"], rel=1e-5)
    assert resumed.history["learning_rate"] == pytest.approx([0.02, 0.01, 0.005, 0.0025])
    np.testing.assert_allclose(weights_in(resumed.weights), weights_in(whole.weights), atol=1e-6)


def test_two_devices_learn_what_one_does(tmp_path):
    two = run_script(tmp_path / "two", 2)
    assert two.returncode == 0, two.stderr
    assert "2 device(s)" in two.stdout
    validation = toy_batches(np.random.default_rng(0))
    one = toy_fit(tmp_path / "one", lambda: toy_model(dropout=0), validation=validation)
    history = json.loads((tmp_path / "two" / "history.json").read_text())
    assert history["val_loss"] == pytest.approx(one.history["val_loss"], rel=1e-4)
    np.testing.assert_allclose(
        weights_in(tmp_path / "two" / one.weights.name), weights_in(one.weights), atol=1e-5
    )


def test_a_finished_run_returns_without_building_and_only_for_its_own_settings(tmp_path):
    first = toy_fit(tmp_path, epochs=1, settings={"data": "a"})
    assert toy_fit(tmp_path, never, epochs=1, settings={"data": "a"}) == first
    with pytest.raises(TrainingError, match="seed was 1, is now 2; data was a, is now b"):
        toy_fit(tmp_path, never, epochs=1, seed=2, settings={"data": "b"})


def test_another_network_may_not_resume_a_run(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        toy_fit(tmp_path, schedule=interrupt)
    with pytest.raises(TrainingError, match="the network was"):
        toy_fit(tmp_path, lambda: toy_model(width=9))


def test_a_run_that_diverges_stops_and_leaves_the_folder_free(tmp_path):
    with pytest.raises(TrainingError, match=r"loss is (nan|inf) in epoch 1"):
        toy_fit(tmp_path, schedule=lambda history: 1e30)
    assert len(toy_fit(tmp_path, epochs=1).history["loss"]) == 1


def test_workers_give_the_same_batches_in_any_order_without_keras():
    rows = Rows(np.arange(4000.0).reshape(20, 200))
    steps = [*range(12), 3, 40, 0]
    with open_feed(rows, 5, workers=0) as here, open_feed(rows, 5, workers=2) as there:
        expected, found = [here(step) for step in steps], [there(step) for step in steps]
    assert max(len(batch) for batch, _ in expected) > len(expected[0][0])  # one outgrows its slot
    for (wanted, _), (batch, maker) in zip(expected, found, strict=True):
        np.testing.assert_array_equal(batch, wanted)
        assert maker["pid"] != os.getpid()
        assert not maker["has_keras"]


def test_a_reused_model_is_built_once_and_each_run_starts_afresh(tmp_path):
    built = []
    build = ReusedModel(lambda: built.append(1) or toy_model())
    first, second = (toy_fit(tmp_path / name, build, epochs=1) for name in ("first", "second"))
    assert len(built) == 1
    np.testing.assert_array_equal(weights_in(first.weights), weights_in(second.weights))
