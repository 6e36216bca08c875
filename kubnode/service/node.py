"""Puts a process's roles together, starts them in order, and drains them in the reverse."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import structlog
from sqlalchemy.exc import DBAPIError

from kubnode.config import Config, ConfigError
from kubnode.config.live import LiveConfig
from kubnode.dicom.net.scp.acceptor import Acceptor
from kubnode.dicom.net.web.receiver import StowReceiver
from kubnode.queue.clock import Clock
from kubnode.queue.studies import StudyTimeouts
from kubnode.service.association_log import AssociationLog
from kubnode.service.backfill import BackfillFetcher
from kubnode.service.case_fetches import CaseFetcher
from kubnode.service.delivery import DeliveryWorkers
from kubnode.service.housekeeping import housekeeping
from kubnode.service.inference_process import InferenceProcess, NoModel
from kubnode.service.ingest import NodeIngest, low_disk_reason
from kubnode.service.loop import IDLE_S, POLL_S, Loop, surviving
from kubnode.service.priors import PriorFinder
from kubnode.service.retrieval import Retriever
from kubnode.service.roles import Role
from kubnode.service.studies import StudyScheduler
from kubnode.service.withdrawal import Withdrawer
from kubnode.service.worker import Worker
from kubnode.service.workers import Workers
from kubnode.store import processes
from kubnode.store.database import DatabaseUnavailable, Store, open_store, unusable

GRACE_S = 5.0  # at shutdown, for each of receiving, analysing and sending
PUT_BACK_S = 2.0  # for what was cut short to return to its queue
DATABASE_WAIT_S = 15.0  # at start
REPORT_S = processes.SILENCE_S / 4

log = structlog.get_logger()


@dataclass
class Node:
    config: LiveConfig
    store: Store
    process: processes.Process
    inference: InferenceProcess | None

    def faults(self) -> list[str]:
        """Why this process cannot do its work now. With none, it is ready."""
        faults = [self.inference.fault] if self.inference else []
        if Role.RECEIVER in self.process.roles:
            try:
                faults.append((lack := low_disk_reason(self.store.spool, self.config())) and f"{lack}.")
            except OSError as error:
                faults.append(f"The spool cannot be reached: {error.strerror}.")
        return list(filter(None, faults))

    def report(self) -> float:
        """Record this process's heartbeat and faults, for the other processes and the console."""
        self.config()
        ready = self.inference and self.inference.ready
        processes.report(
            self.store,
            self.process,
            models=ready.models if ready else {},
            device=ready.device if ready else None,
            faults=list(filter(None, [*self.faults(), self.config.fault])),
        )
        return REPORT_S


@contextmanager
def running_node(
    config: Config, roles: Collection[Role], inference: InferenceProcess | None
) -> Iterator[Node]:
    """Serves inside the block. Raises ConfigError, before any caller is answered, if it cannot.

    The worker's role needs the inference process, which may already be loading the models.
    """
    with ExitStack() as stack:
        inference = inference if Role.WORKER in roles else None
        if inference:
            stack.callback(inference.close)
        store = _open_when_there(stack, config)
        node = Node(LiveConfig(config), store, _process(config, roles, store), inference)
        try:
            _serve(stack, node, roles)
            log.info("started", roles=node.process.roles, silent=config.node.silent or None)
            yield node  # the console starts in the block
        except DBAPIError as error:
            raise unusable(config.node, error) from error
        log.info("stopping")
    log.info("stopped")


