"""A model bundle on disk: its manifest, and the checks that it must pass before it is used."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from kubnode.findings import ComparisonLimits
from kubnode.inference.ct_parameters import CtCandidates, CtGate, CtScoring
from kubnode.inference.kub_parameters import (
    KUB_NETWORK_ONLY,
    KUB_WITH_PRIOR,
    KubCandidates,
    KubGate,
    KubScoring,
)
from kubnode.inference.scorer import ManifestModel

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
NAME_PATTERN = r"^[A-Za-z0-9._-]{1,40}$"
VERSION_PATTERN = r"^[A-Za-z0-9._+-]{1,20}$"

Kind = Literal["kub", "ct"]


class BundleError(Exception):
    """The bundle cannot be used. The message says why."""


class DenseSettings(ManifestModel):
    """One pass of the network `stones` over the urinary zones."""

    method: Literal["dense"] = "dense"
    spacing_mm: float = Field(gt=0)
    clahe_limit: float = Field(gt=0)
    candidates: KubCandidates = KubCandidates()
    scoring: KubScoring = KUB_WITH_PRIOR


class SlidingWindowSettings(ManifestModel):
    """The network `classifier` over the kidney regions, then `segmenter` on the positive windows."""

    method: Literal["sliding_window"] = "sliding_window"
    spacing_mm: float = Field(gt=0)
    clahe_limit: float = Field(gt=0)
    window_px: int = Field(gt=0)
    stride_px: int = Field(gt=0)
    scoring: KubScoring = KUB_NETWORK_ONLY


class SliceNetworkSettings(ManifestModel):
    """CT: dense regions in the urinary tract, scored with the networks `anatomy` and `outline`."""

    method: Literal["slice_network"] = "slice_network"
    spacing_mm: float = Field(gt=0)
    candidates: CtCandidates = CtCandidates()
    scoring: CtScoring = CtScoring()


class SliceClassifierSettings(ManifestModel):
    """CT: the network `classifier` scores axial slices, whole or by flank, and outlines nothing."""

    method: Literal["slice_classifier"] = "slice_classifier"
    size_px: int = Field(gt=0)
    window_hu: tuple[int, int] = (-200, 1000)
    field: Literal["slice", "flanks"] = "slice"


KubSettings = DenseSettings | SlidingWindowSettings
CtSettings = SliceNetworkSettings | SliceClassifierSettings
DetectorSettings = KubSettings | CtSettings


class NetworkRecord(ManifestModel):
    """How to rebuild a network for further training, and the SHA-256 of its two files."""

    builder: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    onnx_sha256: str
    weights_sha256: str


class TrainingRecord(ManifestModel):
    recipe: str
    seed: int
    data: str  # in words
    terms: str  # what the data allow the weights to be used for
    films: tuple[str, ...] = ()  # the fingerprint of each film that it was trained on
    parent: str | None = None  # the digest of the bundle that it was fine-tuned from


class Manifest(ManifestModel):
    format_version: int = FORMAT_VERSION
    kind: Kind = "kub"
    name: str = Field(pattern=NAME_PATTERN)
    version: str = Field(pattern=VERSION_PATTERN)
    gate: KubGate | CtGate = Field(default_factory=dict, validate_default=True)
    detector: DetectorSettings = Field(discriminator="method")
    threshold: float = Field(gt=0, lt=1)
    probable_threshold: float = Field(default=0.0, ge=0, lt=1)
    comparison: ComparisonLimits = ComparisonLimits()
    networks: dict[Annotated[str, Field(pattern=r"^[a-z_]+$")], NetworkRecord]
    training: TrainingRecord

    @model_validator(mode="before")
    @classmethod
    def _kind_of_its_detector(cls, content: Any) -> Any:
        if isinstance(content, dict) and isinstance(content.get("detector"), CtSettings):
            return {"kind": "ct", **content}
        return content

    @field_validator("gate", mode="before")
    @classmethod
    def _gate_of_its_kind(cls, gate: Any, info: ValidationInfo) -> KubGate | CtGate:
        return (CtGate if info.data.get("kind") == "ct" else KubGate).model_validate(gate)

    @field_validator("detector")
    @classmethod
    def _fits_the_kind(cls, detector: DetectorSettings, info: ValidationInfo) -> DetectorSettings:
        kind = info.data.get("kind")
        if isinstance(detector, CtSettings) != (kind == "ct"):
            raise ValueError(f'the method "{detector.method}" is not for a bundle of the kind "{kind}"')
        return detector


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @property
    def digest(self) -> str:
        """Covers the networks too, through their digests in the manifest.

        Defaults and the format are left out, so that a later release changes no old bundle's digest.
        """
        content = self.manifest.model_dump(mode="json", exclude_defaults=True, exclude={"format_version"})
        if not content["gate"]:  # its default depends on the kind, so pydantic leaves an empty one
            del content["gate"]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def onnx_path(self, network: str) -> Path:
        return self.folder / f"{network}.onnx"

    def weights_path(self, network: str) -> Path:
        return self.folder / f"{network}.weights.h5"


def shipped_folder(kind: Kind) -> Path:
    return Path(str(files("kubnode.models"))) / kind


def open_bundle(folder: Path) -> Bundle:
    """Read the manifest, and check every file against it."""
    bundle = Bundle(folder, _read_manifest(folder / MANIFEST))
    for name, record in bundle.manifest.networks.items():
        _check(bundle.onnx_path(name), record.onnx_sha256)
        _check(bundle.weights_path(name), record.weights_sha256)
    return bundle


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """In the current format, with every key stated."""
    current = manifest.model_copy(update={"format_version": FORMAT_VERSION})
    (folder / MANIFEST).write_text(current.model_dump_json(indent=1) + "\n", encoding="utf-8")


def update_manifest(bundle: Bundle, **changes: object) -> Bundle:
    write_manifest(bundle.folder, bundle.manifest.model_copy(update=changes))
    return open_bundle(bundle.folder)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_manifest(path: Path) -> Manifest:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise BundleError(f"{path.parent} is not a model bundle: {MANIFEST}: {error.strerror}") from error
    except ValueError as error:
        raise BundleError(f"{path} is not valid JSON: {error}") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BundleError(
            f"{path.parent} has bundle format {version}, and this kubnode reads up to {FORMAT_VERSION}; "
            "upgrade kubnode"
        )
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise BundleError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def _check(path: Path, expected: str) -> None:
    try:
        found = file_sha256(path)
    except OSError as error:
        raise BundleError(f"{path}: {error.strerror}; copy the whole bundle again") from error
    if found != expected:
        raise BundleError(f"{path} does not match its digest in {MANIFEST}; copy the whole bundle again")
