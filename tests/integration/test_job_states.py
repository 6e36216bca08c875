"""Any order of arrivals, claims, faults, corrections, retention and admins' actions keeps the promises."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from kubnode.admin.jobs import ActionError, resend, retry
from kubnode.config import Config
from kubnode.queue.attempts import claim_job, put_job_back
from kubnode.queue.deliveries import claim_batch
from kubnode.queue.jobs import JobOptions
from kubnode.queue.leases import LeaseLost, cancel_replaced, expire_leases
from kubnode.store.retention import DAY_S, make_room, purge
from kubnode.store.spool import result_file
from kubnode.store.tables import UNFINISHED, UNSENT, deliveries, events, jobs, metadata, spools
from tests.support.jobs import SUBJECT, WEEK, commit, let_time_pass, queue, rows
from tests.support.node import peer

CONFIG = Config(peers={"pacs": peer("PACS", 104), "vna": peer("VNA", 104)})
PEERS = st.sampled_from(list(CONFIG.peers))
NEXT = {
    "queued": {"running"},
    "running": {"queued", "done", "skipped", "failed"},
    "done": set(),
    "skipped": {"queued"},  # by a retry
    "failed": {"queued"},
    "pending": {"sending", "cancelled"},
    "sending": {"pending", "sent", "refused"},
    "sent": {"pending"},  # by a resend
    "refused": {"pending"},
    "cancelled": {"pending"},
}


class Node(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store = store
        with store.engine.begin() as connection:
            for table in reversed(metadata.sorted_tables):
                if table is not spools:
                    connection.execute(table.delete())
        self.received = {}  # by job: the image, whose it was said to be, and who sent it
        self.attempts, self.batches, self.expired = [], [], set()

    @rule(image=st.sampled_from("ab"), patient=st.sampled_from("xy"), sender=PEERS, then=st.integers(0, 3))
    def arrive(self, image, patient, sender, then):
        """Most images get some way at once, or few runs would reach the later states."""
        subject = replace(SUBJECT, filing=patient)
        job_id = queue(self.store, uid=image, sender=sender, subject=subject, **{sender: ["sc"]})
        self.received[job_id] = (image, patient, sender)
        if then > 0 and self.claim() and then > 1:
            self.finish(-1, "stones")
            if then > 2:
                self.pick_up(sender)

    @rule()
    def arrive_in_a_trial(self):
        self.received[queue(self.store, uid="a", terms=JobOptions(silent=True))] = ("a", "trial", None)

    @rule()
    def another_worker_claims(self):
        self.claim()

    def claim(self):
        if attempt := claim_job(self.store):
            self.attempts.append(attempt)
        return attempt

    @precondition(lambda self: self.attempts)
    @rule(which=st.sampled_from([0, -1]), outcome=st.sampled_from(["stones", "failed", "crash"]))
    def finish(self, which, outcome):
        attempt = self.attempts.pop(which)
        image, patient, _ = self.received[attempt.job_id]
        with self.holding(attempt.lease):
            if outcome == "crash":
                put_job_back(self.store, attempt, "Crashed.", wait_s=30, failed=True)
            else:
                commit(self.store, attempt, f"{image}-{patient}-{outcome}", outcome, pixels=image)

    @rule(peer=PEERS)
    def pick_up(self, peer):
        if batch := claim_batch(self.store, peer):
            self.batches.append(batch)

    @precondition(lambda self: self.batches)
    @rule(state=st.sampled_from(["sent", "refused", "later"]))
    def answer(self, state):
        batch = self.batches.pop(0)
        with self.holding(batch.lease), self.store.engine.begin() as connection:
            for delivery in batch.deliveries:
                if state == "later":
                    batch.lease.put_back(connection, delivery.id, "Busy.", 30, True)
                else:
                    batch.lease.finish(connection, delivery.id, state)
            cancel_replaced(connection)

    @rule(seconds=st.sampled_from([60, 8 * DAY_S, 31 * DAY_S]))
    def wait(self, seconds):
        let_time_pass(self.store, seconds)
        expire_leases(self.store.engine)
        self.expired |= {work.lease.token for work in self.attempts + self.batches}
        purge(self.store, WEEK)

    @rule()
    def fill_the_disk(self):
        make_room(self.store, float("inf"))

    @precondition(lambda self: self.received)
    @rule(data=st.data())
    def retry_and_resend(self, data):
        job_id = list(self.received)[data.draw(st.integers(0, len(self.received) - 1))]
        for action in (resend, retry):
            with suppress(ActionError):
                action(self.store, CONFIG, job_id, "admin")

    def holding(self, lease):
        return pytest.raises(LeaseLost) if lease.token in self.expired else nullcontext()

    @invariant()
    def promises_hold(self):
        found = {row["id"]: row for row in rows(self.store, jobs)}
        assert found.keys() == self.received.keys()
        for job in found.values():
            assert job["state"] not in UNFINISHED or not job["cleared_at"]
        for attempt in self.attempts:
            assert attempt.lease.token in self.expired or attempt.images[0].exists()
        standing = []
        for row in rows(self.store, deliveries):
            image, patient, sender = self.received[row["job_id"]]
            assert row["peer"] == sender and row["result_key"].startswith(f"{image}-{patient}")
            assert not (row["state"] == "pending" and row["replaced_by"])
            if row["state"] in UNSENT and not row["replaced_by"]:
                file = result_file(self.store.spool.attempts / found[row["job_id"]]["folder"], row["kind"])
                assert file.read_text().split()[0] == row["result_key"]
            if row["state"] in (*UNSENT, "sent") and not row["replaced_by"] and "stones" in row["result_key"]:
                standing.append((image, sender))
        assert len(standing) == len(set(standing))

    def teardown(self):
        """Once the faults end, every job finishes, and each peer has the result of the latest version."""
        self.wait(60)
        while self.claim():
            self.finish(-1, "stones")
        self.batches.clear()
        for name in CONFIG.peers:
            while self.pick_up(name) or self.batches:
                self.answer("sent")
        self.promises_hold()
        finished, sent = rows(self.store, jobs), rows(self.store, deliveries)
        assert not any(row["state"] in UNFINISHED + UNSENT for row in [*finished, *sent])
        latest = {}
        for job in finished:
            image, patient, sender = self.received[job["id"]]
            if sender and job["outcome"] == "stones":
                latest[image, sender] = f"{image}-{patient}-stones"
            elif job["outcome"] == "stones":  # the trial's image is the PACS's, under another patient
                latest.pop((image, "pacs"), None)
        offered = {(row["result_key"], row["peer"]) for row in sent if not row["replaced_by"]}
        assert {(key, sender) for (_, sender), key in latest.items()} <= offered
        self.check_the_events(finished, sent)

    def check_the_events(self, finished, sent):
        paths = {}
        for event in rows(self.store, events):
            paths.setdefault((event["job_id"], event["delivery_id"]), []).append(event["state"])
        states = {(job["id"], None): job["state"] for job in finished}
        states |= {(row["job_id"], row["id"]): row["state"] for row in sent}
        assert {work: path[-1] for work, path in paths.items()} == states
        for path in paths.values():
            assert path[0] in ("queued", "pending")
            assert all(after in NEXT[before] for before, after in pairwise(path)), path


def test_jobs_and_deliveries_keep_their_promises_in_any_order(store):
    quick = hypothesis_settings(
        max_examples=15, stateful_step_count=30, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(lambda: Node(store), settings=quick)
