"""What is removed, when, and that none of it can be read back."""

import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from sqlalchemy import bindparam, insert, update

from kubnode.config import NodeSettings
from kubnode.queue.attempts import claim_job
from kubnode.queue.deliveries import claim_batch
from kubnode.queue.jobs import JobOptions
from kubnode.store.database import open_store
from kubnode.store.retention import DAY_S, forget, make_room, purge, sweep
from kubnode.store.spool import Spool
from kubnode.store.tables import jobs
from tests.support.jobs import STUDY_UID, WEEK, analyse, bytes_under, deliver, let_time_pass, queue, rows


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
    assert all(each.file.exists() for each in claim_batch(store, "pacs").deliveries)


def test_a_trial_keeps_its_results_longer_than_its_images(store):
    analyse(store, "sent")
    deliver(store)
    analyse(store, "trial", terms=JobOptions(silent=True))
    quarter = replace(WEEK, trial_days=90)

    let_time_pass(store, 89 * DAY_S)
    assert purge(store, quarter) == 1
    _, trial = rows(store, jobs)
    assert trial["patient_id"] and trial["summary"] and not list(store.spool.images.iterdir())
    assert [folder.name for folder in store.spool.attempts.iterdir()] == [trial["folder"]]

    let_time_pass(store, 2 * DAY_S)
    assert purge(store, quarter) == 1
    assert not rows(store, jobs)[1]["patient_id"] and not list(store.spool.attempts.iterdir())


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


def test_a_full_disk_costs_the_files_of_the_oldest_delivered_work_and_nothing_else(store, monkeypatch):
    analyse(store, "refused")
    deliver(store, "refused")
    analyse(store, "trial", terms=JobOptions(silent=True))
    for key in range(12):
        analyse(store, str(key))
        deliver(store)
    analyse(store, "undelivered")
    queue(store)
    monkeypatch.setattr(Spool, "free_mib", lambda spool: 16 - len(list(spool.images.iterdir())))

    assert make_room(store, 3) == 5
    assert [row["id"] for row in rows(store, jobs) if row["cleared_at"]] == [3, 4, 5, 6, 7]
    assert make_room(store, 100) == 7
    assert len(list(store.spool.images.iterdir())) == 4
    assert all(row["patient_id"] for row in rows(store, jobs))


def test_no_byte_of_a_patient_outlives_retention(tmp_path):
    def found():
        details = ("Quimby", "ID-73519", "ACC-88214", STUDY_UID)
        return [detail for detail in details if detail.encode() in bytes_under(tmp_path)]

    with open_store(NodeSettings(data_dir=tmp_path)) as store:
        analyse(store)
        deliver(store, reason="Quimby is not known here.")
        assert len(found()) == 4
        let_time_pass(store, 8 * DAY_S)
        purge(store, WEEK)
        assert found() == []


def test_a_long_read_such_as_a_backup_does_not_keep_retention_sitting_on_the_write_lock(tmp_path):
    with open_store(NodeSettings(data_dir=tmp_path)) as store, ThreadPoolExecutor() as pool:
        with store.reading() as backup:
            backup.execute(jobs.select()).all()
            queue(store)
            pool.submit(purge, store, WEEK).result(20)  # SQLite would wait for 30 s
        with store.reading() as connection:
            assert connection.exec_driver_sql("PRAGMA busy_timeout").scalar() == 30_000


def test_no_byte_is_left_among_the_patients_that_stay(tmp_path):
    """SQLite moves rows about as its pages fill and split, and an old copy counts too."""
    chance = random.Random(0)
    numbers = chance.sample(range(10**6, 10**7), 3000)
    with open_store(NodeSettings(data_dir=tmp_path)) as store:
        with store.engine.begin() as connection:
            done = {"state": "done", "routes": {}, "finished_at": 0}
            named = [{"patient_id": f"ID#{number}", "patient_name": f"Name#{number}"} for number in numbers]
            connection.execute(insert(jobs), [done | names for names in named])
            grown = [{"job": at + 1, "reason": "x" * chance.randrange(1500)} for at in range(len(numbers))]
            connection.execute(update(jobs).where(jobs.c.id == bindparam("job")), grown)
        forget(store, range(1, 2001))
        assert set(map(int, re.findall(rb"#(\d{7})", bytes_under(tmp_path)))) == set(numbers[2000:])
