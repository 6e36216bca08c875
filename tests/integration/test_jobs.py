"""The queue, on SQLite and on Postgres."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text, update

from kubnode.config import ConfigError, NodeSettings
from kubnode.jobs.arrivals import Instance, Subject, queue_radiograph
from kubnode.jobs.attempts import claim_job, commit_job, put_job_back
from kubnode.jobs.history import list_jobs
from kubnode.jobs.leases import LeaseLost, expire_leases
from kubnode.jobs.parcels import claim_parcel
from kubnode.jobs.report import Report
from kubnode.jobs.retention import DAY_S, Retention, purge
from kubnode.jobs.spool import result_file
from kubnode.jobs.store import open_store
from kubnode.jobs.sweep import sweep
from kubnode.jobs.tables import deliveries, events, jobs, metadata
from tests.support.postgres import postgres

SUBJECT = Subject("CR", "ID-73519", "Quimby^Ramona", "ACC-88214")
STUDY_UID = "1.2.826.0.1.99887766"
WEEK = Retention(days=7, failed_days=30)


@pytest.fixture(scope="module")
def new_postgres_database():
    with postgres() as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", "postgres"])
def settings(request, tmp_path):
    url = (
        request.getfixturevalue("new_postgres_database")(uuid4().hex) if request.param == "postgres" else None
    )
    return NodeSettings(data_dir=tmp_path / "data", database=url)


@pytest.fixture
def store(settings):
    with open_store(settings) as store:
        yield store


def queue(store, **routes):
    file = store.spool.new_image()
    file.write_text(str(SUBJECT))
    instance = Instance("pacs", "PACS", "127.0.0.1", "1.2.840.10008.5.1.4.1.1.1", study_uid=STUDY_UID)
    return queue_radiograph(store, file, instance, SUBJECT, routes or {"pacs": ["sc", "seg"]})


def commit(store, attempt, key="key", outcome="stones"):
    attempt.folder.mkdir()
    for kind in attempt.kinds:
        result_file(attempt.folder, kind).write_text(str(SUBJECT))
    objects = {kind: f"2.25.{len(kind)}" for kind in sorted(attempt.kinds)}
    return commit_job(store, attempt, Report(outcome, None, key, objects, {"study": STUDY_UID}))


def analyse(store, key="key", outcome="stones", **routes):
    queue(store, **routes)
    return commit(store, claim_job(store), key, outcome)


def deliver(store, state="sent"):
    parcel = claim_parcel(store, "pacs")
    with store.engine.begin() as connection:
        for delivery in parcel.deliveries:
            parcel.lease.finish(connection, delivery.id, state)


def let_time_pass(store, seconds):
    with store.engine.begin() as connection:
        for table in (jobs, deliveries):
            times = {name: table.c[name] - seconds for name in ("due_at", "lease_until", "finished_at")}
            connection.execute(update(table).values(times))


def test_the_migrations_make_the_tables_that_the_code_declares(store):
    with store.engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_job_is_there_after_a_restart(settings):
    with open_store(settings) as store:
        queue(store)
    with open_store(settings) as store:
        assert claim_job(store).images[0].read_text() == str(SUBJECT)


def test_a_database_of_a_newer_release_is_left_alone(store, settings):
    with store.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(ConfigError, match="upgrade kubnode"), open_store(settings):
        pass


def test_rivals_never_claim_the_same_work(store):
    def at_once(claim):
        with ThreadPoolExecutor(6) as pool:
            return [work for share in pool.map(lambda _: list(iter(claim, None)), range(6)) for work in share]

    queued = [queue(store) for _ in range(30)]
    attempts = at_once(lambda: claim_job(store))
    assert sorted(attempt.job_id for attempt in attempts) == queued
    for attempt in attempts:
        commit(store, attempt, key=str(attempt.job_id))
    claimed = [
        each.id for parcel in at_once(lambda: claim_parcel(store, "pacs")) for each in parcel.deliveries
    ]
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
    assert claim_parcel(store, "pacs") is None
    commit(store, fresh)
    assert {each.file.parent for each in claim_parcel(store, "pacs").deliveries} == {fresh.folder}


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


def test_a_parcel_holds_one_job_for_one_peer(store):
    analyse(store, "one", pacs=["sc", "seg"], viewer=["sr"])
    analyse(store, "two")
    parcel = claim_parcel(store, "pacs")
    assert (parcel.job_id, [each.kind for each in parcel.deliveries]) == (1, ["sc", "seg"])
    assert [each.kind for each in claim_parcel(store, "viewer").deliveries] == ["sr"]


def test_a_resend_makes_no_second_delivery_even_after_retention(store):
    analyse(store)
    assert analyse(store) == ("skipped", "A resend: job 1 made the same result.")
    deliver(store)
    let_time_pass(store, 8 * DAY_S)
    assert purge(store, WEEK) == 2
    assert analyse(store)[0] == "skipped"
    assert claim_parcel(store, "pacs") is None


def test_a_resend_still_reaches_a_peer_that_lacks_the_result(store):
    analyse(store)
    deliver(store, "refused")
    assert analyse(store, pacs=["sc"], other=["sc"])[0] == "done"
    assert [(each.peer, each.kind) for each in list_jobs(store)[1].deliveries] == [
        ("pacs", "sc"),
        ("other", "sc"),
    ]


def test_retention_keeps_trouble_longer_and_waiting_work_for_ever(store):
    for key, outcome, answer in [
        ("a", "stones", "sent"),
        ("b", "failed", "sent"),
        ("c", "stones", "refused"),
    ]:
        analyse(store, key, outcome)
        deliver(store, answer)
    analyse(store, "undelivered")
    queue(store)

    counts = []
    for days in (6, 2, 23, 1000):
        let_time_pass(store, days * DAY_S)
        counts.append(purge(store, WEEK))
    assert counts == [0, 1, 2, 0]
    assert len(list(store.spool.images.iterdir())) == 2
    assert claim_job(store).images[0].exists()
    assert all(each.file.exists() for each in claim_parcel(store, "pacs").deliveries)


def test_the_sweep_takes_only_old_files_that_no_row_names(store):
    analyse(store)
    orphans = [store.spool.new_image(), store.spool.images / "killed.dcm", store.spool.attempts / "killed"]
    orphans[0].touch()
    orphans[1].touch()
    orphans[2].mkdir()
    for path in store.spool.root.glob("*/*"):
        os.utime(path, (0, 0))
    store.spool.new_image().touch()  # still arriving
    before = set(store.spool.root.glob("*/*"))
    assert sweep(store) == 3
    assert before - set(store.spool.root.glob("*/*")) == set(orphans)


def test_another_database_never_sweeps_this_ones_images(tmp_path):
    with open_store(NodeSettings(data_dir=tmp_path)) as store:
        queue(store)
        (image,) = store.spool.images.iterdir()
    os.utime(image, (0, 0))
    (tmp_path / "kubnode.sqlite").rename(tmp_path / "set-aside.sqlite")
    with open_store(NodeSettings(data_dir=tmp_path)) as store:
        sweep(store)
    assert image.exists()


def test_no_byte_of_a_patient_outlives_retention(tmp_path):
    def found():
        content = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        return [
            detail for detail in ("Quimby", "ID-73519", "ACC-88214", STUDY_UID) if detail.encode() in content
        ]

    with open_store(NodeSettings(data_dir=tmp_path)) as store:
        analyse(store)
        deliver(store)
        assert len(found()) == 4
        let_time_pass(store, 8 * DAY_S)
        purge(store, WEEK)
        assert found() == []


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
