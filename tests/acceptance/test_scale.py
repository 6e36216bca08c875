"""Two receivers, three workers and two senders: real processes on Postgres and one spool."""

import os
import random
import re
import signal
import threading
import urllib.request
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from benchmarks.faults.processes import Serve
from kubnode.config import load_config
from kubnode.dicom.net.scu import StorageScu, StoreOutcome
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import make_phantom
from kubnode.store.database import open_store
from kubnode.store.tables import events
from tests.support.films import save
from tests.support.jobs import list_jobs
from tests.support.node import Archive, Node
from tests.support.postgres import postgres
from tests.support.programs import free_port, wait_until

FILMS = 8


class TwoCallers:
    """Holds the first association until a second one comes, which only the other sender can open."""

    def __init__(self):
        self.seen, self.met = set(), threading.Event()

    def __call__(self, event):
        self.seen.add(event.assoc)
        if len(self.seen) > 1:
            self.met.set()
        self.met.wait(100)
        return 0


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One story for all the tests, so that the CT is analysed while a dead worker's lease runs out."""
    folder = tmp_path_factory.mktemp("scale")
    with ExitStack() as stack:
        database = stack.enter_context(postgres())("scale")
        archive = stack.enter_context(Archive(answer=TwoCallers()))
        config = Node(folder, node={"database": database, "quiet_s": 3}, pacs=archive.peer).file
        roles = {}
        for role, count in {"receiver": 2, "worker": 3, "sender": 2}.items():
            roles[role] = []
            for number in range(count):
                roles[role].append(Serve(config, folder / f"{role}-{number}.log", role, free_port()))
                stack.callback(roles[role][-1].close)
        everyone = [process for processes in roles.values() for process in processes]
        wait_until(lambda: all("url=" in process.log() for process in everyone), "the start", 240)
        store = stack.enter_context(open_store(load_config(config).node))
        site = SimpleNamespace(folder=folder, store=store, archive=archive, **roles)

        send_films_and_kill_a_busy_worker(site)
        send_a_ct_to_both_receivers(site)

        def settled():
            jobs = list_jobs(store)
            return len(jobs) > FILMS and all(job.settled for job in jobs) and jobs

        site.jobs = wait_until(settled, "every job", 240)
        with store.reading() as connection:
            site.events = connection.execute(select(events).order_by(events.c.id)).all()
        yield site


def send(site, receiver, datasets):
    files = [save(dataset, site.folder / dataset.SOPInstanceUID) for dataset in datasets]
    sender = StorageScu(calling_ae="PACS", called_ae="KUBNODE", host="127.0.0.1", port=receiver.port)
    assert {answer.outcome for answer in sender.store(files)} == {StoreOutcome.STORED}


def send_films_and_kill_a_busy_worker(site):
    """With its child stopped, each worker takes one job and holds it."""
    children = [worker.child() for worker in site.worker]
    for child in children:
        os.kill(child, signal.SIGSTOP)
    phantom = make_phantom(spacing_mm=0.8)
    for receiver in site.receiver:
        send(site, receiver, [phantom.dataset() for _ in range(FILMS // 2)])
    wait_until(lambda: sum(job.state == "running" for job in list_jobs(site.store)) == 3, "three claims")
    site.worker[0].kill_with_children()
    for child in children[1:]:
        os.kill(child, signal.SIGCONT)


def send_a_ct_to_both_receivers(site):
    site.slices = make_ct_phantom(slice_mm=5, pixel_mm=1.6).datasets()
    shuffled = random.Random(0).sample(site.slices, len(site.slices))
    for start, receiver in enumerate(site.receiver):
        send(site, receiver, shuffled[start::2])


def test_two_receivers_assemble_one_ct_series(site):
    (job,) = site.jobs[FILMS:]
    assert job.state == "done", job.reason
    assert sorted(job.summary["source_uids"]) == sorted(each.SOPInstanceUID for each in site.slices)
    assert all("CT arriving" in receiver.log() for receiver in site.receiver)
    assert "SR" in site.archive.modalities(site.slices[0])


def test_each_job_is_finished_once_and_each_result_is_stored_once(site):
    done = [re.findall(r"job done +job=(\d+)", worker.log()) for worker in site.worker]
    assert sorted(int(number) for numbers in done for number in numbers) == [job.id for job in site.jobs]
    assert all(done[1:]) and all("results sent" in sender.log() for sender in site.sender)
    stores = Counter(each.SOPInstanceUID for each in site.archive.stored)
    assert set(stores.values()) == {1}
    assert len(stores) == sum(len(job.deliveries) for job in site.jobs) >= 2 * len(site.jobs)


def test_a_killed_workers_job_is_taken_over_within_a_minute(site):
    own = [event for event in site.events if event.delivery_id is None]
    claims = Counter(event.job_id for event in own if event.state == "running")
    (taken_over,) = [job_id for job_id, count in claims.items() if count > 1]
    story = [event for event in own if event.job_id == taken_over]
    assert [event.state for event in story] == ["queued", "running", "queued", "running", "done"]
    assert story[3].at - story[1].at < 60


def test_each_process_serves_its_own_health_and_metrics(site):
    http = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    alive = [*site.receiver, *site.worker[1:], *site.sender]
    urls = {re.search(r"url='?(http://127\.0\.0\.1:\d+)", process.log())[1] for process in alive}
    assert len(urls) == len(alive)
    for url in urls:
        assert [http.open(f"{url}/{path}").status for path in ("healthz", "readyz")] == [200, 200]
        assert b"kubnode_jobs" in http.open(f"{url}/metrics").read()
