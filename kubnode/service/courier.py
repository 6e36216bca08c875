"""Delivers results. Each destination has a courier of its own, so a dead peer delays no other."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from kubnode.jobs.backoff import Backoff
from kubnode.jobs.parcels import Delivery, Parcel, claim_parcel
from kubnode.jobs.spool import make_durable, make_private_folder
from kubnode.jobs.store import Store
from kubnode.jobs.tables import DeliveryState
from kubnode.network.sender import Answer, Sender, Verdict
from kubnode.service.loop import IDLE_S, renewing

FINAL = {Verdict.STORED: DeliveryState.SENT, Verdict.REFUSED: DeliveryState.REFUSED}

log = structlog.get_logger()


@dataclass
class Courier:
    store: Store
    peer: str
    destination: Sender | Path  # a node with no peers has a folder
    backoff: Backoff = field(default_factory=Backoff)
    outages: int = 0  # in a row

    def step(self) -> float:
        """Deliver one job's results, if any are due. Returns the seconds until it is worth asking again."""
        if (parcel := claim_parcel(self.store, self.peer)) is None:
            return IDLE_S
        with renewing(parcel.lease, self.store.engine):
            answers = self._hand_over(parcel)
        self._record(parcel, answers)
        # While a peer is down it gets one call in each pause, however many results are waiting.
        self.outages = self.outages + 1 if answers[0].verdict is Verdict.UNREACHABLE else 0
        return self.backoff.after(self.outages) if self.outages else 0

    def _hand_over(self, parcel: Parcel) -> list[Answer]:
        if isinstance(self.destination, Sender):
            return self.destination.store([delivery.file for delivery in parcel.deliveries])
        return [_copy(delivery, self.destination / f"job-{parcel.job_id}") for delivery in parcel.deliveries]

    def _record(self, parcel: Parcel, answers: list[Answer]) -> None:
        kinds: dict[Answer, list[str]] = {}
        with self.store.engine.begin() as connection:
            for delivery, answer in zip(parcel.deliveries, answers, strict=True):
                kinds.setdefault(answer, []).append(delivery.kind)
                if answer.verdict in FINAL:
                    parcel.lease.finish(connection, delivery.id, FINAL[answer.verdict], reason=answer.detail)
                    continue
                # What was not tried goes again at once, without the object that the peer hung up on.
                failed = answer.verdict is not Verdict.UNTRIED
                wait_s = self.backoff.after(delivery.failures + 1) if failed else 0
                parcel.lease.put_back(connection, delivery.id, answer.detail, wait_s, failed)
        for answer, names in kinds.items():
            say = {Verdict.STORED: log.info, Verdict.REFUSED: log.error}.get(answer.verdict, log.warning)
            state = FINAL.get(answer.verdict, "not sent yet")
            say(f"results {state}", job=parcel.job_id, peer=self.peer, kinds=names, reason=answer.detail)


def _copy(delivery: Delivery, folder: Path) -> Answer:
    """Whoever watches the folder sees a whole file or none."""
    target = folder / f"{delivery.kind}-{delivery.sop_instance_uid}.dcm"
    try:
        make_private_folder(folder)
        partial = shutil.copyfile(delivery.file, target.with_suffix(".part"))
        make_durable(partial.replace(target))
    except OSError as error:
        return Answer(Verdict.LATER, f"Cannot write {target}: {error.strerror}.")
    return Answer(Verdict.STORED)
