"""On files in timm's layout that the tests write, so that nothing is downloaded."""

import json

import keras
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.signal import correlate

from kubnode.training.common.errors import TrainingError
from kubnode.training.common.imagenet import load_imagenet
from kubnode.training.common.resnet import resnet

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def write_repository(folder, modules):
    """`modules` has a convolution's name, its norm's name or None, and its kernel's shape."""
    rng, tensors = np.random.default_rng(0), {}
    for convolution, norm, shape in modules:
        tensors[f"{convolution}.weight"] = rng.normal(size=shape)
        parts = ("weight", "bias", "running_mean", "running_var") if norm else ("bias",)
        tensors |= {f"{norm or convolution}.{part}": rng.uniform(0.01, 2, shape[0]) for part in parts}
    tensors = {name: values.astype(np.float32) for name, values in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps({"pretrained_cfg": {"mean": list(MEAN), "std": list(STD)}})
    )
    return tensors


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("scale", [True, False])
def test_the_first_layers_compute_what_timms_do(tmp_path, channels, scale):
    tensors = write_repository(
        tmp_path, [("conv1", "bn1", (4, 3, 3, 3)), ("layer1.0.conv1", None, (2, 4, 1, 1))]
    )
    image = keras.Input((6, 7, channels))
    convolved = keras.layers.Conv2D(4, 3, use_bias=False)(image)
    model = keras.Model(image, keras.layers.BatchNormalization(epsilon=1e-3, scale=scale)(convolved))
    load_imagenet(model, str(tmp_path))

    picture = np.random.default_rng(1).random((6, 7, channels))
    normalised = ((picture - MEAN) / STD).transpose(2, 0, 1)
    x = np.dstack([correlate(normalised, kernel, "valid")[0] for kernel in tensors["conv1.weight"]])
    x = (x - tensors["bn1.running_mean"]) / np.sqrt(tensors["bn1.running_var"] + 1e-5)
    expected = x * tensors["bn1.weight"] + tensors["bn1.bias"]
    np.testing.assert_allclose(model(2 * picture[None] - 1)[0], expected, atol=1e-3)


def test_a_resnets_shortcuts_are_told_from_its_main_path(tmp_path):
    modules = [("conv1", "bn1", (8, 3, 7, 7))]
    for stage, (before, width) in enumerate([(8, 8), (8, 16), (16, 32), (32, 64)], start=1):
        block = f"layer{stage}.0"
        modules.append((f"{block}.conv1", f"{block}.bn1", (width, before, 3, 3)))
        modules.append((f"{block}.conv2", f"{block}.bn2", (width, width, 3, 3)))
        if before != width:
            modules.append((f"{block}.downsample.0", f"{block}.downsample.1", (width, before, 1, 1)))
    tensors = write_repository(tmp_path, modules)
    model = resnet("tiny", 64)
    load_imagenet(model, str(tmp_path))

    producers = {id(layer.output): layer for layer in model.layers}
    main, shortcut = (producers[id(x)] for x in producers[id(model.get_layer("stage3").input)].input)
    np.testing.assert_array_equal(main.beta, tensors["layer3.0.bn2.bias"])
    np.testing.assert_array_equal(shortcut.beta, tensors["layer3.0.downsample.1.bias"])


def test_a_mobilenet_cut_short_gets_its_first_block(tmp_path):
    modules = [
        ("conv_stem", "bn1", (16, 3, 3, 3)),
        ("blocks.0.0.conv_dw", "blocks.0.0.bn1", (16, 1, 3, 3)),
        ("blocks.0.0.se.conv_reduce", None, (8, 16, 1, 1)),
        ("blocks.0.0.se.conv_expand", None, (16, 8, 1, 1)),
        ("blocks.0.0.conv_pw", "blocks.0.0.bn2", (16, 16, 1, 1)),
        ("blocks.1.0.conv_pw", "blocks.1.0.bn1", (72, 16, 1, 1)),
        ("blocks.1.0.conv_dw", "blocks.1.0.bn2", (72, 1, 3, 3)),
        ("blocks.1.0.conv_pwl", "blocks.1.0.bn3", (24, 72, 1, 1)),
    ]
    tensors = write_repository(tmp_path, modules)
    whole = keras.applications.MobileNetV3Small((224, 224, 3), include_top=False, weights=None)
    short = keras.Model(whole.input, whole.get_layer("expanded_conv_1_depthwise_bn").output)
    load_imagenet(short, str(tmp_path))
    depthwise = short.get_layer("expanded_conv_1_depthwise").kernel.numpy()
    np.testing.assert_array_equal(depthwise[:, :, 5, 0], tensors["blocks.1.0.conv_dw.weight"][5, 0])

    with pytest.raises(TrainingError, match=r"has layers that .* lacks"):
        load_imagenet(whole, str(tmp_path))


def test_another_architecture_is_refused_by_layer(tmp_path):
    write_repository(tmp_path, [("conv1", "bn1", (64, 3, 7, 7))])
    tiny = resnet("tiny", 64)
    with pytest.raises(TrainingError, match=r"has shapes \[\(7, 7, 1, 8\)\], but conv1 of"):
        load_imagenet(keras.Model(tiny.input, tiny.get_layer("stem").output), str(tmp_path))
