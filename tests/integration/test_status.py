"""What the status page and the list of rejected callers say."""

import pytest
from sqlalchemy import update

from kubnode.admin import status
from kubnode.admin.callers import list_rejected
from kubnode.admin.jobs import resend, retry
from kubnode.config import Config
from kubnode.dicom.net.scp.negotiation import AssociationRequest, NotAdmitted, admit
from kubnode.queue.attempts import claim_job
from kubnode.store.contacts import record_call, record_heard, record_rejection
from kubnode.store.tables import jobs
from tests.support.jobs import analyse, commit, deliver
from tests.support.node import peer

TLS = {"certificate": "node.pem", "key": "node.key", "ca": "ca.pem"}


def site(**keys):
    return Config(tls=TLS, peers={"pacs": peer("PACS", 104) | keys})


@pytest.mark.parametrize("move", [{"port": 105}, {"host": "127.0.0.2"}, {"ae_title": "NEW"}, {"tls": True}])
def test_no_state_carries_over_to_a_new_address(store, move):
    with store.engine.begin() as connection:
        record_heard(connection, "pacs")
        record_call(connection, "pacs", site().peers["pacs"], None)
        (same,), (moved,) = (
            status.read_peers(connection, each) for each in (site(results="sc"), site(**move))
        )
        assert (same.state, moved.state) == ("answering", "not called yet")
        record_call(connection, "pacs", moved.settings, "It is down.")
        (moved,) = status.read_peers(connection, site(**move))
    assert (moved.state, moved.contact.reached_at, moved.contact.heard_at) == ("last call failed", None, None)


def test_what_a_person_retried_or_sent_again_is_not_in_the_latency(store):
    for key, outcome in (("failed", "failed"), ("resent", "stones")):
        analyse(store, key, outcome, key)
        deliver(store)
    with store.engine.begin() as connection:
        connection.execute(update(jobs).values(created_at=jobs.c.created_at - 3000))
        connection.execute(update(jobs).values(finished_at=jobs.c.finished_at - 3000))
    retry(store, site(), 1, "Ada")
    commit(store, claim_job(store), "second try", pixels="failed")
    resend(store, site(), 2, "Ada")
    analyse(store, "plain", pixels="plain")
    for _ in range(3):
        deliver(store)
    with store.reading() as connection:
        latency = status.latency(connection, 0)
    assert (latency["analysed"].count, latency["stored"].count) == (2, 1)
    assert max(each.p95_s for each in latency.values()) < 3000


def test_a_rejected_caller_is_given_every_reason_until_the_last_is_fixed(store):
    call = AssociationRequest("PACS", "WRONG", "127.0.0.2")
    with pytest.raises(NotAdmitted, match=r"allow_from.* without TLS.* AE title is KUBNODE") as rejected:
        admit(site(tls=True), call)
    with store.engine.begin() as connection:
        record_rejection(connection, "PACS", "KUBNODE", "127.0.0.2", str(rejected.value), by_settings=True)
    (caller,) = list_rejected(store, site(tls=True, host="127.0.0.2"))
    assert caller.now_admitted is None and caller.now_rejected.endswith("peers.pacs.tls is true.")
    (caller,) = list_rejected(store, site(host="127.0.0.2"))
    assert caller.now_admitted and caller.now_rejected is None


def test_a_caller_that_found_no_free_slot_is_not_said_to_be_admitted_now(store):
    with store.engine.begin() as connection:
        record_rejection(connection, "PACS", "KUBNODE", "127.0.0.1", "Too many associations.")
    assert list_rejected(store, site())[0].now_admitted is None
