"""What the inference process keeps of CT studies that have no job yet: slices it has read, and results.

All of it is in memory, and a job gives the same result without it. So a crash loses only time.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kubnode import pipeline
from kubnode.dicom.read.ct.series import InstanceFile
from kubnode.dicom.read.ct.stacks import StackRecord
from kubnode.dicom.read.errors import MAX_SLICES, Unreadable
from kubnode.dicom.read.header import HeaderReader
from kubnode.findings import Outcome, was_analysed
from kubnode.interruption import checkpoint
from kubnode.pipeline.models import Models
from kubnode.service.result_files import ResultFiles

MAX_DECODED_BYTES = 400 * 2**20  # 800 slices of 512 x 512
MAX_HEADERS = 2 * MAX_SLICES
MAX_RESULTS = 4  # of one study


@dataclass(frozen=True)
class _EarlyResult:
    files: ResultFiles
    covers_the_tract: bool


@dataclass
class _EarlyStudy:
    files: dict[Path, InstanceFile] = field(default_factory=dict)
    results: dict[str, _EarlyResult] = field(default_factory=dict)  # oldest first


class EarlyCache:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._studies: dict[int, _EarlyStudy] = {}

    def keep_only(self, study_ids: Collection[int]) -> None:
        self._studies = {each: self._studies.get(each) or _EarlyStudy() for each in study_ids}

    def read(self, study_id: int, images: Sequence[Path]) -> None:
        """A file that is not read here, for a fault or for lack of room, is read when it is analysed."""
        files, reader = self._studies[study_id].files, HeaderReader()
        everything = [file for study in self._studies.values() for file in study.files.values()]
        room = MAX_DECODED_BYTES - sum(file.decoded_bytes for file in everything)
        for path in [path for path in images if path not in files][: MAX_HEADERS - len(everything)]:
            checkpoint()
            with suppress(Unreadable):
                files[path] = InstanceFile.of(path, reader)
                files[path] = files[path].decompressed(room)
                room -= files[path].decoded_bytes

    def analyse(
        self, study_id: int, images: Sequence[Path], kinds: Collection[str], stacks: Sequence[StackRecord]
    ) -> bool:
        """Returns whether the first stack was analysed, and shows the whole urinary tract."""
        results, key = self._studies[study_id].results, _key(images, kinds, stacks)
        if key not in results:  # or only other series have come since
            result = pipeline.process_series(self.sources(images), self._models, kinds, chosen=stacks)
            if result.analysis.outcome is Outcome.FAILED:  # the cause may pass
                return False
            results[key] = _EarlyResult(ResultFiles.of(result), _covers_the_tract(result, stacks[0]))
            if len(results) > MAX_RESULTS:
                del results[next(iter(results))]
        return results[key].covers_the_tract

    def sources(self, images: Sequence[Path]) -> list[Path | InstanceFile]:
        files = {path: file for study in self._studies.values() for path, file in study.files.items()}
        return [files.get(path, path) for path in images]

    def take_result(
        self, images: Sequence[Path], kinds: Collection[str], stacks: Sequence[StackRecord]
    ) -> ResultFiles | None:
        key = _key(images, kinds, stacks)
        found = (study.results.pop(key).files for study in self._studies.values() if key in study.results)
        return next(found, None)


def _covers_the_tract(result: pipeline.Result, stack: StackRecord) -> bool:
    if result.series is None or json.dumps(result.series.stack.to_record()) != json.dumps(stack):
        return False
    return was_analysed(result.analysis) and not result.analysis.not_assessed


def _key(images: Sequence[Path], kinds: Collection[str], stacks: Sequence[StackRecord]) -> str:
    """A file in the spool never changes, and its name is never used again."""
    return json.dumps([[path.name for path in images], sorted(kinds), stacks])
