"""A job's events as a person reads them: objects that moved together are one step, and so are its repeats."""

from dataclasses import dataclass
from itertools import groupby

from kubnode.jobs.records import Story
from kubnode.jobs.tables import UNFINISHED, UNSENT
from kubnode.jobs.wording import counted, result_name


@dataclass(frozen=True)
class Step:
    subject: str
    state: str
    reason: str | None


def timeline(story: Story) -> list[tuple[Step, list[float]]]:
    """Each step, and the times at which it was taken. A peer that is down for days leaves thousands."""
    deliveries = {delivery.id: delivery for delivery in story.job.deliveries}
    peers = {number: delivery.peer for number, delivery in deliveries.items()}
    steps: list[tuple[Step, list[float]]] = []
    going_round: dict[Step, list[float]] = {}  # since anything last came to an end
    for (peer, state, reason), group in groupby(
        story.events, lambda event: (peers.get(event.delivery_id or 0), event.state, event.reason)
    ):
        events = list(group)
        kinds = {deliveries[event.delivery_id].kind for event in events if event.delivery_id}
        what = result_name(min(kinds)) if len(kinds) == 1 else counted(len(kinds), "object")
        step = Step(f"{what} for {peer}" if peer else "Job", state, reason)
        if step not in going_round:
            steps.append((step, going_round.setdefault(step, [])))
        going_round[step].append(events[0].at)
        if state not in (*UNFINISHED, *UNSENT):
            going_round.clear()
    return steps
