"""What every kind of model offers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar

from kubnode.filters import Image
from kubnode.findings import Analysis, Film, ModelIdentity, Volume

RunNetwork = Callable[[Image], list[Image]]  # from a batch to the network's outputs
Input_contra = TypeVar("Input_contra", bound=Film | Volume, contravariant=True)


class Model(Protocol[Input_contra]):
    """A loaded bundle: `Model[Film]` for KUB, `Model[Volume]` for CT."""

    @property
    def identity(self) -> ModelIdentity: ...

    @property
    def device(self) -> str:
        """Where the networks run: "cpu" or "cuda"."""

    def analyze(self, image: Input_contra, /) -> Analysis: ...
