"""Keeps a negative result from the peers that take positive results only."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import Connection, select

from kubnode.queue.replacement import RelatedJobs, are_filed_alike, are_related
from kubnode.store.tables import DeliveryState, deliveries

NEGATIVE = "no_stone_detected"
_MAY_HAVE_ARRIVED = (
    deliveries.c.state.in_((DeliveryState.SENDING, DeliveryState.SENT)) | deliveries.c.unanswered
)


def withheld_from(
    connection: Connection,
    history: RelatedJobs,
    outcome: str,
    replaces: Collection[str],
    peers: Collection[str],
) -> list[str]:
    """Those of `peers` that are not to get this job's result.

    They read silence as a negative, so "Not analysed" goes to them. So does a negative about images whose
    earlier result they may hold, which would otherwise stand as the last word.
    """
    job = history.job
    if outcome != NEGATIVE or job["silent"] or not (candidates := sorted(job["routes"].keys() & set(peers))):
        return []
    earlier = [
        row["id"]
        for row in history.all_jobs
        if are_related(job, row) and (are_filed_alike(job, row) or row["result_key"] in replaces)
    ]
    # Locked, so that a waiting positive is either cancelled by this result or seen here as on its way.
    theirs = select(deliveries.c.peer, _MAY_HAVE_ARRIVED).where(
        deliveries.c.job_id.in_([job["id"], *earlier])
    )
    rows = connection.execute(theirs.order_by(deliveries.c.id).with_for_update(key_share=True))
    holders = {peer for peer, may_have_arrived in rows if may_have_arrived}
    return [peer for peer in candidates if peer not in holders]


def why_withheld(peers: Collection[str]) -> str:
    return f"Not sent to {' or '.join(peers)}, which take{'s' * (len(peers) == 1)} positive results only."
