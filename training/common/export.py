"""Export trained networks to a model bundle, and load a bundle's networks back into Keras."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import onnx

from kubnode.inference.bundle import (
    MANIFEST,
    Bundle,
    BundleError,
    DetectorSettings,
    Manifest,
    NetworkRecord,
    TrainingRecord,
    file_sha256,
    open_bundle,
    write_manifest,
)
from kubnode.inference.runtime import Network

from .errors import TrainingError
from .hardware import precision

Builder = Callable[..., keras.Model]

OPSET = 17
CHECK_SIZES = (2, 128, 160)  # batch, height and width of the export check, for the dynamic axes
# The largest difference from Keras, as a share of the output's range (which counts as at least 1).
TOLERANCE, HALF_TOLERANCE = 1e-3, 3e-2


@dataclass(frozen=True)
class Trained:
    """A network to export. The manifest stores the builder's function name, so that name must not change."""

    builder: Builder
    arguments: dict[str, Any]
    weights: Path
    half_precision: bool = False  # Store kernels as float16. Inference still runs in float32.


@dataclass(frozen=True)
class Copied:
    """A network to take unchanged from another bundle."""

    bundle: Bundle
    name: str


def write_bundle(
    folder: Path,
    *,
    name: str,
    version: str,
    detector: DetectorSettings,
    threshold: float,
    training: TrainingRecord,
    networks: Mapping[str, Trained | Copied],
) -> Bundle:
    """A bundle that is already in `folder` stays as it is until every new network has passed its check."""
    manifest = Manifest(
        name=name, version=version, detector=detector, threshold=threshold, training=training, networks={}
    )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix="draft.") as scratch:
        draft = Bundle(Path(scratch), manifest)
        records = {
            key: _copy(source, draft, key) if isinstance(source, Copied) else _export(source, draft, key)
            for key, source in networks.items()
        }
        manifest = manifest.model_copy(update={"networks": records})
        write_manifest(draft.folder, manifest)
        for file in sorted(draft.folder.iterdir(), key=lambda file: file.name == MANIFEST):
            file.replace(folder / file.name)
    return open_bundle(folder)


def load_network(bundle: Bundle, name: str, builder: Builder) -> keras.Model:
    """The caller names the builder, so that a manifest never chooses what code runs.

    Bundles up to 0.2.0 store a module path before the builder's name. The path is ignored.
    """
    record = bundle.manifest.networks.get(name)
    if record is None or record.builder.rpartition(".")[2] != builder.__name__:
        raise BundleError(
            f"{bundle.folder} has no network {name} built by {builder.__name__}; "
            f"it was made by the recipe {bundle.manifest.training.recipe}"
        )
    model = builder(**record.arguments)
    model.load_weights(bundle.weights_path(name))
    return model


def _copy(source: Copied, draft: Bundle, name: str) -> NetworkRecord:
    shutil.copyfile(source.bundle.onnx_path(source.name), draft.onnx_path(name))
    shutil.copyfile(source.bundle.weights_path(source.name), draft.weights_path(name))
    return source.bundle.manifest.networks[source.name]


def _export(source: Trained, draft: Bundle, name: str) -> NetworkRecord:
    onnx_path, weights_path = draft.onnx_path(name), draft.weights_path(name)
    with precision("float32"):  # A mixed-precision model exports an invalid graph.
        model = source.builder(**source.arguments)
    model.load_weights(source.weights)
    model.save_weights(weights_path)
    if source.half_precision:
        _weights_to_float16(weights_path)
        model.load_weights(weights_path)

    sizes = [size or CHECK_SIZES[axis] for axis, size in enumerate(model.inputs[0].shape)]
    sample = np.random.default_rng(0).random(sizes, dtype=np.float32)
    expected = [keras.ops.convert_to_numpy(x) for x in keras.tree.flatten(model(sample, training=False))]
    graph = _to_onnx(model)
    if source.half_precision:
        _graph_to_float16(graph.graph)
    onnx.save(graph, onnx_path)
    _check(
        name,
        Network(onnx_path, "cpu")(sample),
        expected,
        HALF_TOLERANCE if source.half_precision else TOLERANCE,
    )
    return NetworkRecord(
        builder=source.builder.__name__,
        arguments=source.arguments,
        onnx_sha256=file_sha256(onnx_path),
        weights_sha256=file_sha256(weights_path),
    )


def _to_onnx(model: keras.Model) -> onnx.ModelProto:
    # Keras's own export goes through a saved model's archive, which traces the network more often.
    import tensorflow as tf
    import tf2onnx
    from tf2onnx.optimizer import _get_optimizers

    # With dynamic sizes and one channel, this pass sometimes gives an output an extra axis.
    # `from_function` has no public way to skip a pass, so pyproject.toml pins tf2onnx.
    _get_optimizers().pop("reshape_optimizer", None)
    signature = [tf.TensorSpec(model.inputs[0].shape, tf.float32, name="image")]
    forward = tf.function(lambda image: keras.tree.flatten(model(image, training=False)), autograph=False)
    graph: onnx.ModelProto = tf2onnx.convert.from_function(forward, signature, opset=OPSET)[0]
    return graph


def _check(name: str, found: list[Any], expected: list[Any], tolerance: float) -> None:
    if [x.shape for x in found] != [x.shape for x in expected]:
        raise TrainingError(f"the ONNX export of {name} and its Keras model have different output shapes")
    for exported, original in zip(found, expected, strict=True):
        difference = np.abs(exported - original).max() / max(1.0, np.abs(original).max())
        if not difference <= tolerance:
            raise TrainingError(f"the ONNX export of {name} differs from its Keras model by {difference:.2g}")


def _is_kernel(values: Any) -> bool:
    """Vectors stay float32: they take little room, and a variance may not fit in float16."""
    return bool(values.dtype == np.float32 and np.squeeze(values).ndim > 1)


def _weights_to_float16(path: Path) -> None:
    whole = path.rename(path.with_suffix(".whole"))
    with h5py.File(whole) as source, h5py.File(path, "w") as target:

        def copy(key: str, item: Any) -> None:
            if isinstance(item, h5py.Group):
                target.require_group(key).attrs.update(item.attrs)
            else:
                target[key] = item[()].astype(np.float16) if _is_kernel(item[()]) else item[()]

        source.visititems(copy)
    whole.unlink()


def _graph_to_float16(graph: onnx.GraphProto) -> None:
    """ONNX Runtime folds the casts away when it loads the graph."""
    for tensor in graph.initializer:
        values, name = onnx.numpy_helper.to_array(tensor), tensor.name
        if _is_kernel(values):
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}/half"))
            graph.node.insert(
                0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            )
