"""What every kind of model offers."""

from __future__ import annotations

from typing import Protocol, TypeVar

from kubnode.findings import Analysis, Film, ModelIdentity, Volume

Input_contra = TypeVar("Input_contra", bound=Film | Volume, contravariant=True)


class Model(Protocol[Input_contra]):
    """A loaded bundle: `Model[Film]` for KUB, `Model[Volume]` for CT."""

    @property
    def identity(self) -> ModelIdentity: ...

    @property
    def device(self) -> str:
        """Where the networks run: "cpu" or "cuda"."""

    def analyze(self, image: Input_contra, /) -> Analysis: ...
