"""One ONNX network, on CUDA when that is there and else on the CPU."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kubnode.analysis.bundle import BundleError

# ONNX Runtime reports usage to its makers unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph, InvalidProtobuf
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NotImplementedInRuntime

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class Network:
    def __init__(self, path: Path, device: str = "auto") -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Idle threads would spin on the cores that the receiver and the next network need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        wants_cuda = device != "cpu" and CUDA in onnxruntime.get_available_providers()
        # Films differ in size, and the default search would time every algorithm again for each.
        cuda = [(CUDA, {"cudnn_conv_algo_search": "HEURISTIC"})] if wants_cuda else []
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers=[*cuda, CPU])
        except (Fail, InvalidGraph, InvalidProtobuf, NotImplementedInRuntime) as error:
            raise BundleError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: {error}"
            ) from error
        self.device = "cuda" if CUDA in self._session.get_providers() else "cpu"
        if device == "cuda" and self.device != "cuda":
            raise BundleError(
                'the device is set to "cuda", but ONNX Runtime cannot use a GPU here; '
                'install onnxruntime-gpu in place of onnxruntime, or set it to "auto"'
            )

    def __call__(self, batch: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        feed = {self._session.get_inputs()[0].name: np.ascontiguousarray(batch, dtype=np.float32)}
        return list(self._session.run(None, feed))
