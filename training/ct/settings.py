"""What a run of the CT recipe can vary. Imports no TensorFlow."""

from dataclasses import dataclass
from typing import Annotated

from ..common.options import Panel, Seed

_TRAINING = Panel("Training")


@dataclass(frozen=True)
class CtRecipeSettings:
    seed: Seed = 0
    anatomy_steps: Annotated[int, _TRAINING.count("Steps for the anatomy network.")] = 5000
    outline_steps: Annotated[int, _TRAINING.count("Steps for the outline network.")] = 2000
    batch_size: Annotated[int, _TRAINING.count("Slices in a step, and a quarter of the patches.")] = 8
    workers: Annotated[int, _TRAINING.count("Processes that prepare batches.", least=0)] = 0