def _serve(stack: ExitStack, node: Node, roles: Collection[Role]) -> None:
    config, store, inference = node.config, node.store, node.inference
    # Work from this process wakes the next step at once. Work from another has to be looked for.
    senders = DeliveryWorkers(config, store, IDLE_S if Role.WORKER in roles else POLL_S)
    idle_s = IDLE_S if Role.RECEIVER in roles else POLL_S
    clock = Clock(store, lambda: StudyTimeouts(config().node.quiet_s))
    workers = inference and Workers(Worker(config, store, inference, senders.wake, idle_s, clock.check))
    on_queued = workers.wake if workers else lambda: None
    association_log = AssociationLog(store)
    receiver, ingest = None, NodeIngest(config, store, association_log, node.process.id, on_queued)
    if Role.RECEIVER in roles:
        receiver = Acceptor(config, ingest)
        stack.callback(receiver.server_close)
    web_receiver = StowReceiver(config, ingest) if receiver and config().dicomweb.port else None
    if web_receiver:
        stack.callback(web_receiver.stop, 0)
    processes.register(store, node.process)
    if inference:
        try:
            inference.prepare()
        except NoModel as error:
            raise ConfigError(str(error)) from error

    node.report()
    stack.callback(_surviving, "leaving", partial(processes.leave, store, node.process))
    _keep_running(stack, Loop("report", node.report))
    scheduler = StudyScheduler(config, store, association_log, clock, on_queued)
    if receiver:  # before any work is judged or purged by a time that ran out while the node was down
        _surviving("indexing", ingest.indexer.recover)
        _surviving("gathering", scheduler.catch_up)
    if set(roles) - {Role.CONSOLE}:
        stack.enter_context(housekeeping(config, store, clock))
    if Role.SENDER in roles:
        stack.callback(senders.drain, GRACE_S, PUT_BACK_S)
        senders.start()
        _keep_running(stack, Loop("withdrawal", Withdrawer(config, store, senders.wake).step))
    if workers:
        stack.callback(workers.drain, GRACE_S, PUT_BACK_S)
        workers.start()
    if receiver:
        _receive(stack, [receiver, web_receiver] if web_receiver else [receiver], ingest, scheduler)
        fetcher = BackfillFetcher(config, store, Retriever(config, store, ingest))
        _fetch(stack, Loop("backfill", fetcher.step), fetcher.retriever)
        finder = PriorFinder(config, store, Retriever(config, store, ingest), on_queued)
        _fetch(stack, Loop("priors", finder.step), finder.retriever)
        case_fetcher = CaseFetcher(config, store, Retriever(config, store, ingest))
        _fetch(stack, Loop("review", case_fetcher.step), case_fetcher.retriever)


def _fetch(stack: ExitStack, loop: Loop, retriever: Retriever) -> None:
    stack.callback(loop.join, GRACE_S)
    stack.callback(retriever.interrupt)
    stack.callback(loop.stop)
    loop.start()


def _receive(
    stack: ExitStack, receivers: list[Acceptor | StowReceiver], ingest: NodeIngest, scheduler: StudyScheduler
) -> None:
    loop = Loop("gathering", scheduler.step)
    stack.callback(_surviving, "gathering", scheduler.catch_up)
    stack.callback(_surviving, "indexing", ingest.indexer.catch_up)
    _keep_running(stack, ingest.indexing)
    for receiver in receivers:
        stack.callback(receiver.stop, GRACE_S)
    _keep_running(stack, loop)  # it ends first: a study is not quiet because the port has closed
    for receiver in receivers:
        receiver.start()
    config = scheduler.config()
    log.info(
        "listening",
        ae_title=config.node.ae_title,
        address=f"{config.node.host}:{config.node.port}",
        peers=list(config.peers) or None,
        results=None if config.peers else str(config.node.data_dir / "results"),
    )


def _open_when_there(stack: ExitStack, config: Config) -> Store:
    deadline = time.monotonic() + DATABASE_WAIT_S
    while True:
        try:
            return stack.enter_context(open_store(config.node))
        except DatabaseUnavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def _process(config: Config, roles: Collection[Role], store: Store) -> processes.Process:
    names = [role.value for role in Role if role in roles]
    address = f"{config.node.host}:{config.node.port}" if Role.RECEIVER in roles else None
    # A console with no share in the spool lacks only the pictures.
    return processes.Process(names, "" if names == [Role.CONSOLE] else store.spool.mark(), address)


def _keep_running(stack: ExitStack, loop: Loop) -> None:
    stack.callback(loop.join, PUT_BACK_S)
    stack.callback(loop.stop)
    loop.start()


def _surviving(task: str, action: Callable[[], object]) -> None:
    with surviving(task):
        action()
