"""One ONNX network, on CUDA when that works and else on the CPU."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from kubnode.inference.bundle import Bundle, BundleError
from kubnode.interruption import checkpoint

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
CUDA_OPTIONS = {
    "cudnn_conv_algo_search": "HEURISTIC",  # the default would time every algorithm again for each film size
    "use_tf32": "0",  # it rounds to 10 bits, so a GPU worker and a CPU worker could disagree on a stone
}
GPU_FILES = ("dev/nvidia[0-9]*", "proc/driver/nvidia/gpus/*")  # what NVIDIA's driver makes for each
TRIAL_SIDE = 128
BLAS_BYTES = 36 * 2**20

_BAD_GRAPH = (errors.Fail, errors.InvalidGraph, errors.InvalidProtobuf, errors.NotImplemented)
_BAD_GPU = (*_BAD_GRAPH, errors.EPFail, errors.RuntimeException, RuntimeError)


class NoGpu(Exception):
    pass


class Network:
    def __init__(self, path: Path, device: str = "auto") -> None:
        if device != "cpu":
            try:
                self._session, self.device = _on_gpu(path), "cuda"
                return
            except NoGpu as error:
                if device == "cuda":
                    raise BundleError(
                        f'the device is set to "cuda", but {error}, or set it to "auto"'
                    ) from error
        try:
            self._session, self.device = _open(path, [CPU]), "cpu"
        except _BAD_GRAPH as error:
            raise BundleError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: {error}"
            ) from error

    def __call__(self, batch: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        checkpoint()
        feed = {self._session.get_inputs()[0].name: np.ascontiguousarray(batch, dtype=np.float32)}
        return list(self._session.run(None, feed))


@cache
def claim_blas_memory() -> None:
    """Call before any image. OpenBLAS allocates on first use, and exits the process if that fails."""
    np.empty(BLAS_BYTES, np.uint8)  # raises MemoryError where OpenBLAS would exit
    np.matmul(np.ones((256, 256)), np.ones((256, 256)))


def unused_gpu(device_in_use: str, setting: str, root: Path = Path("/")) -> str | None:
    """What to tell the admin of a machine whose GPU is unused."""
    if device_in_use == "cuda" or not any(any(root.glob(pattern)) for pattern in GPU_FILES):
        return None
    if setting == "cpu":
        advice = 'model.device is "cpu"'
    elif CUDA not in onnxruntime.get_available_providers():
        advice = "install onnxruntime-gpu in place of onnxruntime"
    else:
        advice = 'CUDA does not start; set model.device to "cuda" to see why'
    return f"A GPU is present and unused: {advice}."


def _open(path: Path, providers: list[object]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # it raises its errors, and would also print them among the log's lines
    # Idle threads would spin on the cores that the receiver and the next network need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its fallback would move to the CPU on any fault of the GPU, and tell only standard output.
    return onnxruntime.InferenceSession(path, options, providers=providers, enable_fallback=False)


def _on_gpu(path: Path) -> onnxruntime.InferenceSession:
    if CUDA not in onnxruntime.get_available_providers():
        raise NoGpu("this ONNX Runtime cannot use a GPU; install onnxruntime-gpu in place of onnxruntime")
    with redirect_stdout(sys.stderr):  # it prints what it misses
        onnxruntime.preload_dlls()  # CUDA and cuDNN from their wheels, which are on no library path
    try:
        session = _open(path, [(CUDA, CUDA_OPTIONS), CPU])
        if CUDA not in session.get_providers():
            raise NoGpu("CUDA cannot be loaded; install NVIDIA's driver and onnxruntime-gpu[cuda,cudnn]")
        _test_run(session)
    except _BAD_GPU as error:
        cause = " ".join(str(error).split())
        raise NoGpu(f"the network does not run on the GPU ({cause}); check NVIDIA's driver") from error
    return session


def _test_run(session: onnxruntime.InferenceSession) -> None:
    """A missing cuDNN, or a GPU that is too old, shows only when a kernel runs."""
    entry = session.get_inputs()[0]
    open_sides = [1] + [TRIAL_SIDE] * (len(entry.shape) - 1)
    shape = [
        side if isinstance(side, int) else free for side, free in zip(entry.shape, open_sides, strict=True)
    ]
    session.run(None, {entry.name: np.zeros(shape, dtype=np.float32)})


def load_network(bundle: Bundle, name: str, device: str = "auto") -> Network:
    if name not in bundle.manifest.networks:
        raise BundleError(f'{bundle.folder} has no network "{name}", which its kind of model needs')
    return Network(bundle.onnx_path(name), device)
