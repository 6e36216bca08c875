"""Delivers results. Each destination has its own delivery workers, so a dead peer delays no other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

import structlog
from sqlalchemy import Connection

from kubnode.config import RESULTS_FOLDER, Config, Peer
from kubnode.dicom.net.scu import LOST, StoreOutcome, StoreResponse, local_failure
from kubnode.hl7.mllp import Unanswered
from kubnode.queue.deliveries import (
    Batch,
    BatchItem,
    cancel_for_trial,
    claim_batch,
    make_due,
    peers_with_unsent_results,
    record_late_arrival,
)
from kubnode.queue.leases import Backoff, LeaseLost, cancel_replaced
from kubnode.service.destinations import Destination, ResultsFolder, destination_for
from kubnode.service.logs import locate
from kubnode.service.loop import Loop, renewing
from kubnode.store import audit
from kubnode.store.contacts import Contact, read_contact, record_address, record_call
from kubnode.store.database import Store
from kubnode.store.tables import DeliveryState, deliveries

FINAL = {StoreOutcome.STORED: DeliveryState.SENT, StoreOutcome.REFUSED: DeliveryState.REFUSED}
CHECK_S = 300.0  # a destination that has been idle for this long is checked
RECHECK_S = 20.0  # or for this long, if its last call failed
UNREACHABLE = Backoff()
BUSY = Backoff(first_s=0.1, longest_s=5)  # between retries; results that have never failed do not wait
SLOW_BATCH_S = 3.0  # when a batch takes this long, other jobs' results go on a second association

TICK_S = 0.5
# When a trial ends, another machine may see the edit first. Its new results must not be cancelled here.
SETTINGS_LAG_S = 300.0

log = structlog.get_logger()


class DeliveryWorker:
    """Claims a batch, delivers it to one destination, and records each response.

    A worker with a `primary` runs only while that one is slow, and makes no retries. So a peer usually
    sees one association at a time, but an object that it stalls on delays no other job.
    """

    def __init__(
        self,
        config: Callable[[], Config],
        store: Store,
        name: str,
        idle_s: float,
        primary: DeliveryWorker | None = None,
    ) -> None:
        self._config, self._store, self._name, self._idle_s = config, store, name, idle_s
        self._primary = primary
        self._destination: Destination | None = None
        self._peer: Peer | None = None  # None for the results folder
        self._settings: object = None  # those that the destination was made from
        self._unreachable_count = 0  # batches in a row that got no association
        self._busy_count = 0  # batches in a row that got one, and delivered nothing
        self._check_at = 0.0
        self._calling_since: float | None = None

    def step(self) -> float:
        """Deliver one batch, if any is due. Returns the seconds to wait before the next step."""
        if self._primary and not self._primary.is_slow:
            return self._idle_s
        if not (destination := self._current_destination(config := self._config())):
            return self._idle_s
        if config.node.silent or (batch := self._claim()) is None:
            if not self._primary and monotonic() >= self._check_at:
                self._check(destination)
            return self._idle_s
        with renewing(batch.lease, self._store.engine):
            responses = self._deliver(destination, batch)
        return self._record(destination, batch, responses)

    @property
    def is_slow(self) -> bool:
        if self._peer and self._peer.hl7:  # its messages must arrive in order, so it has one worker
            return False
        since = self._calling_since
        return since is not None and monotonic() - since >= SLOW_BATCH_S

    def interrupt(self) -> None:
        """Called from another thread: end a delivery that is in progress."""
        if self._destination:
            self._destination.interrupt()

    def _current_destination(self, config: Config) -> Destination | None:
        """None if the peer is paused or removed. An edit of its settings ends its back-off."""
        if self._name == RESULTS_FOLDER:
            return ResultsFolder(config.node.data_dir / "results")
        peer = config.peers.get(self._name)
        if peer is None or not peer.can_receive:
            return None
        if (settings := (peer, config.tls, config.node.ae_title, config.node.silent)) != self._settings:
            if not self._primary:
                make_due(self._store, self._name)
            self._destination = destination_for(config, self._name, self._store)
            self._peer, self._settings = peer, settings
            self._unreachable_count = self._busy_count = 0
            self._check_at = 0.0
        return None if peer.paused else self._destination

    def _claim(self) -> Batch | None:
        """The back-off is in the database, where the console can read it and end it.

        An unreachable peer gets one attempt after each back-off, and one for each new result.
        """
        self._store.spool.check_mounted()
        contact = Contact()
        if self._peer and (self._unreachable_count or self._busy_count):
            with self._store.reading() as connection:
                contact = read_contact(connection, self._name, self._peer)
        if contact.next_try_at and self._unreachable_count:
            return claim_batch(self._store, self._name, retries=False, if_due_after=contact.failed_at)
        return claim_batch(self._store, self._name, retries=not (self._primary or contact.next_try_at))

    def _check(self, destination: Destination) -> None:
        if self._peer is None:
            return
        self._check_at = monotonic() + RECHECK_S
        with self._calling():
            error = destination.check()
        self._check_at = monotonic() + (RECHECK_S if error else CHECK_S)
        with self._store.engine.begin() as connection:
            record_call(connection, self._name, self._peer, error)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        self._calling_since = monotonic()
        try:
            yield
        finally:
            self._calling_since = None

    def _deliver(self, destination: Destination, batch: Batch) -> list[StoreResponse]:
        try:
            with self._calling():
                return destination.deliver(batch)
        except Exception as error:  # noqa: BLE001 - this batch backs off, and the worker goes on
            log.error("unexpected fault", task=f"delivery {self._name}", error=locate(error))
            return [StoreResponse(StoreOutcome.LATER, local_failure(error).detail)] * len(batch.deliveries)

    def _record(self, destination: Destination, batch: Batch, responses: list[StoreResponse]) -> float:
        """Returns the seconds to wait before the next step."""
        kinds: dict[StoreResponse, list[str]] = {}
        wait_s = self._back_off({response.outcome for response in responses})
        error = next((response.detail for response in responses if response.outcome not in FINAL), None)
        self._check_at = monotonic() + CHECK_S
        with self._store.engine.begin() as connection:
            for delivery, response in zip(batch.deliveries, responses, strict=True):
                kinds.setdefault(response, []).append(delivery.kind)
                if state := FINAL.get(response.outcome):
                    party, detail = destination.party, f"{delivery.kind} {delivery.sop_instance_uid}"
                    audit.record(
                        connection, state, party, peer=self._name, job_id=batch.job_id, detail=detail
                    )
                try:
                    _update_delivery(connection, batch, delivery, response)
                except LeaseLost:  # cancelled or reclaimed meanwhile
                    if response.outcome is StoreOutcome.STORED:
                        record_late_arrival(connection, delivery.id)
            if kinds.keys() - {StoreResponse(StoreOutcome.STORED)}:
                cancel_replaced(connection, deliveries.c.job_id == batch.job_id)
            if self._peer:
                answered = not self._unreachable_count
                record_call(connection, self._name, self._peer, error, answered=answered, wait_s=wait_s)
        for response, names in kinds.items():
            write, event = {
                StoreOutcome.STORED: (log.info, "results sent"),
                StoreOutcome.REFUSED: (log.error, "results refused"),
            }.get(response.outcome, (log.warning, "results not sent yet"))
            write(event, job=batch.job_id, peer=self._name, kinds=names, reason=response.detail)
        return 0 if self._peer else wait_s

    def _back_off(self, outcomes: set[StoreOutcome]) -> float:
        """The seconds until the next retry."""
        if StoreOutcome.UNREACHABLE in outcomes:
            self._unreachable_count += 1
            return UNREACHABLE.after(self._unreachable_count)
        self._unreachable_count = 0
        self._busy_count = 0 if outcomes & FINAL.keys() else self._busy_count + 1
        return BUSY.after(self._busy_count) if self._busy_count else 0


def _update_delivery(
    connection: Connection, batch: Batch, delivery: BatchItem, response: StoreResponse
) -> None:
    if response.outcome in FINAL:
        batch.lease.finish(connection, delivery.id, FINAL[response.outcome], reason=response.detail)
        return
    # Only an object that failed backs off. An untried one is due again at once. For an unreachable peer
    # the worker backs off instead, so that all its results go as soon as it is back.
    failed = response.outcome is StoreOutcome.LATER
    wait_s = Backoff().after(delivery.failures + 1) if failed else 0
    unanswered = deliveries.c.unanswered | (response == LOST or isinstance(response, Unanswered))
    batch.lease.put_back(connection, delivery.id, response.detail, wait_s, failed, unanswered=unanswered)


class DeliveryWorkers:
    """Runs two workers for each destination, and cancels waiting results when a silent trial begins."""

    def __init__(self, config: Callable[[], Config], store: Store, idle_s: float) -> None:
        self._config, self._store, self._idle_s = config, store, idle_s
        self._workers: list[tuple[DeliveryWorker, Loop]] = []
        self._names: set[str] = set()  # the destinations that have workers
        self._applied_config: Config | None = None
        self._silent_since: float | None = None
        self._loop = Loop("delivery workers", self._step)

    def start(self) -> None:
        self._step()
        self._loop.start()

    def wake(self) -> None:
        for _, loop in self._workers:
            loop.wake()

    def drain(self, grace_s: float, put_back_s: float) -> None:
        """Send what is due now. A delivery that takes over `grace_s` is interrupted, and is retried later."""
        self._loop.stop()
        self._loop.join(put_back_s)
        self._stop_all(grace_s, when_idle=True)
        self._stop_all(0, when_idle=False)
        for worker, _ in self._workers:
            worker.interrupt()
        self._stop_all(put_back_s, when_idle=False)

    def _step(self) -> float:
        if (config := self._config()) is not self._applied_config:
            self._start_workers(config)
            self._applied_config = config
        if config.node.silent:
            self._silent_since = self._silent_since or monotonic()
            if count := cancel_for_trial(self._store, min(monotonic() - self._silent_since, SETTINGS_LAG_S)):
                log.warning("results cancelled, as a silent trial began", count=count)
        else:
            self._silent_since = None
        return TICK_S

    def _start_workers(self, config: Config) -> None:
        """The workers of a removed peer are kept, idle: they may be in the middle of a batch."""
        names = {RESULTS_FOLDER, *(name for name, peer in config.peers.items() if peer.can_receive)}
        with self._store.engine.begin() as connection:
            for name, peer in sorted(config.peers.items()):
                record_address(connection, name, peer)
        for name in names - self._names:
            self._names.add(name)
            primary = DeliveryWorker(self._config, self._store, name, self._idle_s)
            for worker in (
                primary,
                DeliveryWorker(self._config, self._store, name, self._idle_s, primary=primary),
            ):
                loop = Loop(f"delivery {name}", worker.step)
                # A new list, since other threads iterate over the old one.
                self._workers = [*self._workers, (worker, loop)]
                loop.start()
        self.wake()
        for name in peers_with_unsent_results(self._store) - names:
            log.warning("results are waiting for a peer that the config no longer has", peer=name)

    def _stop_all(self, timeout_s: float, *, when_idle: bool) -> None:
        deadline = monotonic() + timeout_s
        for _, loop in self._workers:
            loop.stop(when_idle=when_idle)
        for _, loop in self._workers:
            loop.join(deadline - monotonic())
