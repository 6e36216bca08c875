"""A bundle, loaded and ready to analyse."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from kubnode.analysis.bundle import Bundle, BundleError, DenseSettings, open_bundle, shipped_folder
from kubnode.analysis.dense import Dense
from kubnode.analysis.detector import Detector
from kubnode.analysis.kub import KubModel
from kubnode.analysis.runtime import Network
from kubnode.analysis.sliding_window import SlidingWindow
from kubnode.findings import Analysis, Film, ModelIdentity


class Model(Protocol):
    @property
    def identity(self) -> ModelIdentity: ...

    @property
    def device(self) -> str: ...

    def analyze(self, film: Film) -> Analysis: ...


def load_model(folder: Path | None = None, *, threshold: float | None = None, device: str = "auto") -> Model:
    """Without a folder, the shipped model; without a threshold, the bundle's own."""
    bundle = open_bundle(folder or shipped_folder())
    manifest = bundle.manifest
    identity = ModelIdentity(
        manifest.name, manifest.version, bundle.digest, manifest.threshold if threshold is None else threshold
    )
    anatomy = load_network(bundle, "anatomy", device)
    return KubModel(identity, anatomy.device, anatomy, _detector(bundle, device))


def load_network(bundle: Bundle, name: str, device: str = "auto") -> Network:
    if name not in bundle.manifest.networks:
        raise BundleError(f'{bundle.folder} has no network "{name}", which its kind of model needs')
    return Network(bundle.onnx_path(name), device)


def _detector(bundle: Bundle, device: str) -> Detector:
    settings = bundle.manifest.detector
    if isinstance(settings, DenseSettings):
        return Dense(settings, load_network(bundle, "stones", device))
    return SlidingWindow(
        settings, load_network(bundle, "classifier", device), load_network(bundle, "segmenter", device)
    )
