"""A training run's folder: its settings, last checkpoint and final weights. Every write is atomic."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .errors import TrainingError

History = dict[str, list[float]]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "final.weights.h5"

    @property
    def _checkpoint(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def _history(self) -> Path:
        return self.path / "history.json"

    def record_settings(self, settings: Mapping[str, object], record: str = "settings") -> None:
        """Record `settings`, or refuse the folder if it holds a run that was made with other settings."""
        file = self.path / f"{record}.json"
        wanted = json.loads(json.dumps(settings, default=str))
        if file.exists() and (self._checkpoint.exists() or self._history.exists()):
            found = json.loads(file.read_bytes())
            if changed := [key for key in found | wanted if found.get(key) != wanted.get(key)]:
                changes = "; ".join(
                    f"{key} was {found.get(key)}, is now {wanted.get(key)}" for key in changed
                )
                raise TrainingError(
                    f"{self.path} holds a run with other settings ({changes}). "
                    "To resume it, use its settings. To start again, delete it or choose another folder."
                )
            return
        self.path.mkdir(parents=True, exist_ok=True)
        with atomic_write(file) as draft:
            draft.write_text(json.dumps(wanted, indent=1))

    def finished(self) -> History | None:
        if not (self._history.exists() and self.weights.exists()):
            return None
        history: History = json.loads(self._history.read_bytes())
        return history

    def save(self, values: Sequence[Any], history: History) -> None:
        with atomic_write(self._checkpoint) as draft:
            np.savez(draft, *values, history=json.dumps(history))

    def restore(self, variables: Sequence[Any]) -> History:
        """Put the last checkpoint into `variables`. The history is empty if there is none."""
        if not self._checkpoint.exists():
            return {}
        with np.load(self._checkpoint) as saved:
            for number, variable in enumerate(variables):
                variable.assign(saved[f"arr_{number}"])
            history: History = json.loads(saved["history"].item())
        return history

    def finish(self, history: History) -> None:
        with atomic_write(self._history) as draft:
            draft.write_text(json.dumps(history))
        self._checkpoint.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` only when it is complete and on disk."""
    draft = path.with_name(f"draft.{path.name}")
    yield draft
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    draft.replace(path)
