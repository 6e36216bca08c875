"""A result as it leaves the inference process: plain values, and a file for each object."""

from __future__ import annotations

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from kubnode.store.spool import make_durable, make_private_folder, result_file

if TYPE_CHECKING:
    from kubnode.pipeline import Result
    from kubnode.queue.attempts import ResultValues


@dataclass(frozen=True)
class ResultFiles:
    values: ResultValues
    contents: dict[str, bytes]  # by the object's name

    @classmethod
    def of(cls, result: Result) -> ResultFiles:
        contents = {}
        for name, dataset in result.objects.items():
            dataset.save_as(content := BytesIO(), enforce_file_format=True)
            contents[name] = content.getvalue()
        values: ResultValues = {
            "outcome": str(result.analysis.outcome),
            "reason": result.analysis.reason,
            "key": result.key,
            "objects": {name: str(dataset.SOPInstanceUID) for name, dataset in result.objects.items()},
            "summary": result.summary(),
            "geometry": result.geometry(),
            "pixels_digest": result.pixels_digest,
            "slice_digests": result.slice_digests(),
            "replaces": frozenset(earlier.key for earlier in result.analysis.replaces),
            "partial": result.analysis.partial,
        }
        return cls(values, contents)

    def write(self, folder: Path) -> None:
        """Durably. Raises OSError."""
        for name, content in self.contents.items():
            make_private_folder(folder)
            result_file(folder, name).write_bytes(content)
            make_durable(result_file(folder, name))
