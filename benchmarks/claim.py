"""What it costs to claim work, with few finished jobs in the database and with many.

    python -m benchmarks.claim [--finished 1000000] [--claims 200]

Each finished job has its image, its delivery and their events, as retention leaves them. The two databases
take turns, so that a busy moment of the machine falls on both.
"""

import argparse
import os
import platform
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from kubnode.config import NodeSettings
from kubnode.queue.attempts import claim_job, commit_job
from kubnode.queue.deliveries import claim_batch
from kubnode.queue.jobs import InstanceRecord, PatientStudy, queue_radiograph
from kubnode.store.database import Store, open_store
from kubnode.store.tables import DeliveryState
from tests.support.postgres import postgres

FEW = 1000
FINISHED = {
    "instances (received_at, calling_ae, address, size_bytes, sop_class_uid, uid_digest)": (
        "n, 'PACS', '192.0.2.1', 1, '1.2', 'image ' || n"
    ),
    "jobs (state, due_at, created_at, finished_at, purged_at, cleared_at, failures, priority, routes, "
    "lineage)": "'done', n, n, n, n, n, 0, 0, '{}', 'image ' || n",
    "job_instances": "n, n",
    "deliveries (state, due_at, created_at, finished_at, failures, job_id, peer, kind, result_key, "
    "sop_instance_uid)": "'sent', n, n, n, 0, n, 'pacs', 'sc', 'result ' || n, '2.25.' || n",
    "events (at, job_id, state)": "n, n, 'done'",
}

Work = TypeVar("Work")


def fill(store: Store, count: int) -> None:
    numbers = (
        f"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    )
    with store.engine.begin() as connection:
        for table, values in FINISHED.items():
            connection.exec_driver_sql(f"INSERT INTO {table} {numbers} SELECT {values} FROM numbers")
        if connection.dialect.name == "postgresql":  # as its autovacuum would have
            connection.exec_driver_sql("ANALYZE")


def timed(claim: Callable[[], Work | None], times_ms: list[float]) -> Work:
    started = time.perf_counter()
    work = claim()
    times_ms.append(1000 * (time.perf_counter() - started))
    assert work is not None
    return work


def serve_one(store: Store, name: str, job_ms: list[float], batch_ms: list[float]) -> None:
    file = store.spool.new_image()
    file.touch()
    queue_radiograph(
        store,
        file,
        InstanceRecord("pacs", "PACS", "192.0.2.1", "1.2", name),
        PatientStudy(),
        {"pacs": ["sc"]},
    )
    commit_job(
        store,
        timed(partial(claim_job, store), job_ms),
        {"outcome": "stones", "key": name, "objects": {"sc": name}},
    )
    batch = timed(partial(claim_batch, store, "pacs"), batch_ms)
    with store.engine.begin() as connection:
        batch.lease.finish(connection, batch.deliveries[0].id, DeliveryState.SENT)


def measure(name: str, new_database: Callable[[str], str | None], many: int, claims: int) -> None:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        stores = []
        for label, count in (("few", FEW), ("many", many)):
            settings = NodeSettings(data_dir=Path(folder, label), database=new_database(label))
            stores.append(stack.enter_context(open_store(settings)))
            fill(stores[-1], count)
        job_ms: list[list[float]] = [[], []]
        batch_ms: list[list[float]] = [[], []]
        for number in range(claims):
            for store, jobs, batches in zip(stores, job_ms, batch_ms, strict=True):
                serve_one(store, f"1.2.{number}", jobs, batches)
    for what, times in (("a job", job_ms), ("a delivery", batch_ms)):
        with_few, with_many = map(statistics.median, times)
        print(f"{name + ', ' + what:<22}{with_few:10.2f}{with_many:12.2f}{with_many / with_few:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--finished", type=int, default=1_000_000)
    parser.add_argument("--claims", type=int, default=200)
    options = parser.parse_args()
    print(f"{options.claims} claims; {os.cpu_count()} cores, {platform.machine()}")
    print(f"{'median ms':<22}{FEW:10,}{options.finished:12,}{'ratio':>8}")
    measure("SQLite", lambda label: None, options.finished, options.claims)
    with postgres() as new_database:
        measure("Postgres", new_database, options.finished, options.claims)


if __name__ == "__main__":
    main()
