"""The queue, on SQLite and on Postgres."""

import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sqlalchemy import event, select

from benchmarks.claim import fill
from kubnode.admin.audit import trail as audit_trail
from kubnode.config import ConfigError, NodeSettings
from kubnode.queue.attempts import claim_job, put_job_back
from kubnode.queue.deliveries import Waiting, cancel_for_peer, claim_batch
from kubnode.queue.jobs import JobOptions
from kubnode.queue.leases import LeaseLost, expire_leases
from kubnode.store import contacts, processes
from kubnode.store.database import open_store
from kubnode.store.retention import DAY_S, make_room, purge
from kubnode.store.tables import events, rejections
from tests.support.jobs import SUBJECT, WEEK, analyse, commit, deliver, let_time_pass, list_jobs, queue, rows


def test_a_job_is_there_after_a_restart(settings):
    with open_store(settings) as store:
        queue(store)
    with open_store(settings) as store:
        assert claim_job(store).images[0].read_text() == str(SUBJECT)


def test_two_workers_never_claim_the_same_work(store):
    def at_once(claim):
        with ThreadPoolExecutor(6) as pool:
            return [work for share in pool.map(lambda _: list(iter(claim, None)), range(6)) for work in share]

    queued = [queue(store) for _ in range(30)]
    attempts = at_once(lambda: claim_job(store))
    assert sorted(attempt.job_id for attempt in attempts) == queued
    for attempt in attempts:
        commit(store, attempt, key=str(attempt.job_id))
    claimed = [each.id for batch in at_once(lambda: claim_batch(store, "pacs")) for each in batch.deliveries]
    assert len(claimed) == len(set(claimed)) == 60


def test_whoever_lost_its_lease_cannot_commit(store):
    queue(store)
    slow = claim_job(store)
    assert expire_leases(store.engine) == 0
    let_time_pass(store, 60)
    assert expire_leases(store.engine) == 1
    fresh = claim_job(store)
    assert fresh.failures == 0

    with pytest.raises(LeaseLost):
        commit(store, slow)
    assert claim_batch(store, "pacs") is None
    commit(store, fresh)
    assert {each.file.parent for each in claim_batch(store, "pacs").deliveries} == {fresh.folder}


def test_a_renewed_lease_is_kept(store):
    queue(store)
    attempt = claim_job(store)
    let_time_pass(store, 60)
    attempt.lease.renew(store.engine)
    assert expire_leases(store.engine) == 0


def test_a_job_put_back_waits_its_turn_and_only_its_own_failures_count(store):
    first, second = queue(store), queue(store)
    put_job_back(store, claim_job(store), "crashed", wait_s=600, failed=True)
    assert claim_job(store).job_id == second
    assert claim_job(store) is None
    let_time_pass(store, 601)
    put_job_back(store, claim_job(store), "stopped", wait_s=0, failed=False)
    attempt = claim_job(store)
    assert (attempt.job_id, attempt.failures) == (first, 1)


def test_every_change_leaves_an_event(store):
    analyse(store, pacs=["sc"])
    deliver(store)
    with store.engine.begin() as connection:
        states = connection.scalars(select(events.c.state).order_by(events.c.id)).all()
    assert states == ["queued", "running", "done", "pending", "sending", "sent"]


def test_a_batch_holds_one_job_for_one_peer(store):
    analyse(store, "one", pacs=["sc", "seg"], viewer=["sr"])
    analyse(store, "two")
    batch = claim_batch(store, "pacs")
    assert (batch.job_id, [each.kind for each in batch.deliveries]) == (1, ["sc", "seg"])
    assert [each.kind for each in claim_batch(store, "viewer").deliveries] == ["sr"]


def test_a_resend_makes_no_second_delivery_even_after_retention(store):
    analyse(store)
    assert analyse(store) == ("skipped", "A resend: job 1 made the same result.")
    deliver(store)
    let_time_pass(store, 8 * DAY_S)
    assert purge(store, WEEK) == 2
    assert analyse(store)[0] == "skipped"
    assert claim_batch(store, "pacs") is None


def test_a_resend_still_reaches_a_peer_that_lacks_the_result(store):
    analyse(store)
    deliver(store, "refused")
    assert analyse(store, pacs=["sc"], other=["sc"])[0] == "done"
    assert [(each.peer, each.kind) for each in list_jobs(store)[1].deliveries] == [
        ("pacs", "sc"),
        ("other", "sc"),
    ]


