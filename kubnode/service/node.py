"""Puts the parts together, starts them in order, and drains them in the reverse."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from time import monotonic

import structlog

from kubnode.config import RESULTS_FOLDER, Config, ConfigError
from kubnode.jobs.parcels import peers_awaited
from kubnode.jobs.retention import Retention
from kubnode.jobs.store import Store, open_store
from kubnode.network.receiver import Receiver
from kubnode.network.sender import Sender
from kubnode.service.analyst import Analyst
from kubnode.service.child import NoModel, load_configured
from kubnode.service.courier import Courier
from kubnode.service.housekeeping import Housekeeping
from kubnode.service.intake import Intake
from kubnode.service.loop import Loop
from kubnode.service.worker import Worker

GRACE_S = 5.0  # at shutdown, for each of receiving, analysing and sending
PUT_BACK_S = 2.0  # for what was cut short to return to its queue

log = structlog.get_logger()


@contextmanager
def running_node(config: Config, analyst: Analyst | None = None) -> Iterator[Store]:
    """Serves inside the block. Raises ConfigError, before any caller is answered, if it cannot."""
    node = config.node
    analyst = analyst or Analyst(partial(load_configured, config.model))
    with ExitStack() as stack:
        stack.callback(analyst.close)
        analyst.spawn()  # the model loads while the rest is made ready
        store = stack.enter_context(open_store(node))
        destinations = _destinations(config)
        couriers = [
            Loop(f"courier {name}", Courier(store, name, to).step) for name, to in destinations.items()
        ]
        worker = Loop("worker", Worker(store, analyst, partial(_wake, couriers)).step)
        receiver = Receiver(config, store.spool.new_image, Intake(config, store, worker.wake).keep)
        stack.callback(
            _drain_couriers, couriers, [to for to in destinations.values() if isinstance(to, Sender)]
        )
        stack.callback(_drain_worker, worker, analyst)
        stack.callback(receiver.stop, GRACE_S)
        try:
            analyst.prepare()
        except NoModel as error:
            raise ConfigError(f"{'model.kub' if config.model.kub else 'model'}: {error}") from error

        for name in peers_awaited(store) - destinations.keys():
            log.warning("results are waiting for a peer that the config no longer has", peer=name)
        housekeeping = Housekeeping(store, Retention(node.keep_days, node.keep_failed_days))
        housekeeping.start()
        stack.callback(housekeeping.stop)
        for loop in (*couriers, worker):
            loop.start()
        receiver.start()
        log.info(
            "listening",
            ae_title=node.ae_title,
            address=f"{node.host}:{node.port}",
            peers=list(config.peers) or None,
            results=None if config.peers else str(destinations[RESULTS_FOLDER]),
        )
        yield store
        log.info("stopping")
    log.info("stopped")


def _destinations(config: Config) -> dict[str, Sender | Path]:
    destinations: dict[str, Sender | Path] = {RESULTS_FOLDER: config.node.data_dir / "results"}
    for name, peer in config.peers.items():
        if peer.host and peer.port:
            titles = {"calling_ae": config.node.ae_title, "called_ae": peer.ae_title}
            destinations[name] = Sender(**titles, host=peer.host, port=peer.port)
    return destinations


def _wake(loops: list[Loop]) -> None:
    for loop in loops:
        loop.wake()


def _drain_worker(worker: Loop, analyst: Analyst) -> None:
    """The film in hand is finished. The rest of the queue waits for the next start."""
    worker.stop()
    worker.join(GRACE_S)
    analyst.close()
    worker.join(PUT_BACK_S)


def _drain_couriers(couriers: list[Loop], senders: list[Sender]) -> None:
    _stop_all(couriers, GRACE_S, when_idle=True)
    _stop_all(couriers, 0, when_idle=False)
    for sender in senders:
        sender.cut()
    _stop_all(couriers, PUT_BACK_S, when_idle=False)


def _stop_all(loops: list[Loop], timeout_s: float, *, when_idle: bool) -> None:
    deadline = monotonic() + timeout_s
    for loop in loops:
        loop.stop(when_idle=when_idle)
    for loop in loops:
        loop.join(deadline - monotonic())
