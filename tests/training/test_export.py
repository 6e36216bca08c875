from dataclasses import replace

import h5py
import keras
import numpy as np
import pytest
from tf2onnx.optimizer.reshape_optimizer import ReshapeOptimizer
from tf2onnx.optimizer.transpose_optimizer import TransposeOptimizer

from kubnode.inference.bundle import BundleError, DenseSettings, TrainingRecord, open_bundle, shipped_folder
from kubnode.inference.runtime import Network
from kubnode.training.common import export, hardware
from kubnode.training.common.errors import TrainingError
from kubnode.training.common.export import Copied, Trained, load_network, write_bundle
from kubnode.training.common.fit import fit
from kubnode.training.kub.networks import stone_network


def two_heads(width):
    image = keras.Input((None, None, 1))
    x = keras.layers.BatchNormalization(momentum=0.5)(keras.layers.Conv2D(width, 3, padding="same")(image))
    x = keras.layers.Conv2D(width, 3, padding="same", activation="relu")(x)
    whole = keras.layers.Dense(3, dtype="float32", name="z")(keras.layers.GlobalAveragePooling2D()(x))
    return keras.Model(image, [whole, keras.layers.Conv2D(1, 1, dtype="float32", name="a")(x)])


def batches(rng):
    image = rng.random((2, 8, 8, 1), dtype=np.float32)
    return image, (np.ones((2, 3), np.float32), image)


def write(folder, **networks):
    return write_bundle(
        folder,
        name="test",
        version="1",
        detector=DenseSettings(spacing_mm=0.4, clahe_limit=2),
        threshold=0.5,
        training=TrainingRecord(recipe="toy", seed=0, data="noise", terms="none"),
        networks=networks,
    )


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Trained in mixed precision, as on a GPU."""

    def build():
        model = two_heads(64)
        assert model.layers[1].compute_dtype == "bfloat16"
        model.compile("adam", ["mse", "mse"])
        return model

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware, "fastest_policy", lambda: "mixed_bfloat16")
        work = tmp_path_factory.mktemp("run")
        return fit(build, batches, epochs=1, steps_per_epoch=3, seed=0, work=work).weights


@pytest.fixture(scope="module")
def bundle(weights, tmp_path_factory):
    whole, half = (Trained(two_heads, {"width": 64}, weights, half) for half in (False, True))
    return write(tmp_path_factory.mktemp("bundle"), whole=whole, half=half)


@pytest.mark.parametrize(("name", "tolerance"), [("whole", 1e-5), ("half", 5e-3)])
def test_both_files_give_the_trained_outputs_in_order_at_any_size(bundle, weights, name, tolerance):
    image = np.random.default_rng(1).random((3, 21, 34, 1), dtype=np.float32)
    trained = two_heads(64)
    trained.load_weights(weights)
    for network in (Network(bundle.onnx_path(name)), load_network(bundle, name, two_heads)):
        for found, expected in zip(network(image), trained(image), strict=True):
            assert found.dtype == np.float32
            np.testing.assert_allclose(found, expected, atol=tolerance)


def test_half_precision_shrinks_both_files_and_neither_holds_an_optimiser(bundle):
    for path in (bundle.onnx_path, bundle.weights_path):
        assert path("half").stat().st_size < 0.65 * path("whole").stat().st_size
    with h5py.File(bundle.weights_path("whole")) as file:
        assert "optimizer" not in file


def test_a_copied_network_is_unchanged(bundle, tmp_path):
    copy = write(tmp_path, other=Copied(bundle, "half"))
    assert copy.manifest.networks == {"other": bundle.manifest.networks["half"]}


def test_an_export_that_differs_from_keras_leaves_the_old_bundle(bundle, weights, tmp_path, monkeypatch):
    old = write(tmp_path, whole=Copied(bundle, "half"))
    to_onnx = export._to_onnx
    monkeypatch.setattr(export, "_to_onnx", lambda model: to_onnx(two_heads(64)))
    with pytest.raises(TrainingError, match="export of whole differs"):
        write(tmp_path, whole=Trained(two_heads, {"width": 64}, weights))
    assert open_bundle(tmp_path).digest == old.digest
    assert len(list(tmp_path.iterdir())) == 3


def test_a_network_is_rebuilt_only_by_its_own_builder(bundle):
    with pytest.raises(BundleError, match="made by the recipe toy"):
        load_network(bundle, "whole", batches)


def test_the_manifest_names_a_builder_without_its_module(bundle):
    assert bundle.manifest.networks["whole"].builder == "two_heads"


def test_a_released_bundle_loads_wherever_its_builder_now_lives():
    shipped = open_bundle(shipped_folder("kub"))
    as_released = {"builder": "kubnode.training.kub.networks.stone_network"}
    networks = {"stones": shipped.manifest.networks["stones"].model_copy(update=as_released)}
    released = replace(shipped, manifest=shipped.manifest.model_copy(update={"networks": networks}))

    def moved(**arguments):
        return stone_network(**arguments)

    moved.__name__ = stone_network.__name__
    model = load_network(released, "stones", moved)
    image = np.random.default_rng(0).random((1, 64, 64, model.input_shape[-1]), dtype=np.float32)
    served = Network(released.onnx_path("stones"))(image)
    for found, expected in zip(keras.tree.flatten(model(image)), served, strict=True):
        np.testing.assert_allclose(found, expected, atol=export.HALF_TOLERANCE * np.abs(expected).max())


def test_the_export_skips_tf2onnxs_reshape_pass(monkeypatch):
    ran = set()
    for kind in (ReshapeOptimizer, TransposeOptimizer):
        monkeypatch.setattr(kind, "optimize", lambda self, graph, iteration: ran.add(type(self)))
    export._to_onnx(two_heads(2))
    assert ran == {TransposeOptimizer}
