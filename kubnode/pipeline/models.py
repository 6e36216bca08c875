"""Bundles, loaded and ready to analyse."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from kubnode.findings import Film, ModelIdentity
from kubnode.inference.bundle import (
    Bundle,
    BundleError,
    DenseSettings,
    Kind,
    SlidingWindowSettings,
    open_bundle,
    shipped_folder,
)
from kubnode.inference.model import Model
from kubnode.inference.runtime import claim_blas_memory, load_network
from kubnode.kub.candidates import DenseDetector, Detector
from kubnode.kub.model import KubModel
from kubnode.kub.sliding_window import SlidingWindowDetector

if TYPE_CHECKING:
    from kubnode.ct.model import CtModel


@dataclass(frozen=True)
class Models:
    """One model of each kind. Each is loaded on first use, so that a film never waits for the CT's."""

    load_kub: Callable[[], Model[Film]]
    load_ct: Callable[[], CtModel]

    @cached_property
    def kub(self) -> Model[Film]:
        return self.load_kub()

    @cached_property
    def ct(self) -> CtModel:
        return self.load_ct()


def load_models(
    kub: Path | None = None,
    ct: Path | None = None,
    *,
    threshold: float | None = None,
    ct_threshold: float | None = None,
    device: str = "auto",
) -> Models:
    """A bundle that is named is loaded at once, so that a fault in it shows before any image is read."""
    models = Models(
        partial(load_kub_model, kub, threshold=threshold, device=device),
        partial(load_ct_model, ct, threshold=ct_threshold, device=device),
    )
    if kub:
        _ = models.kub
    if ct:
        _ = models.ct
    return models


def load_models_with(folder: Path | None, *, device: str = "auto") -> Models:
    """The shipped models, with the bundle in `folder` in place of the one of its own kind."""
    if folder and open_bundle(folder).manifest.kind == "ct":
        return load_models(ct=folder, device=device)
    return load_models(folder, device=device)


def load_kub_model(
    folder: Path | None = None, *, threshold: float | None = None, device: str = "auto"
) -> Model[Film]:
    """The KUB model. Without a folder, the shipped one; without a threshold, the bundle's own."""
    bundle = _open(folder, "kub")
    anatomy = load_network(bundle, "anatomy", device)
    return KubModel(_identity(bundle, threshold), anatomy.device, anatomy, _detector(bundle, device))


def load_ct_model(
    folder: Path | None = None, *, threshold: float | None = None, device: str = "auto"
) -> CtModel:
    """The CT model, with the same defaults as `load_model`."""
    from kubnode.ct.model import CtModel

    bundle = _open(folder, "ct")
    return CtModel.of(bundle, _identity(bundle, threshold), partial(load_network, bundle, device=device))


def _open(folder: Path | None, kind: Kind) -> Bundle:
    claim_blas_memory()
    bundle = open_bundle(folder or shipped_folder(kind))
    if (found := bundle.manifest.kind) != kind:
        raise BundleError(
            f"{bundle.folder} is a {found.upper()} model, where a {kind.upper()} model is needed"
        )
    return bundle


def _identity(bundle: Bundle, threshold: float | None) -> ModelIdentity:
    manifest = bundle.manifest
    in_force = manifest.threshold if threshold is None else threshold
    return ModelIdentity(manifest.name, manifest.version, bundle.digest, in_force)


def _detector(bundle: Bundle, device: str) -> Detector:
    settings = bundle.manifest.detector
    if isinstance(settings, DenseSettings):
        return DenseDetector(settings, load_network(bundle, "stones", device))
    assert isinstance(settings, SlidingWindowSettings)
    return SlidingWindowDetector(
        settings, load_network(bundle, "classifier", device), load_network(bundle, "segmenter", device)
    )
