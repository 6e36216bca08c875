"""The choice of device. A stand-in plays ONNX Runtime's GPU build, so no kernel runs on a GPU here."""

from functools import partial

import pytest

from kubnode.inference.bundle import BundleError, open_bundle, shipped_folder
from kubnode.inference.runtime import CUDA, Network, unused_gpu
from tests.support.gpu import install_gpu_build


@pytest.fixture(scope="module")
def path():
    return open_bundle(shipped_folder("kub")).onnx_path("stones")


@pytest.fixture
def build(monkeypatch):
    return partial(install_gpu_build, monkeypatch)


def test_a_gpu_that_works_is_used_unless_the_cpu_is_asked_for(build, path):
    build(None)
    assert [Network(path, device).device for device in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]


def test_a_gpu_computes_in_full_precision_as_the_cpu_does(build, path):
    build(None)
    provider, options = Network(path, "cuda")._session.asked_for[0]
    assert (provider, options["use_tf32"]) == (CUDA, "0")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("build", "install onnxruntime-gpu in place"),
        ("libraries", "driver"),
        ("kernel", "no kernel image is"),
    ],
)
def test_cuda_fails_at_once_where_auto_takes_the_cpu(build, path, fault, cause):
    build(fault)
    with pytest.raises(BundleError, match=cause):
        Network(path, "cuda")
    assert Network(path, "auto").device == "cpu"


def test_a_gpu_that_stands_idle_is_mentioned_with_its_cause(build, tmp_path):
    build("build")
    (tmp_path / "dev").mkdir()
    assert unused_gpu("cpu", "auto", tmp_path) is None
    (tmp_path / "dev/nvidia0").touch()
    assert unused_gpu("cuda", "auto", tmp_path) is None
    assert "install onnxruntime-gpu" in unused_gpu("cpu", "auto", tmp_path)
    assert 'model.device is "cpu"' in unused_gpu("cpu", "cpu", tmp_path)
    build("libraries")
    assert "CUDA does not start" in unused_gpu("cpu", "auto", tmp_path)
