"""A database of an earlier release opens whole, and one of a later release is left alone."""

import json
import sqlite3
from contextlib import contextmanager
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from pydicom.uid import JPEGLSLossless
from sqlalchemy import text

from kubnode.admin.audit import trail as audit_trail
from kubnode.admin.replaced import list_replaced
from kubnode.admin.reviews.cases import find_case
from kubnode.admin.reviews.queues import next_cases
from kubnode.admin.search import Filters, search
from kubnode.config import Config, ConfigError, NodeSettings, load_config
from kubnode.queue.attempts import claim_job
from kubnode.queue.deliveries import claim_batch
from kubnode.queue.leases import expire_leases
from kubnode.store import database as stores
from kubnode.store import migrations
from kubnode.store.database import open_store
from kubnode.store.retention import purge
from kubnode.store.tables import ReviewQueue, deliveries, jobs, metadata
from tests.support.cases import review, square
from tests.support.jobs import STUDY_UID, SUBJECT, WEEK, analyse, commit, list_jobs, queue, rows
from tests.support.node import Archive, Node, film
from tests.support.programs import wait_until

# As the first release left them: a job that is delivered in part, one that is purged, and one cut short.
FIRST_RELEASE = """
INSERT INTO instances (received_at, peer, calling_ae, address, file, size_bytes, sop_class_uid,
                       sop_instance_uid)
VALUES (10, 'pacs', 'PACS', '192.0.2.1', 'a.dcm', 5, '1.2', '1.2.1'),
       (20, 'pacs', 'PACS', '192.0.2.1', NULL, 5, '1.2', NULL),
       (30, 'pacs', 'PACS', '192.0.2.1', 'c.dcm', 5, '1.2', '1.2.3');
INSERT INTO jobs (state, due_at, created_at, failures, priority, routes, patient_id, folder, finished_at,
                  purged_at, lease_token, lease_until)
VALUES ('done', 10, 10, 0, 0, '{"pacs": ["sc", "seg"]}', 'ID-1', 'a', 11, NULL, NULL, NULL),
       ('done', 20, 20, 0, 0, '{"pacs": ["sc"]}', NULL, NULL, 21, 99, NULL, NULL),
       ('running', 30, 30, 0, 0, '{"pacs": ["sc"]}', 'ID-3', NULL, NULL, NULL, 'token', 50);
INSERT INTO job_instances VALUES (1, 1), (2, 2), (3, 3);
INSERT INTO deliveries (state, due_at, created_at, failures, finished_at, job_id, peer, kind, result_key,
                        sop_instance_uid)
VALUES ('sent', 11, 11, 0, 12, 1, 'pacs', 'sc', 'one', '2.25.1'),
       ('pending', 11, 11, 4, NULL, 1, 'pacs', 'seg', 'one', '2.25.2'),
       ('sent', 21, 21, 0, 22, 2, 'pacs', 'sc', 'two', '2.25.3')
"""


@contextmanager
def released(settings, monkeypatch, revision, statements):
    with monkeypatch.context() as release:
        release.setattr(stores, "REVISION", revision)
        with open_store(settings) as store, store.engine.begin() as connection:
            for statement in statements.split(";"):
                connection.exec_driver_sql(statement)
            connection.exec_driver_sql(f"UPDATE jobs SET study_uid = '{STUDY_UID}' WHERE id = 1")
            yield store


def test_the_migrations_make_the_tables_that_the_code_declares(store):
    with store.engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    assert ScriptDirectory(migrations.__path__[0]).get_current_head() == stores.REVISION


def test_a_database_made_at_the_first_migration_goes_on_where_it_stopped(settings, monkeypatch):
    with released(settings, monkeypatch, "1", FIRST_RELEASE) as store:
        store.spool.incoming.rmdir()
        (store.spool.images / "c.dcm").write_text("waiting")

    with open_store(settings) as store:
        assert purge(store, WEEK) == 0
        first, purged, _ = rows(store, jobs)
        assert (first["patient_id"], first["objects"]) == ("ID-1", {"sc": "2.25.1", "seg": "2.25.2"})
        assert [job.id for job in search(store, Filters("id1", partial=True)).jobs] == [1]
        assert (first["cleared_at"], purged["cleared_at"]) == (None, 99)
        (waiting,) = claim_batch(store, "pacs").deliveries
        assert waiting.file == store.spool.attempts / "a" / "seg.dcm"
        assert [(entry.action, entry.party) for entry in audit_trail(store, job_id=1)] == [
            ("received", "PACS at 192.0.2.1"),
            ("sent", "pacs"),
        ]
        assert [entry.job_id for entry in audit_trail(store, uid="1.2.3")] == [3]

        assert expire_leases(store.engine) == 1
        attempt = claim_job(store)
        assert attempt.images[0].read_text() == "waiting"
        assert commit(store, attempt, "three") == ("done", None)
        assert analyse(store, "two", pacs=["sc"]) == ("skipped", "A resend: job 2 made the same result.")

        for patient_id, replaced_by in (("ANOTHER", None), ("ID-1", 6)):
            subject = replace(SUBJECT, patient_id=patient_id, patient_name=None, filing=patient_id)
            queue(store, uid="1.2.1", subject=subject)
            while attempt := claim_job(store):
                commit(store, attempt, patient_id, pixels="old" if attempt.reads_for else patient_id)
            assert rows(store, jobs)[0]["replaced_by"] == replaced_by


