"""Bundles, loaded and ready to analyse."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from kubnode.findings import Film, ModelIdentity
from kubnode.inference.bundle import (
    BundleError,
    Kind,
    Manifest,
    open_bundle,
    shipped_folder,
)
from kubnode.inference.model import Model
from kubnode.inference.runtime import Network, claim_blas_memory, load_network
from kubnode.kub.model import KubModel

if TYPE_CHECKING:
    from kubnode.ct.model import CtModel


Loaded = TypeVar("Loaded")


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
) -> KubModel:
    return _load("kub", KubModel.of, folder, threshold, device)


def load_ct_model(
    folder: Path | None = None, *, threshold: float | None = None, device: str = "auto"
) -> CtModel:
    from kubnode.ct.model import CtModel  # imports SciPy, which a film does not need

    return _load("ct", CtModel.of, folder, threshold, device)


def _load(
    kind: Kind,
    build: Callable[[Manifest, ModelIdentity, Callable[[str], Network]], Loaded],
    folder: Path | None,
    threshold: float | None,
    device: str,
) -> Loaded:
    """Without a folder, the shipped bundle; without a threshold, the bundle's own."""
    claim_blas_memory()
    bundle = open_bundle(folder or shipped_folder(kind))
    manifest = bundle.manifest
    if manifest.kind != kind:
        raise BundleError(
            f"{bundle.folder} is a {manifest.kind.upper()} model, where a {kind.upper()} model is needed"
        )
    in_force = manifest.threshold if threshold is None else threshold
    identity = ModelIdentity(
        manifest.name,
        manifest.version,
        bundle.digest,
        in_force,
        manifest.probable_threshold,
        manifest.comparison,
    )
    return build(manifest, identity, partial(load_network, bundle, device=device))
