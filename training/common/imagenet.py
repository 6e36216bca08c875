"""ImageNet weights from timm's files on the Hugging Face hub, put into a Keras backbone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from .errors import TrainingError
from .resnet import WeightLoader

Tensors = Mapping[str, NDArray[np.float32]]

HUB_NAMES = {
    "inception_resnet_v2": "timm/inception_resnet_v2.tf_in1k",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet34": "timm/resnet34.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
}
# The files list tensors alphabetically. This is the order in which timm's modules run.
EXECUTION_ORDER = (
    *("conv_stem", "conv", "bn", "conv_pw", "conv_dw", "se", "conv_reduce", "conv_expand", "conv_pwl"),
    *("downsample", "layer", "blocks", "conv_head", "branch", "conv2d"),
    *("conv2d_1a", "conv2d_2a", "conv2d_2b", "conv2d_3b", "conv2d_4a", "mixed_5b", "repeat", "mixed_6a"),
    *("repeat_1", "mixed_7a", "repeat_2", "block8", "conv2d_7b"),
)


def imagenet_loader(backbone: str) -> WeightLoader | None:
    """None for a backbone that has no ImageNet weights."""
    return partial(load_imagenet, hub_name=HUB_NAMES[backbone]) if backbone in HUB_NAMES else None


def load_imagenet(model: keras.Model, hub_name: str) -> None:
    """Load weights into a ResNet, MobileNetV3 or Inception-ResNetV2, which may lack its last blocks.

    `hub_name` is a repository such as "timm/resnet34.a1_in1k", or a folder with its files.
    The first convolution is adapted to take values from -1 to 1, in one channel or three.
    """
    tensors = load_file(_fetch(hub_name, "model.safetensors"))
    config = json.loads(_fetch(hub_name, "config.json").read_bytes())["pretrained_cfg"]
    layers = list(_in_execution_order(model))
    convolutions = [x for x in layers if isinstance(x, keras.layers.Conv2D | keras.layers.DepthwiseConv2D)]
    norms = [x for x in layers if isinstance(x, keras.layers.BatchNormalization)]
    kernel_names = _modules(tensors, [key for key, value in tensors.items() if value.ndim == 4])
    norm_names = _modules(tensors, [key for key in tensors if key.endswith(".running_var")])
    if not 0 < len(convolutions) <= len(kernel_names) or not 0 < len(norms) <= len(norm_names):
        raise TrainingError(f"{model.name} has layers that {hub_name} lacks; pass the backbone alone")

    _adapt_input(tensors, kernel_names[0], norm_names[0], config, convolutions[0].kernel.shape[2])
    for layer, name in zip(convolutions, kernel_names, strict=False):
        _assign(layer, _convolution(layer, tensors, name), f"{name} of {hub_name}")
    epsilon = 1e-3 if "tf_" in config.get("tag", "") or "/tf_" in hub_name else 1e-5
    for layer, name in zip(norms, norm_names, strict=False):
        _assign(layer, _norm(layer, tensors, name, epsilon), f"{name} of {hub_name}")


def _fetch(hub_name: str, file: str) -> Path:
    if Path(hub_name).is_dir():
        return Path(hub_name) / file
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(hub_name, file))
    except OSError as error:
        raise TrainingError(
            f"cannot fetch {file} of {hub_name} from the Hugging Face hub. Without a network, copy the "
            "hub's cache from another machine and set HF_HOME to it."
        ) from error


def _in_execution_order(model: keras.Model) -> Iterator[keras.Operation]:
    """Depth first, as timm runs its modules. `model.layers` is sorted by depth, which interleaves branches.

    Each layer must be called only once, as in every supported backbone.
    """
    producers = {id(x): each for each in model.operations for x in keras.tree.flatten(each.output)}
    seen = set()
    stack = [(tensor, False) for tensor in reversed(model.outputs)]
    while stack:
        tensor, inputs_done = stack.pop()
        operation = producers[id(tensor)]
        if inputs_done:
            yield operation
        elif id(operation) not in seen:
            seen.add(id(operation))
            stack.append((tensor, True))
            stack.extend((x, False) for x in reversed(keras.tree.flatten(operation.input)))


def _modules(tensors: Tensors, keys: list[str]) -> list[str]:
    def sort_key(module: str) -> list[tuple[int, int]]:
        # A block that does not expand ends with its only pointwise convolution.
        if module.endswith(".conv_pw") and f"{module}l.weight" not in tensors:
            module += "l"
        return [_rank(part) for part in module.split(".")]

    return sorted((key.rpartition(".")[0] for key in keys), key=sort_key)


def _rank(part: str) -> tuple[int, int]:
    if part in EXECUTION_ORDER:
        return EXECUTION_ORDER.index(part), 0
    if numbered := re.fullmatch(r"(conv|bn|layer|branch|)(\d+)", part):
        return EXECUTION_ORDER.index(numbered[1]) if numbered[1] else 0, int(numbered[2])
    raise TrainingError(f"{part} is not a module of ResNet, MobileNetV3 or Inception-ResNetV2")


def _adapt_input(tensors: dict[str, Any], convolution: str, norm: str, config: Any, channels: int) -> None:
    """Fold timm's normalisation of each colour into the first layers."""
    mean, std = (np.reshape(config[key], (1, 3, 1, 1)) for key in ("mean", "std"))
    kernel = tensors[f"{convolution}.weight"]
    offset = (kernel * (0.5 - mean) / std).sum(axis=(1, 2, 3))
    tensors[f"{norm}.running_mean"] = tensors[f"{norm}.running_mean"] - offset
    kernel = kernel * 0.5 / std
    tensors[f"{convolution}.weight"] = kernel.sum(axis=1, keepdims=True) if channels == 1 else kernel


def _convolution(layer: keras.Layer, tensors: Tensors, name: str) -> list[NDArray[np.float32]]:
    axes = (2, 3, 0, 1) if isinstance(layer, keras.layers.DepthwiseConv2D) else (2, 3, 1, 0)
    kernel = tensors[f"{name}.weight"].transpose(axes)
    bias = tensors.get(f"{name}.bias")
    return [kernel] if bias is None else [kernel, bias]


def _norm(layer: keras.Layer, tensors: Tensors, name: str, epsilon: float) -> list[NDArray[np.float32]]:
    """Weights that make Keras's layer compute what timm's does, even with another epsilon or no scale."""
    scale, offset, mean, variance = (
        tensors[f"{name}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
    )
    if layer.scale:
        return [scale * np.sqrt((variance + layer.epsilon) / (variance + epsilon)), offset, mean, variance]
    return [offset, mean, (variance + epsilon) / scale**2 - layer.epsilon]


def _assign(layer: keras.Layer, values: list[NDArray[np.float32]], source: str) -> None:
    wanted, found = [tuple(weight.shape) for weight in layer.weights], [value.shape for value in values]
    if wanted != found:
        raise TrainingError(f"layer {layer.name} has shapes {wanted}, but {source} has {found}")
    layer.set_weights([value.astype(np.float32) for value in values])
