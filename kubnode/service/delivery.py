"""Delivers results. Each destination has a delivery worker of its own, so a dead peer delays no other."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic

import structlog
from sqlalchemy import Connection

from kubnode.config import RESULTS_FOLDER, Config
from kubnode.dicom.net.scu import LOST, StorageScu, StoreOutcome, StoreResponse, own_fault
from kubnode.queue.deliveries import Batch, BatchItem, cancel_for_trial, claim_batch, make_due, peers_awaited
from kubnode.queue.leases import Backoff, LeaseLost, cancel_replaced
from kubnode.service.logs import locate
from kubnode.service.loop import Loop, renewing
from kubnode.store import audit
from kubnode.store.contacts import note_call
from kubnode.store.database import Store
from kubnode.store.spool import make_durable, make_private_folder
from kubnode.store.tables import DeliveryState, deliveries

FINAL = {StoreOutcome.STORED: DeliveryState.SENT, StoreOutcome.REFUSED: DeliveryState.REFUSED}
CHECK_S = 300.0  # after which a peer that has had no call gets a C-ECHO
UNREACHABLE = Backoff()
BUSY = Backoff(first_s=0.1, longest_s=5)  # between retries; results that have never failed do not wait
LONG_CALL_S = 3.0  # after which other jobs' results go on a second association

TICK_S = 0.5
# When a trial ends, another machine may see the edit first. Its results must outlast that difference.
SETTINGS_LAG_S = 300.0


log = structlog.get_logger()


class DeliveryWorker:
    """One that is made `beside` another works only while the other is in a long call, and makes no retries.

    So a peer usually sees one association at a time, and yet an object that it stalls on delays no other job.
    """

    def __init__(
        self,
        config: Callable[[], Config],
        store: Store,
        peer: str,
        idle_s: float,
        beside: DeliveryWorker | None = None,
    ) -> None:
        self._config, self._store, self._peer, self._idle_s = config, store, peer, idle_s
        self._sender: StorageScu | None = None
        self._addressed: object = None  # the settings that the sender was made from
        self._misses = 0  # calls in a row that got no association
        self._setbacks = 0  # calls in a row that got one, and delivered nothing
        self._called_at = self._retries_at = monotonic()
        self._beside = beside
        self._calling_since: float | None = None

    @property
    def is_in_a_long_call(self) -> bool:
        since = self._calling_since
        return since is not None and monotonic() - since >= LONG_CALL_S

    def step(self) -> float:
        """Deliver one job's results, if any are due. Returns the seconds until it is worth asking again."""
        if self._beside and not self._beside.is_in_a_long_call:
            return self._idle_s
        if (config := self._config()).node.silent or not self._follow(config):
            return self._idle_s
        self._store.spool.check_mounted()
        retries = not self._beside and monotonic() >= self._retries_at
        if (parcel := claim_batch(self._store, self._peer, retries=retries)) is None:
            self._check_on_the_peer()
            return self._idle_s
        with renewing(parcel.lease, self._store.engine):
            answers = self._hand_over(parcel, config)
        self._called_at = monotonic()
        self._record(parcel, answers, _party(config, self._peer))
        return self._pause({answer.verdict for answer in answers})

    def cut(self) -> None:
        """From another thread: end a call that is under way."""
        if self._sender:
            self._sender.cut()

    def _follow(self, config: Config) -> bool:
        """Take up an edit of the peer. Returns whether anything may be sent to it."""
        if self._peer == RESULTS_FOLDER:
            return True
        peer = config.peers.get(self._peer)
        if peer is None or peer.port is None:
            return False
        if (addressed := (peer, config.tls, config.node.ae_title)) != self._addressed:
            if not self._beside:
                make_due(self._store, self._peer)
                self._retries_at = monotonic()
            self._sender, self._addressed = StorageScu.for_peer(config, self._peer), addressed
            self._misses = self._setbacks = 0
        return not peer.paused

    def _hand_over(self, parcel: Batch, config: Config) -> list[StoreResponse]:
        self._calling_since = monotonic()
        try:
            if self._sender:
                return self._sender.store([delivery.file for delivery in parcel.deliveries])
            folder = config.node.data_dir / "results" / f"job-{parcel.job_id}"
            return [_copy(delivery, folder) for delivery in parcel.deliveries]
        except Exception as fault:  # noqa: BLE001 - these results are to wait, and not the courier
            log.error("unexpected fault", task=f"courier {self._peer}", error=locate(fault))
            return [StoreResponse(StoreOutcome.LATER, own_fault(fault).detail)] * len(parcel.deliveries)
        finally:
            self._calling_since = None

    def _pause(self, verdicts: set[StoreOutcome]) -> float:
        """While a peer is down it gets one call in each pause, however many results are waiting."""
        if StoreOutcome.UNREACHABLE in verdicts:
            self._misses += 1
            return UNREACHABLE.after(self._misses)
        self._misses, self._setbacks = 0, 0 if verdicts & FINAL.keys() else self._setbacks + 1
        self._retries_at = monotonic() + (BUSY.after(self._setbacks) if self._setbacks else 0)
        return 0

    def _check_on_the_peer(self) -> None:
        if self._sender and not self._beside and monotonic() > self._called_at + CHECK_S:
            self._called_at = monotonic()
            fault = self._sender.probe().obstacle
            with self._store.engine.begin() as connection:
                note_call(connection, self._peer, fault)

    def _record(self, parcel: Batch, answers: list[StoreResponse], party: str) -> None:
        kinds: dict[StoreResponse, list[str]] = {}
        with self._store.engine.begin() as connection:
            for delivery, answer in zip(parcel.deliveries, answers, strict=True):
                kinds.setdefault(answer, []).append(delivery.kind)
                if state := FINAL.get(answer.verdict):
                    what = f"{delivery.kind} {delivery.sop_instance_uid}"
                    audit.record(connection, state, party, peer=self._peer, job_id=parcel.job_id, detail=what)
                # It was cancelled or handed on meanwhile. The trail still has to say where it went.
                with suppress(LeaseLost):
                    _settle(connection, parcel, delivery, answer)
            if kinds.keys() - {StoreResponse(StoreOutcome.STORED)}:
                cancel_replaced(connection, deliveries.c.job_id == parcel.job_id)
            if self._sender:
                faults = (answer.detail for answer in answers if answer.verdict not in FINAL)
                note_call(connection, self._peer, next(faults, None))
        for answer, names in kinds.items():
            say = {StoreOutcome.STORED: log.info, StoreOutcome.REFUSED: log.error}.get(
                answer.verdict, log.warning
            )
            ending = FINAL.get(answer.verdict, "not sent yet")
            say(f"results {ending}", job=parcel.job_id, peer=self._peer, kinds=names, reason=answer.detail)