def test_the_spool_and_the_database_are_for_their_owner_alone(tmp_path):
    tmp_path.chmod(0o755)
    with open_store(NodeSettings(data_dir=tmp_path)):
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert {"spool", "kubnode.sqlite", "kubnode.sqlite-wal"} <= modes.keys()
    assert all(mode & 0o077 == 0 for mode in modes.values())


def test_a_store_that_cannot_be_opened_gets_one_line_and_no_password(tmp_path):
    (tmp_path / "kubnode.sqlite").write_text("This is not a database. " * 100)
    cases = [
        ({}, "node.data_dir: cannot open the database"),
        ({"data_dir": tmp_path / "kubnode.sqlite" / "data"}, "node.data_dir: cannot write to"),
        ({"database": "mysql://user:secret@127.0.0.1/db"}, "node.database: write it as"),
        ({"database": f"postgresql://user:secret@/db?host={tmp_path}"}, "node.database: "),
    ]
    for options, message in cases:
        with (
            pytest.raises(ConfigError) as error,
            open_store(NodeSettings(**{"data_dir": tmp_path} | options)),
        ):
            pass
        assert str(error.value).startswith(message)
        assert "secret" not in str(error.value) and "\n" not in str(error.value)


def test_the_lowest_priority_goes_first_and_a_skipped_prior_never_does(store):
    for terms in (JobOptions(3), JobOptions(1), JobOptions(1), JobOptions(0, skip="Old."), JobOptions(0)):
        queue(store, terms=terms)
    assert [attempt.job_id for attempt in iter(lambda: claim_job(store), None)] == [5, 2, 3, 1]
    assert (list_jobs(store)[3].state, list_jobs(store)[3].reason) == ("skipped", "Old.")


def test_a_later_peer_of_the_same_name_gets_nothing_of_a_removed_ones(store):
    analyse(store, "waiting", pacs=["sc"], other=["sc"])
    queue(store, pacs=["sc"], other=["sc"])
    queue(store)
    running = claim_job(store)
    with store.engine.begin() as connection:
        assert cancel_for_peer(connection, "pacs") == Waiting(objects=1, being_sent=0, jobs=2)
    commit(store, running, "running")
    commit(store, claim_job(store), "queued")
    assert claim_batch(store, "pacs") is None
    assert [claim_batch(store, "other").job_id for _ in range(2)] == [1, 2]


def test_the_trail_says_who_sent_an_image_even_after_retention(store):
    analyse(store, "other")
    analyse(store, uid="1.2.3")
    deliver(store), deliver(store)
    let_time_pass(store, 8 * DAY_S)
    assert purge(store, WEEK) == 2
    (entry,) = audit_trail(store, uid="1.2.3")
    assert (entry.action, entry.party, entry.peer, entry.job_id) == (
        "received",
        "PACS at 127.0.0.1",
        "pacs",
        2,
    )


def test_only_the_latest_rejected_callers_are_kept(store, monkeypatch):
    monkeypatch.setattr(contacts, "MAX_REJECTIONS", 2)
    for title in ("A", "B", "A", "C"):
        with store.engine.begin() as connection:
            connection.execute(rejections.update().values(last_at=rejections.c.last_at - 1))
            contacts.record_rejection(connection, title, "KUBNODE", "127.0.0.1", "Unknown.")
    assert {row["calling_ae"]: row["count"] for row in rows(store, rejections)} == {"A": 2, "C": 1}


def test_a_role_that_does_not_share_the_spool_is_refused(store):
    first = processes.Process(["receiver"], store.spool.mark())
    processes.report(store, first, models={}, faults=[])
    processes.register(store, replace(first, id="second", spool_mark=store.spool.mark()))
    with pytest.raises(ConfigError, match="must share one data_dir"):
        processes.register(store, replace(first, id="third", spool_mark="another folder"))


def test_claiming_and_the_idle_chores_read_no_finished_rows(tmp_path):
    def steps_with(finished):
        with open_store(NodeSettings(data_dir=tmp_path / str(finished))) as store:
            fill(store, finished)
            purge(store, WEEK)  # which rewrites the file, once
            steps = []
            event.listen(
                store.engine,
                "checkout",
                lambda raw, *_: raw.set_progress_handler(lambda: steps.append(1), 10),
            )
            for version in "abc":
                analyse(store, version, uid="1.2.3")
                deliver(store)
            expire_leases(store.engine)
            purge(store, WEEK)
            make_room(store, float("inf"))
            assert (claim_job(store), claim_batch(store, "pacs")) == (None, None)
            return len(steps)

    assert 0 < steps_with(2000) < 1.1 * steps_with(10)
