"""How fast each page of the console, and `kubnode jobs list`, answers with a long history.

    python -m benchmarks.console [--jobs 100000] [--database URL]

`benchmarks.history` describes the jobs. Pages are fetched over HTTP from `kubnode serve --role console`;
commands are timed from the start of their process. Each export is fetched once, the smallest first, and the
console's peak memory is read after it. `kubnode labels export` writes phantoms of 1060 x 870 pixels.
A database that is given must be empty.
"""

import argparse
import csv
import io
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from sqlalchemy import update

from benchmarks.command import run_kubnode
from benchmarks.environment import forget_site_settings
from benchmarks.history import BACKFILLS, fill, uid
from benchmarks.memory import peak_mb
from kubnode.admin.users import restore_admin
from kubnode.cli import app
from kubnode.config import load_config
from kubnode.store.database import Store, open_store
from kubnode.store.tables import cases

TARGET_S = 0.3
EXPORTS = ("/backfills/small", "/backfills/large", "/trial")
TOKEN = "the-benchmark's-own-token"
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
    others += [
        "/users",
        "/backfills",
        "/replaced?marked=true",
        "/reviews",
        "/reviews/disagreements",
        "/figures",
    ]
    others += [f"/backfills/{name}" for name in BACKFILLS.values()]
    others += [f"/backfills/large?{query}" for query in ("state=failed", "state=waiting", f"after={old}")]
    queries = f"accession_number=A{old}", f"patient_id=P{old // 2}", "q=muller996", "description=chest"
    others += [f"/api/v1/studies?{query}" for query in (*queries, "study_to=2020-01-01")]
    others += ["/api/v1/results", f"/api/v1/results?cursor={count // 4}&limit=500", f"/api/v1/jobs/{old}"]
    job = [f"/jobs/{old}{page}" for page in ("", "/sc.png", "/patient", "/review")]
    job += ["/jobs/7/patient", "/jobs/9/review/case"]  # the test patient, and a film with a CT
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

            def fetch(path: str, form: bytes | None = None) -> bytes:
                with browser.open(said["url"] + path, form) as answer:
                    if "/login" in answer.url:
                        raise SystemExit("The console did not take its password")
                    return bytes(answer.read())

            fetch("/login", urlencode({"password": password, "then": "/healthz"}).encode())
            calls = {path: partial(fetch, path) for path in pages(count)}
            (token,) = set(re.findall(r'name="csrf" value="(.+?)"', fetch("/users").decode()))
            form = urlencode({"csrf": token, "exclude": "[]"}).encode()
            for queue in ("sample", "instructive", "sample?double=true", "instructive?modality=CT"):
                calls[f"POST /reviews/queues/{queue}"] = partial(fetch, f"/reviews/queues/{queue}", form)
            slowest = max((measure(name, call, repeats), name) for name, call in calls.items())
            print("slowest page: {1}, {0:.3f} s".format(*slowest))
            time_exports(fetch, node.pid)
        finally:
            node.terminate()


def time_exports(fetch: Callable[[str], bytes], pid: int) -> None:
    print(f"{'export':<52}{'rows':>8}{'s':>8}{'rows/s':>8}{'peak MB':>8}")
    for path in (f"{page}/{sheet}.csv" for page in EXPORTS for sheet in ("results", "stones")):
        started = time.perf_counter()
        content = fetch(path)
        seconds = time.perf_counter() - started
        rows = sum(1 for _ in csv.reader(io.StringIO(content.decode()))) - 1
        print_export(path, rows, seconds, peak_mb(pid))


def time_label_exports(store: Store, folder: Path, count: int) -> None:
    """Of a quarter of the reviews, and then of a tenth of those. It removes the others from the database."""
    for last in (count // 4, count // 40):
        with store.engine.begin() as connection:
            connection.execute(update(cases).where(cases.c.job_id > last).values(readings=0))
        seconds, memory_mb = run_kubnode(["labels", "export", "--out", f"labels{last}"], folder)
        print_export(
            "kubnode labels export", len(list(folder.glob(f"labels{last}/kub/images/*"))), seconds, memory_mb
        )


def print_export(name: str, rows: int, seconds: float, memory_mb: float) -> None:
    print(f"{name:<52}{rows:8}{seconds:8.2f}{rows / seconds:8.0f}{memory_mb:8.0f}")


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
        with open_store(load_config(file).node) as store:
            time_label_exports(store, Path(folder), asked.jobs)
        for words in ("jobs list", f"jobs list A{asked.jobs // 2}", "jobs list --state failed --json"):
            command = [*kubnode, *words.split(), *config]
            run = partial(subprocess.run, command, check=True, capture_output=True)
            measure(f"kubnode {words}", run, asked.repeats)
            measure("  in a running process", partial(run_here, [*words.split(), *config]), asked.repeats)


if __name__ == "__main__":
    main()
