"""A bundle's networks under another manifest. Imports no TensorFlow."""

import shutil
from pathlib import Path

from kubnode.inference.bundle import Bundle, update_manifest


def with_scoring(source: Bundle, out: Path, **changes: object) -> Bundle:
    """A bundle in `out` with the networks of `source`, and these changes to its manifest."""
    bundle = Bundle(out, source.manifest)
    out.mkdir(parents=True, exist_ok=True)
    for network in source.manifest.networks if out.resolve() != source.folder.resolve() else ():
        shutil.copyfile(source.onnx_path(network), bundle.onnx_path(network))
        shutil.copyfile(source.weights_path(network), bundle.weights_path(network))
    return update_manifest(bundle, **changes)