def test_a_result_that_waited_under_the_first_release_is_cancelled_by_a_correction(settings, monkeypatch):
    with released(settings, monkeypatch, "1", FIRST_RELEASE):
        pass
    with open_store(settings) as store:
        queue(store, uid="1.2.1")
        reading = claim_job(store)
        assert reading.images == (store.spool.images / "a.dcm",)
        assert commit(store, reading)[0] == "queued"
        assert commit(store, claim_job(store), "corrected") == ("done", None)
        old = rows(store, deliveries, deliveries.c.job_id == 1)
        assert [(row["state"], row["replaced_by"]) for row in old] == [("sent", 4), ("cancelled", 4)]


def test_a_node_knows_the_first_releases_image_again_by_its_pixels_even_transcoded(tmp_path, monkeypatch):
    image = film(SOPInstanceUID="1.2.1", PatientID="ID-1")
    node = Node(tmp_path, pacs=Archive().peer | {"paused": True})
    with released(load_config(node.file).node, monkeypatch, "1", FIRST_RELEASE) as store:
        image.save_as(store.spool.images / "a.dcm", enforce_file_format=True)
    image.PatientID = "RIGHT"
    image.compress(JPEGLSLossless, generate_instance_uid=False)
    with node.scripted():
        node.send(image)
        wait_until(lambda: node.jobs()[-1].state == "done", "the correction's result")
        assert [each.state for each in node.jobs()[0].deliveries] == ["sent", "cancelled"]


def test_a_verdict_from_the_second_release_stays_and_its_result_can_be_reviewed_by_mark(
    settings, monkeypatch
):
    stone = {"number": 1, "side": "left", "site": "kidney", "score": 0.8, "row": 5, "column": 6}
    model = {"name": "kub", "version": "2", "digest": "d", "threshold": 0.5}
    summary = json.dumps({"outcome": "stones", "model": model, "stones": [stone]})
    second_release = f"""
    INSERT INTO jobs (state, due_at, created_at, failures, priority, routes, outcome, silent, review,
                      review_note, patient_id, summary, purged_at)
    VALUES ('done', 1, 1e9, 0, 0, '{{}}', 'stones', true, 'false_mark', 'a rib', 'ID-1', '{summary}', NULL),
           ('done', 1, 1e9, 0, 0, '{{}}', 'stones', true, 'agree', NULL, NULL, NULL, 99)
    """
    with released(settings, monkeypatch, "2", second_release):
        pass
    with open_store(settings) as store:
        (case,) = (case for each in ReviewQueue for case in next_cases(store, Config(), "ann", each))
        review(store, case, "ann", missed=[square(99)], note="a stone after all")
        kept = [(job.review, job.review_note) for job in list_jobs(store)]
        assert find_case(store, 1).review.accepted == {1}
    assert kept == [("false_mark", "a rib"), ("agree", None)]
    assert (case.month, case.marks[0].row, case.marks[0].slice, case.marks[0].outline) == (
        "2001-09",
        5,
        0,
        {},
    )


def test_a_copy_that_came_under_the_second_release_lists_the_result_before_it(settings, monkeypatch):
    second_release = """
    INSERT INTO jobs (state, due_at, created_at, failures, priority, routes, filing, pixels_digest)
    VALUES ('done', 1, 1, 0, 0, '{}', 'wrong', 'same'), ('done', 1, 1, 0, 0, '{}', 'right', 'same');
    INSERT INTO deliveries (state, due_at, created_at, failures, job_id, peer, kind, result_key,
                            sop_instance_uid)
    VALUES ('pending', 1, 1, 0, 1, 'pacs', 'sc', 'one', '2.25.1'),
           ('pending', 1, 1, 0, 2, 'pacs', 'sc', 'two', '2.25.2')
    """
    with released(settings, monkeypatch, "2", second_release):
        pass
    with open_store(settings) as store, store.reading() as connection:
        (result,) = list_replaced(connection)
    assert (result.job["id"], result.possibly_misfiled, result.later_job) == (1, True, 2)


def test_a_sqlite_that_is_too_old_is_refused_at_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    refusal = pytest.raises(ConfigError, match=r"SQLite 3\.34\.1, and kubnode needs 3\.35 or later\. Install")
    with refusal, open_store(NodeSettings(data_dir=tmp_path)):
        pass


def test_a_database_of_a_newer_release_is_left_alone(store, settings):
    with store.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(ConfigError, match="upgrade kubnode"), open_store(settings):
        pass
