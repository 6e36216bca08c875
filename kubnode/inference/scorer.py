"""A scorer that is data: a logit as a sum of terms over a candidate's named features."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict, model_validator


class ManifestModel(BaseModel):
    """The base of every part of a manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Term(ManifestModel):
    """A feature times a weight. The optional steps apply in the order of their fields."""

    feature: str
    ramp: tuple[float, float] | None = None  # maps the first value to 0 and the second to 1; flat beyond them
    clip: tuple[float | None, float | None] = (None, None)
    weight: float = 1.0
    times: Term | None = None
    at_least: Term | None = None

    @model_validator(mode="after")
    def _ramp_has_two_ends(self) -> Self:
        if self.ramp and self.ramp[0] == self.ramp[1]:
            raise ValueError("the two ends of a ramp must differ")
        return self

    @property
    def features(self) -> set[str]:
        return {self.feature}.union(*(term.features for term in (self.times, self.at_least) if term))

    def value(self, features: Mapping[str, float]) -> float:
        value, (low, high) = float(features[self.feature]), self.clip
        if self.ramp:
            value = min(max((value - self.ramp[0]) / (self.ramp[1] - self.ramp[0]), 0.0), 1.0)
        if low is not None:
            value = max(value, low)
        if high is not None:
            value = min(value, high)
        value *= self.weight
        if self.times:
            value *= self.times.value(features)
        return max(value, self.at_least.value(features)) if self.at_least else value


class Scorer(ManifestModel):
    bias: float = 0.0
    terms: tuple[Term, ...]

    def logit(self, features: Mapping[str, float]) -> float:
        return self.bias + sum(term.value(features) for term in self.terms)

    def using_only(self, known: tuple[str, ...]) -> Self:
        """Refuses an unknown feature when the bundle is opened, before any image needs it."""
        if unknown := {name for term in self.terms for name in term.features}.difference(known):
            raise ValueError(f'there is no feature "{min(unknown)}"; the features are {", ".join(known)}')
        return self
