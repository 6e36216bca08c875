"""What a run of the default recipe can vary. `kubnode --help` imports it, so it stays light."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KubRecipeSettings:
    seed: int = 0
    stone_steps: int = 27000
    anatomy_steps: int = 2500
    batch_size: int = 6  # the anatomy network takes twice as many
    scene_px: int = 192
    learning_rate: float = 3e-3
    small: bool = False  # networks for a quick trial, with no download
    workers: int = 0


# For a bundle that is trained further on the public films.
CONTINUING = KubRecipeSettings(stone_steps=20000, scene_px=224, learning_rate=1.5e-3)
# Low enough to keep what was learnt from the public films.
FINE_TUNING = KubRecipeSettings(stone_steps=1000, learning_rate=3e-4)
