"""How fast each page of the console, and `kubnode jobs list`, answers with a long history.

    python -m benchmarks.console [--jobs 100000] [--database URL]

The jobs span 30 days and none is purged. The older third are a silent trial; of the rest, 1% each have
failed, been replaced or been refused, and the newest 1% wait for a peer that is down. Every job carries the
findings of a real analysis. Pages are fetched over HTTP from `kubnode serve --role console`; commands are
timed from the start of their process. A database that is given must be empty.
"""

import argparse
import io
import json
import os
import platform
import statistics
import subprocess
import sys
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlencode

from sqlalchemy import Table, insert, text

from benchmarks.environment import forget_site_settings
from kubnode.admin.users import restore_admin
from kubnode.cli import app
from kubnode.config import load_config
from kubnode.phantom.kub import make_phantom
from kubnode.pipeline import process_dataset
from kubnode.pipeline.models import load_models
from kubnode.store import audit, tables
from kubnode.store.database import Store, open_store
from kubnode.store.search_text import search_text
from kubnode.store.spool import make_private_folder, result_file

TARGET_S = 0.3
TOKEN = "the-benchmark's-own-token"
KINDS = ("sc", "seg", "sr")
NAMES = ("Smith", "Müller", "O'Brien", "Nguyen", "García")
DESCRIPTIONS = ("XR Abdomen KUB", "XR Abdomen supine", "CT Renal stone protocol")
CONFIG = f"""
[console]
port = 0
api_token = "{TOKEN}"
[peers]
pacs = {{ ae_title = "PACS", host = "127.0.0.1", port = 4242 }}
vna = {{ ae_title = "VNA", host = "127.0.0.1", port = 4243 }}
[node]
log_format = "json"
"""


def uid(number: int, part: int) -> str:
    return f"2.25.{int(audit.digest(str(number), str(part)), 16)}"


