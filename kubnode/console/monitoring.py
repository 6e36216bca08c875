"""Health and metrics. They need no login, so they hold nothing about a patient and no text from a sender."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError

from kubnode import __version__
from kubnode.admin import status
from kubnode.admin.status import ROLES, Disk, Overview
from kubnode.console.user import AppState, CurrentState
from kubnode.store.tables import DeliveryState

router = APIRouter()


@router.get("/healthz")
@router.head("/healthz")
async def alive() -> Response:
    """Asks nothing of the database, since a restart would not fix that."""
    return JSONResponse({"status": "ok"})


@router.get("/readyz")
@router.head("/readyz")
def ready(state: CurrentState) -> Response:
    faults = list(state.faults())
    if not status.database_answers(state.store):
        faults.append("The database does not answer.")
    return JSONResponse(
        {"status": "not ready" if faults else "ready", "faults": faults}, 503 if faults else 200
    )


@router.get("/metrics")
def metrics(state: CurrentState) -> Response:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(Metrics(state))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True, eq=False)
class Metrics(Collector):
    state: AppState

    def collect(self) -> Iterator[GaugeMetricFamily]:
        config, store = self.state.config(), self.state.store
        disk = Disk.of(store, config)
        yield _by("build_info", "Always 1.", "version", [(__version__, 1)])
        yield _one("silent", "1 during a silent trial.", config.node.silent)
        yield _one("disk_free_bytes", "Free space under data_dir.", disk.free)
        yield _one("disk_reserve_bytes", "With less than this free, images are refused.", disk.reserve)
        try:
            with store.reading() as connection:
                overview = Overview.read(connection, config, latency_over_s=status.HOUR_S)
                counts = status.delivery_counts(connection)
        except SQLAlchemyError:
            overview = None
        yield _one("database_up", "1 if the database answers this process.", overview is not None)
        yield _one("ready", "1 if /readyz answers 200.", overview is not None and not self.state.faults())
        if overview is not None:
            yield from _work(overview)
            yield from _peers(overview)
            # A series that began at 1 would show no rise, so each peer starts with zeros.
            zeros = {(str(state), peer): 0 for peer in config.peers for state in DeliveryState}
            samples = [(*labels, count) for labels, count in (zeros | counts).items()]
            yield _by("deliveries", "Result objects, by state and peer.", "state peer", samples)


def _work(node: Overview) -> Iterator[GaugeMetricFamily]:
    yield _by("jobs", "Jobs, by state.", "state", node.jobs.items())
    yield _one("oldest_queued_seconds", "The age of the oldest queued job.", node.queue.oldest_s)
    yield _one("studies_arriving", "CT studies that are still arriving.", node.arriving)
    latencies = [(until, latency) for until, latency in node.latency.items() if latency]
    for name, label in (("median", "Median"), ("p95", "95th percentile")):
        seconds = [(until, getattr(latency, f"{name}_s")) for until, latency in latencies]
        yield _by(
            f"latency_{name}_seconds", f"{label} time from queueing, in the last hour.", "until", seconds
        )
    yield _by("processes", "Live processes, by role.", "role", [(role, node.serving(role)) for role in ROLES])
    yield _one("rejected_callers", "Callers rejected in the last hour.", node.callers_rejected)
    yield _one(
        "replaced_results", "Replaced results that are still to be removed at a peer.", node.replaced_results
    )
    yield _one(
        "possibly_misfiled_results",
        "Possibly misfiled results that are still to be checked at a peer.",
        node.possibly_misfiled,
    )


def _peers(node: Overview) -> Iterator[GaugeMetricFamily]:
    called = [(peer.name, not peer.error) for peer in node.peers if peer.error or peer.contact.reached_at]
    yield _by("peer_up", "1 if the last call to the peer succeeded.", "peer", called)
    paused = [(peer.name, peer.state == "paused") for peer in node.peers]
    yield _by("peer_paused", "1 while its deliveries are paused.", "peer", paused)
    waits = [(peer.name, peer.unsent.oldest_s) for peer in node.peers]
    yield _by("oldest_unsent_seconds", "The age of the oldest result that waits for the peer.", "peer", waits)


def _one(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"kubnode_{name}", meaning, value)


def _by(name: str, meaning: str, labels: str, samples: Iterable[tuple[Any, ...]]) -> GaugeMetricFamily:
    """Each sample is its labels' values, and then its own."""
    gauge = GaugeMetricFamily(f"kubnode_{name}", meaning, labels=labels.split())
    for *values, value in samples:
        gauge.add_metric(values, value)
    return gauge