def _settle(connection: Connection, parcel: Batch, delivery: BatchItem, answer: StoreResponse) -> None:
    if answer.verdict in FINAL:
        parcel.lease.finish(connection, delivery.id, FINAL[answer.verdict], reason=answer.detail)
        return
    # What was not tried goes again at once, without the object that the peer hung up on. A peer that is
    # down is the courier's to wait for, so that all its results go the moment it is back.
    failed = answer.verdict is StoreOutcome.LATER
    wait_s = Backoff().after(delivery.failures + 1) if failed else 0
    unanswered = deliveries.c.unanswered | (answer == LOST)
    parcel.lease.put_back(connection, delivery.id, answer.detail, wait_s, failed, unanswered=unanswered)


def _party(config: Config, name: str) -> str:
    if peer := config.peers.get(name):
        return audit.party(peer.ae_title, f"{peer.host}:{peer.port}")
    return "the results folder"


def _copy(delivery: BatchItem, folder: Path) -> StoreResponse:
    """Whoever watches the folder sees a whole file or none."""
    target = folder / f"{delivery.kind}-{delivery.sop_instance_uid}.dcm"
    try:
        make_private_folder(folder)
        partial = shutil.copyfile(delivery.file, target.with_suffix(".part"))
        make_durable(partial.replace(target))
    except OSError as error:
        return StoreResponse(StoreOutcome.LATER, f"Cannot write {target}: {error.strerror}.")
    return StoreResponse(StoreOutcome.STORED)


class DeliveryWorkers:
    def __init__(self, config: Callable[[], Config], store: Store, idle_s: float) -> None:
        self._config, self._store, self._idle_s = config, store, idle_s
        self._couriers: list[tuple[DeliveryWorker, Loop]] = []
        self._names: set[str] = set()  # the destinations that have them
        self._followed: Config | None = None
        self._silent_since: float | None = None
        self._loop = Loop("dispatch", self._step)

    def start(self) -> None:
        self._step()
        self._loop.start()

    def wake(self) -> None:
        for _, loop in self._couriers:
            loop.wake()

    def drain(self, grace_s: float, put_back_s: float) -> None:
        """Send what is due now. A call that outlasts the grace is cut, and its results wait."""
        self._loop.stop()
        self._loop.join(put_back_s)
        self._stop_all(grace_s, when_idle=True)
        self._stop_all(0, when_idle=False)
        for courier, _ in self._couriers:
            courier.cut()
        self._stop_all(put_back_s, when_idle=False)

    def _step(self) -> float:
        if (config := self._config()) is not self._followed:
            self._follow(config)
            self._followed = config
        if config.node.silent:
            self._silent_since = self._silent_since or monotonic()
            if count := cancel_for_trial(self._store, min(monotonic() - self._silent_since, SETTINGS_LAG_S)):
                log.warning("results cancelled, as a silent trial began", count=count)
        else:
            self._silent_since = None
        return TICK_S

    def _follow(self, config: Config) -> None:
        """The courier of a peer that is gone stays, idle: it may be in the middle of a call."""
        names = {RESULTS_FOLDER, *(name for name, peer in config.peers.items() if peer.port)}
        for name in names - self._names:
            self._names.add(name)
            first = DeliveryWorker(self._config, self._store, name, self._idle_s)
            for courier in (
                first,
                DeliveryWorker(self._config, self._store, name, self._idle_s, beside=first),
            ):
                loop = Loop(f"courier {name}", courier.step)
                # A copy, for the threads that wake them.
                self._couriers = [*self._couriers, (courier, loop)]
                loop.start()
        self.wake()
        for name in peers_awaited(self._store) - names:
            log.warning("results are waiting for a peer that the config no longer has", peer=name)

    def _stop_all(self, timeout_s: float, *, when_idle: bool) -> None:
        deadline = monotonic() + timeout_s
        for _, loop in self._couriers:
            loop.stop(when_idle=when_idle)
        for _, loop in self._couriers:
            loop.join(deadline - monotonic())