def rows_of(number: int, count: int, summary: dict[str, Any]) -> Iterator[tuple[Table, dict[str, Any]]]:
    at = time.time() - 30 * 86_400 * (1 - number / count) - 5
    silent, kind = number <= count // 3, number % 100
    peer = "vna" if number % 10 == 0 else "pacs"
    state = "failed" if kind == 1 else "skipped" if kind % 10 == 5 else "done"
    replaced_by = number + 1 if kind == 2 else None
    image = {"calling_ae": peer.upper(), "address": "127.0.0.1", "size_bytes": 30_000_000, "received_at": at}
    image |= {"sop_class_uid": "1.2.840.10008.5.1.4.1.1.1", "sop_instance_uid": uid(number, 2)}
    image |= {"series_uid": uid(number, 1), "uid_digest": audit.digest(uid(number, 2))}
    both = {"id": number, "peer": peer, "study_uid": uid(number, 0)}
    yield tables.instances, both | image
    job: dict[str, Any] = {"state": state, "created_at": at, "finished_at": at + 1, "modality": "CR"}
    name, description = f"{NAMES[number % 5]}{number % 997}^Film", DESCRIPTIONS[number % 3]
    names = {"patient_name": name, "patient_id": f"P{number // 2}", "accession_number": f"A{number}"}
    job |= names | {"search_text": search_text(*names.values())}
    job |= {"study_description": description, "description_text": search_text(description)}
    job |= {"study_date": time.strftime("%Y-%m-%d", time.localtime(at - number % 7 * 86_400))}
    job |= {"outcome": "stones" if state == "done" else state, "summary": summary, "folder": "shared"}
    job |= {"silent": silent, "review": "agree" if number <= count // 4 and state == "done" else None}
    yield tables.jobs, both | job | {"routes": {peer: KINDS}, "replaced_by": replaced_by}
    yield tables.job_instances, {"job_id": number, "instance_id": number}
    for step in ("queued", "running", state):
        yield tables.events, {"at": at, "job_id": number, "delivery_id": None, "state": step}
    fate = "pending" if number > count * 0.99 else "refused" if kind == 3 else "sent"
    for index, name in enumerate(() if silent else KINDS):
        delivery: dict[str, Any] = {"id": 3 * number + index, "job_id": number, "peer": peer, "kind": name}
        delivery |= {
            "state": fate,
            "created_at": at + 1,
            "finished_at": None if fate == "pending" else at + 2,
        }
        delivery |= {"result_key": uid(number, 3), "sop_instance_uid": uid(number, 4 + index)}
        yield tables.deliveries, delivery | {"replaced_by": replaced_by}
        for step in ("pending", "sending", fate):
            yield tables.events, {"at": at, "job_id": number, "delivery_id": delivery["id"], "state": step}


def fill(store: Store, count: int) -> None:
    result = process_dataset(make_phantom().dataset(), load_models(), ["sc"])
    make_private_folder(folder := store.spool.attempts / "shared")
    result.objects["sc"].save_as(result_file(folder, "sc"), enforce_file_format=True)
    with store.engine.begin() as connection:
        for start in range(1, count + 1, 5000):
            batch = defaultdict(list)
            for number in range(start, min(start + 5000, count + 1)):
                for table, row in rows_of(number, count, result.summary()):
                    batch[table].append(row)
            for table in filter(batch.get, tables.metadata.sorted_tables):
                connection.execute(insert(table), batch[table])
        callers = [{"calling_ae": f"CR{number}", "called_ae": "KUBNODE"} for number in range(200)]
        rejected = insert(tables.rejections).values(address="192.0.2.1", reason="No such peer.", count=1)
        connection.execute(rejected, callers)
        if connection.dialect.name == "postgresql":
            connection.execute(text("ANALYZE"))  # as autovacuum would have, over those 30 days


def pages(count: int) -> list[str]:
    old = count // 2
    searches = [
        f"q=A{old}",
        f"q=P{old // 2}",
        f"q={uid(old, 2)}",
        "q=nobody",
        f"before={old}",
        "state=failed",
    ]
    searches += ["outcome=no_stone_detected", "peer=vna", "peer=gone", "delivery=sent", "delivery=pending"]
    searches += ["delivery=refused&peer=pacs", "state=done&delivery=cancelled", "until=2020-01-01"]
    searches += [f"since={time.strftime('%Y-%m-%d')}"]
    searches += ["q=smith", "q=muller996+film", f"q={old}", "description=renal", "description=chest"]
    searches += ["sort=-study_date", f"sort=description&before={old}", "q=nobody&sort=study_date"]
    searches += ["study_from=2020-01-01", "study_to=2020-01-01", "backfill=1"]
    others = ["/peers", "/peers/new", "/peers/pacs/edit", "/peers/pacs/remove", "/callers", "/replaced"]
    others += ["/trial", "/trial/start", "/metrics", "/readyz", f"/api/v1/studies/{uid(old, 0)}"]
    job = [f"/jobs/{old}", f"/jobs/{old}/sc.png"]
    return ["/", "/jobs", *(f"/jobs?{search}" for search in searches), *job, *others]


def measure(name: str, action: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - started)
    median = statistics.median(seconds)
    print(f"{name[:50]:<52}{median:8.3f}{seconds[0]:8.3f}{max(seconds):8.3f}", "MISSED" * (median > TARGET_S))
    return median


def time_pages(command: list[str], password: str, count: int, repeats: int) -> None:
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
        try:
            said: dict[str, str] = {}
            for line in node.stderr or ():
                said |= json.loads(line)
                if "url" in said:
                    break
            browser = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
            )
            browser.addheaders = [("Authorization", f"Bearer {TOKEN}")]

            def fetch(path: str, form: bytes | None = None) -> None:
                with browser.open(said["url"] + path, form) as answer:
                    answer.read()
                    if "/login" in answer.url:
                        raise SystemExit("The console did not take its password")

            fetch("/login", urlencode({"password": password, "then": "/healthz"}).encode())
            slowest = max((measure(path, partial(fetch, path), repeats), path) for path in pages(count))
            print("slowest page: {1}, {0:.3f} s".format(*slowest))
        finally:
            node.terminate()


def run_here(words: list[str]) -> None:
    """The command's own work, without Python's start and the imports."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        app(words, standalone_mode=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--database", metavar="URL", help="default: SQLite")
    asked = parser.parse_args()
    forget_site_settings()
    with TemporaryDirectory() as folder:
        file = Path(folder) / "kubnode.toml"
        file.write_text(CONFIG + (f"database = {json.dumps(asked.database)}" if asked.database else ""))
        with open_store(load_config(file).node) as store:
            fill(store, asked.jobs)
            password = restore_admin(store, "the benchmark")
        print(f"{asked.jobs:,} jobs, {store.engine.name}; {os.cpu_count()} cores, {platform.machine()}")
        print(f"{'seconds':<52}{'median':>8}{'first':>8}{'worst':>8}")
        kubnode, config = [sys.executable, "-m", "kubnode"], ["--config", str(file)]
        time_pages([*kubnode, "serve", "--role", "console", *config], password, asked.jobs, asked.repeats)
        for words in ("jobs list", f"jobs list A{asked.jobs // 2}", "jobs list --state failed --json"):
            command = [*kubnode, *words.split(), *config]
            run = partial(subprocess.run, command, check=True, capture_output=True)
            measure(f"kubnode {words}", run, asked.repeats)
            measure("  in a running process", partial(run_here, [*words.split(), *config]), asked.repeats)


if __name__ == "__main__":
    main()
