"""The sentence that says where a job's result is, on SQLite and on Postgres."""

import re

import pytest

from kubnode.admin.progress import job_progress
from kubnode.admin.search import find_job
from kubnode.config import load_config
from kubnode.queue.attempts import claim_job, put_job_back
from kubnode.queue.deliveries import claim_batch
from kubnode.queue.jobs import JobOptions
from kubnode.queue.replacement import WAITING
from kubnode.store.contacts import record_call
from tests.support.jobs import analyse, commit, deliver, queue
from tests.support.node import Node, peer


@pytest.fixture
def config(tmp_path):
    peers = {"pacs": peer("PACS", 104), "vna": peer("VNA", 105, paused=True)}
    return load_config(Node(tmp_path / "node", **peers).file)


@pytest.fixture
def said(store, config):
    def said(number):
        progress = job_progress(store, config, find_job(store, number).job)
        return re.sub(r"\d\d:\d\d( on [\d-]{10})?", "TIME", progress.text), progress.tone

    return said


def test_it_follows_a_job_through_an_outage_to_the_pacs(store, config, said):
    queue(store)
    assert said(1) == ("Not analysed yet: it is waiting in the queue.", "busy")
    attempt = claim_job(store)
    assert said(1) == ("Being analysed now.", "busy")
    commit(store, attempt)
    assert said(1) == ("Analysed. Not at pacs yet: it is waiting for its turn.", "busy")
    with store.engine.begin() as connection:
        record_call(connection, "pacs", config.peers["pacs"], "No answer.", wait_s=600)
    assert said(1) == ("Analysed. Not at pacs yet: it has not answered since TIME. Next try at TIME.", "warn")
    assert job_progress(store, config, find_job(store, 1).job).waiting_peers == ("pacs",)
    deliver(store)
    assert said(1) == ("Analysed. At pacs since TIME.", "good")


def test_it_names_a_refusal_a_pause_and_a_peer_that_is_gone(store, said):
    analyse(store, pacs=["sc", "seg"], vna=["sc"], gone=["sc"])
    batch = claim_batch(store, "pacs")
    with store.engine.begin() as connection:
        batch.lease.finish(connection, batch.deliveries[0].id, "sent")
        batch.lease.finish(connection, batch.deliveries[1].id, "refused", reason="No room.")
    assert said(1) == (
        "Analysed. Only 1 of 2 objects at pacs: it refused the rest at TIME. No room. "
        "Not at vna yet: that peer is paused. Not at gone yet: the settings have no address for that peer.",
        "bad",
    )


def test_a_resend_and_a_replaced_job_lead_to_the_job_with_the_result(store, config, said):
    for key in ("first", "corrected", "corrected"):
        analyse(store, key, uid="1.2.3")
    assert said(3) == ("A resend. Job 2 has the result.", "plain")
    assert [job_progress(store, config, find_job(store, n).job).see_job for n in (1, 2, 3)] == [2, None, 2]


def test_it_says_why_there_is_nothing_to_send(store, said):
    analyse(store, "trial", terms=JobOptions(silent=True))
    analyse(store, "backfill", terms=JobOptions(silent=True, backfill_id=1))
    analyse(store, terms=JobOptions(skip="A prior."))
    queue(store)
    put_job_back(store, claim_job(store), WAITING, wait_s=600, failed=False)
    assert "a silent trial sends none" in said(1)[0] and "a silent backfill sends none" in said(2)[0]
    assert said(3) == ("Not analysed. A prior.", "plain")
    assert said(4)[0].endswith("It waits for more slices until TIME.")
