"""A job's events as a person reads them: objects that moved together are one step."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from kubnode.console.render import plural
from kubnode.console.words import result_name
from kubnode.jobs.records import Story

SHOWN = 20  # at each end: a peer that is down for days leaves thousands


@dataclass(frozen=True)
class Step:
    at: float
    subject: str
    state: str
    reason: str | None


def timeline(story: Story) -> tuple[Sequence[Step], int, Sequence[Step]]:
    """The first steps, how many are left out, and the last."""
    deliveries = {delivery.id: delivery for delivery in story.job.deliveries}
    peers = {number: delivery.peer for number, delivery in deliveries.items()}
    steps = []
    for (peer, state, reason), group in groupby(
        story.events, lambda event: (peers.get(event.delivery_id or 0), event.state, event.reason)
    ):
        events = list(group)
        kinds = {deliveries[event.delivery_id].kind for event in events if event.delivery_id}
        what = result_name(min(kinds)) if len(kinds) == 1 else plural(len(kinds), "object")
        steps.append(Step(events[0].at, f"{what} for {peer}" if peer else "Job", state, reason))
    left_out = max(len(steps) - 2 * SHOWN, 0)
    return steps[:SHOWN], left_out, steps[SHOWN + left_out :]
