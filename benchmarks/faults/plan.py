"""What goes wrong and when, drawn from a seed."""

import random
from dataclasses import dataclass
from enum import StrEnum
from itertools import cycle, islice
from typing import TypeVar

TARGETS = ("worker", "receiver", "sender", "child")  # the last is the worker's, which holds the model
LONG_OUTAGE_S = 35.0  # outlasts a lease, and SQLite's wait for its lock

Item = TypeVar("Item")


class PacsFault(StrEnum):
    WELL = "well"
    DOWN = "down"
    FULL = "answering A700"
    FORGETFUL = "storing, then aborting"
    REJECTING = "rejecting"
    ABORTING = "aborting"
    SLOW = "slow"


@dataclass(frozen=True)
class Step:
    """Some films are sent, and a moment later a process is killed."""

    films: range
    delay_s: float
    target: str
    while_starting: bool  # the kill does not wait for the target to be up again
    pacs: PacsFault
    database_outage_s: float

    @property
    def has_ct(self) -> bool:
        """A series is sent too, and the kill then waits for its slices to be answered ahead of their rows."""
        return self.target == "receiver" or bool(self.database_outage_s)


def make_plan(seed: int, films: int, kills: int) -> list[Step]:
    rng = random.Random(seed)
    targets = _scattered(rng, list(islice(cycle(TARGETS), kills)), kills, "")
    troubles: list[PacsFault] = [mood for mood in PacsFault if mood is not PacsFault.WELL]
    moods = _scattered(rng, list(islice(cycle(troubles), max(kills // 5, 2))), kills, PacsFault.WELL)
    outages_s = [rng.uniform(1, 4) for _ in range(max(kills // 15, 1))] + [LONG_OUTAGE_S] * (kills // 50)
    outages_s = _scattered(rng, outages_s, kills, 0.0)
    return [
        Step(
            films=range(films * number // kills, films * (number + 1) // kills),
            delay_s=rng.uniform(0, 0.6),
            target=targets[number],
            while_starting=rng.random() < 0.15,
            pacs=moods[number],
            database_outage_s=outages_s[number],
        )
        for number in range(kills)
    ]


def _scattered(rng: random.Random, items: list[Item], count: int, filler: Item) -> list[Item]:
    return rng.sample(items + [filler] * (count - len(items)), count)
