"""How the pages put the node's values into words."""

from collections import Counter
from collections.abc import Iterable

from kubnode.admin.records import Job
from kubnode.admin.trial import Review
from kubnode.admin.wording import counted

OUTCOMES = {"stones": "Stones", "no_stone_detected": "No stone detected"}
VERDICTS = {
    Review.AGREE: "Agree",
    Review.FALSE_MARK: "False mark",
    Review.MISSED_STONE: "Missed stone",
    Review.BOTH: "False mark and missed stone",
    Review.UNSURE: "Cannot tell",
}
TONES = {
    **dict.fromkeys(("done", "sent", "answering"), "good"),
    **dict.fromkeys(("queued", "running", "pending", "sending", "arriving"), "busy"),
    **dict.fromkeys(("paused", "replaced", "not in the settings"), "warn"),
    **dict.fromkeys(("failed", "refused", "last call failed"), "bad"),
}


def person(name: str | None) -> str:
    """Doe^Jane^Q is "Doe, Jane Q". A name's other scripts follow it."""
    scripts = []
    for script in (name or "").split("="):
        family, *rest = script.split("^")
        scripts.append(", ".join(filter(None, [family, " ".join(filter(None, rest))])))
    return "=".join(filter(None, scripts))


def headline(job: Job) -> str:
    """Nothing while there is no result, so that the outcome of an earlier try is not taken for it."""
    if job.finished_at is None:
        return ""
    if job.outcome not in OUTCOMES:
        return "Not analysed"
    count = len(job.stones)
    return counted(count, "stone") if count else OUTCOMES[job.outcome]


def deliveries(job: Job) -> Counter[tuple[str, str]]:
    """How many of its objects are in each state, by peer."""
    return Counter((delivery.peer, str(delivery.state)) for delivery in job.deliveries)


def labelled(values: Iterable[str]) -> list[tuple[str, str]]:
    """The options of a menu, where each value is its own label."""
    return [(value, value) for value in values]
