"""Backfills through the whole node, from an archive that misbehaves."""

import csv
import io
import threading
from contextlib import contextmanager
from copy import deepcopy
from datetime import datetime
from types import SimpleNamespace

import pytest
from pydicom import uid
from sqlalchemy import update

from kubnode.admin import backfill_results, backfills
from kubnode.admin.jobs import ActionError, delete
from kubnode.config import load_config
from kubnode.queue.leases import Backoff
from kubnode.service import backfill as fetching
from kubnode.service.roles import Role
from kubnode.store.retention import Retention, purge, remove_fetched_images
from kubnode.store.tables import backfill_studies, deliveries, jobs
from tests.support.films import changed
from tests.support.jobs import rows
from tests.support.node import LONG_BODY_HU, Node
from tests.support.programs import wait_until
from tests.support.query_archive import QueryArchive, old_study
from tests.support.series import ct_series


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(fetching, "RETRY", Backoff(0.01))
    monkeypatch.setattr(fetching, "IDLE_S", 0.05)


class Site(SimpleNamespace):
    def start(self, name="old", **options):
        days = {} if "accession_numbers" in options else {"first_day": "2020-01-01", "last_day": "2020-12-31"}
        plan = backfills.Plan(name, "pacs", **days | options)
        counted = backfills.count(self.node.store, load_config(self.node.file), plan)
        backfills.start(self.node.store, name, "a test")
        return counted

    def backfill(self, name="old"):
        return backfill_results.find_backfill(self.node.store, name)

    def ended(self, name="old"):
        wait_until(lambda: self.backfill(name).state != "running", "the backfill to end", 120)
        return self.sheet(name)

    def run(self, name="old", **options):
        self.start(name, **options)
        return self.ended(name)

    def sheet(self, name="old", sheet="results"):
        content = b"".join(backfill_results.export(self.node.store, self.backfill(name), sheet, "a test"))
        return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))

    def held_for(self, words):
        wait_until(lambda: words in (self.backfill().reason or ""), words)


@contextmanager
def site_with(folder, datasets, *roles, database=None, peer=None, node=None, limits=None, **archive):
    node = {"max_study_age_days": 30} | (node or {}) | ({"database": database} if database else {})
    with (
        QueryArchive(datasets, **archive) as pacs,
        Node(folder, node=node, limits=limits, pacs=pacs.peer | (peer or {})).scripted(*roles) as running,
    ):
        pacs.node_port = running.port
        yield Site(node=running, pacs=pacs)


def old_ct(heights=range(30, -60, -3), **attributes):
    own = {"StudyInstanceUID": "1.2.3", "StudyDate": "20200601", "AccessionNumber": "CT1"}
    return ct_series(heights, **own | attributes)


def states(sheet):
    return {row["accession_number"]: row["state"] for row in sheet}


def fail_once_at(dataset, status=0xA702):
    failures = [status]
    return lambda each: each is dataset and failures and failures.pop()


@pytest.mark.parametrize("retrieve", ["move", "get"])
def test_every_study_ends_with_a_reason_and_nothing_is_sent(settings, tmp_path, retrieve):
    ct, broken = old_ct(), old_study(5)
    unwanted = [
        old_study(3, StudyDescription="Left hip"),
        old_study(4, BodyPartExamined="CHEST"),
        old_study(400),
        *old_ct([0], SeriesDescription="Topogram 0.6"),
        *old_ct(SeriesDescription="Abdomen cor 3.0"),
    ]
    wanted = [old_study(1), old_study(2, "negative"), *ct]
    peer = {"retrieve": retrieve, "skip": {"description": ["*hip*"]}}
    with site_with(tmp_path, [*wanted, *unwanted, broken], database=settings.database, peer=peer) as site:
        site.pacs.before_each = lambda dataset: dataset is broken and 0xA702
        assert site.start().left == 6
        sheet = {row["accession_number"]: row for row in site.ended()}
        assert site.backfill().counts == {"analysed": 3, "skipped": 2, "failed": 1}
        assert {row["accession_number"] for row in site.sheet(sheet="stones")} == {"ACC1", "CT1"}
        assert not rows(site.node.store, deliveries)
    assert (sheet["ACC1"]["outcome"], sheet["ACC1"]["study_date"]) == ("stones", "2020-01-01")
    assert sheet["ACC2"]["outcome"] == "no_stone_detected"
    assert "peers.pacs.skip.description" in sheet["ACC3"]["reason"]
    assert "another part of the body" in sheet["ACC4"]["reason"]
    assert "could not be fetched in 4 attempts" in sheet["ACC5"]["reason"]
    assert sorted(site.pacs.sent) == sorted(each.SOPInstanceUID for each in wanted)
    assert not site.pacs.stored


def test_a_move_that_fails_halfway_is_retried_and_gives_one_result(tmp_path):
    first, second = old_ct(), old_ct(range(-200, -290, -3))
    with site_with(tmp_path, [*first, *second]) as site:
        site.pacs.before_each = fail_once_at(second[12])
        site.run()
        assert [row.slices for row in rows(site.node.store, jobs)] == [30, 30]
    assert site.pacs.sent.count(first[0].SOPInstanceUID) == 1


def test_a_ct_that_is_never_fetched_whole_is_not_analysed(tmp_path):
    ct = old_ct()
    with site_with(tmp_path, ct) as site:
        site.pacs.before_each = lambda dataset: dataset is ct[20] and 0xA702
        assert site.run()[-1]["state"] == "failed"
        assert [job.state for job in site.node.settled(1)] == ["skipped"]


def test_a_partial_ct_does_not_wait_for_more_slices(tmp_path):
    with site_with(
        tmp_path, old_ct(range(0, -60, -3), tissue_hu=LONG_BODY_HU), node={"quiet_s": 1000}
    ) as site:
        (row,) = site.run()
    assert (row["state"], row["not_assessed"]) == ("done", "lower ureters, bladder")


@pytest.mark.parametrize("originator", ["KUBNODE", "PACS", None])
def test_a_live_copy_during_the_move_gets_results_and_the_fetched_one_none(tmp_path, originator):
    image = old_study(1, StudyDate=f"{datetime.now():%Y%m%d}")
    new_view = changed(
        deepcopy(image), SOPInstanceUID=uid.generate_uid(), SeriesInstanceUID=uid.generate_uid()
    )
    with site_with(tmp_path, [image], originator=originator) as site:
        site.pacs.before_each = lambda _: [site.node.send(each) for each in (image, new_view)] and None
        assert states(site.run(accession_numbers=["ACC1"])) == {"ACC1": "done"}
        found = site.node.settled(3)
    assert sorted((bool(job.backfill_id), len(job.deliveries)) for job in found) == [
        (False, 3),
        (False, 3),
        (True, 0),
    ]


@pytest.mark.parametrize("originator", ["KUBNODE", None])
def test_a_new_live_image_of_the_series_being_moved_gets_results(settings, tmp_path, originator):
    image = old_study(1, StudyDate=f"{datetime.now():%Y%m%d}")
    new = changed(deepcopy(image), SOPInstanceUID=uid.generate_uid())
    with site_with(tmp_path, [image], database=settings.database, originator=originator) as site:
        site.pacs.before_each = lambda _: site.node.send(new)
        assert states(site.run(accession_numbers=["ACC1"])) == {"ACC1": "done"}
        live, fetched = site.node.settled(2)
    assert (live.backfill_id, len(live.deliveries)) == (None, 3)
    assert fetched.backfill_id and not fetched.deliveries


def test_images_past_a_silent_cap_on_the_list_of_instances_are_not_taken_for_live(tmp_path):
    with site_with(tmp_path, old_ct(), cap=5, originator=None, node={"max_study_age_days": 1e5}) as site:
        site.run(accession_numbers=["CT1"])
        assert [row.slices for row in rows(site.node.store, jobs)] == [30]
    assert not site.pacs.stored


def test_images_that_a_backfill_analysed_get_their_results_when_they_come_live(settings, tmp_path):
    image, ct = old_study(1), old_ct()
    node = {"max_study_age_days": 1e5, "quiet_s": 0.1}
    with site_with(tmp_path, [image, *ct], database=settings.database, node=node) as site:
        site.run()
        site.node.send(image)
        with site.node.association(uid.CTImageStorage) as store:
            assert store(*ct) == {0}
        found = site.node.settled(4)
    assert [(job.state, job.replaced_by, len(job.deliveries)) for job in found[2:]] == [
        ("done", None, 3),
        ("done", None, 5),
    ]
    assert [job.replaced_by for job in found[:2]] == [None, None]


def test_a_backfill_never_replaces_a_live_result(tmp_path):
    live = old_study(1)
    with site_with(
        tmp_path, [changed(deepcopy(live), PatientID="OTHER")], node={"max_study_age_days": 1e5}
    ) as site:
        site.node.send(live)
        site.node.settled(1)
        assert states(site.run()) == {"ACC1": "done"}
        assert {(row.replaced_by, row.refiled_by) for row in rows(site.node.store, deliveries)} == {
            (None, None)
        }


def test_a_second_backfill_shares_results_and_only_send_sends(tmp_path):
    with site_with(tmp_path, [old_study(1), old_study(40)]) as site:
        site.run("january", last_day="2020-01-31")
        assert states(site.run("year")) == {"ACC1": "done", "ACC40": "done"}
        assert (len(site.pacs.sent), site.pacs.stored) == (2, [])
        listed = site.run("sending", accession_numbers=["ACC40", "123"], send=True)
        assert states(listed) == {"ACC40": "done", "123": "failed"}
        assert "leading zeros" in listed[1]["reason"]
        assert [each.AccessionNumber for each in site.pacs.stored] == ["ACC40"] * 3
        with pytest.raises(ActionError, match="already a backfill called year"):
            site.start("year")


def test_a_backfill_under_another_model_gives_that_models_results(tmp_path):
    def as_if_made_by(job_id, **model):
        summary = rows(site.node.store, jobs, jobs.c.id == job_id)[0]["summary"]
        earlier = (
            update(jobs).filter_by(id=job_id).values(summary=summary | {"model": summary["model"] | model})
        )
        with site.node.store.engine.begin() as connection:
            connection.execute(earlier)

    with site_with(tmp_path, [old_study(1)]) as site:
        site.run("first")
        as_if_made_by(1, digest="other weights")
        assert [row["job"] for row in site.run("second")] == ["2"]
        as_if_made_by(2, threshold=0.9)
        assert [row["job"] for row in site.run("third") + site.run("fourth")] == ["3", "3"]


def test_it_pauses_when_the_archive_forgets_our_ae_title(tmp_path):
    studies = [old_study(1), old_study(2)]
    with site_with(tmp_path, studies) as site:
        site.pacs.before_each = lambda _: setattr(site.pacs, "node_port", None)
        site.run()
        assert (site.backfill().state, site.backfill().counts["failed"]) == ("paused", 0)
        assert 'does not know the AE title "KUBNODE"' in site.backfill().reason
        site.pacs.node_port = site.node.port
        backfills.start(site.node.store, "old", "a test")
        assert states(site.ended()) == {"ACC1": "done", "ACC2": "done"}


def test_an_image_whose_move_was_refused_gets_results_when_it_is_sent_by_hand(tmp_path):
    studies, node = [old_study(1), old_study(2)], {"max_study_age_days": 1e5}
    with site_with(tmp_path, studies, node=node, originator=None) as site:
        site.pacs.before_each = lambda _: setattr(site.pacs, "node_port", None)
        site.run()
        site.node.send(studies[1])
        _, by_hand = site.node.settled(2)
    assert (by_hand.backfill_id, len(by_hand.deliveries)) == (None, 3)


def test_it_fetches_nothing_outside_its_hours_or_on_a_low_disk(tmp_path):
    hour = datetime.now().hour
    with site_with(tmp_path, [old_study(1)], limits={"free_disk_mib": 2**40}) as site:
        site.start(hours=f"{(hour + 2) % 24}-{(hour + 4) % 24}")
        site.held_for("outside its hours")
        backfills.cancel(site.node.store, "old", "a test")
        assert [(row["state"], row["reason"]) for row in site.sheet()] == [("skipped", backfills.CANCELLED)]
        site.start("new")
        wait_until(lambda: "MiB of disk" in (site.backfill("new").reason or ""), "the disk to be the reason")
    assert not site.pacs.sent


def test_live_jobs_go_before_any_fetch(tmp_path):
    with site_with(tmp_path, [old_study(1)], Role.RECEIVER, node={"max_study_age_days": 1e5}) as site:
        site.node.send(old_study(2))
        site.start()
        fetcher = fetching.BackfillFetcher(site.node.running.config, site.node.store, None)
        assert fetcher.step() == fetching.BUSY_S
        assert not site.pacs.sent
        delete(site.node.store, [1], "a test")
        wait_until(lambda: site.pacs.sent, "the fetch")


def test_what_arrives_after_a_cancel_is_not_taken_for_live(settings, tmp_path):
    ct, cancelled = old_ct(), threading.Event()
    with site_with(tmp_path, ct, database=settings.database) as site:

        def cancel(dataset):
            if dataset is ct[20]:
                backfills.cancel(site.node.store, "old", "a test")
            if dataset is ct[-1]:
                cancelled.set()

        site.pacs.before_each = cancel
        site.start(send=True)
        assert cancelled.wait(60)
        assert [(job.state, job.reason) for job in site.node.settled(1)] == [("skipped", backfills.CANCELLED)]
    assert not site.pacs.stored


def test_retention_keeps_results_as_a_trials_and_then_blanks_the_list(settings, tmp_path):
    studies = [old_study(1), old_study(2, BodyPartExamined="HAND")]
    with site_with(tmp_path, studies, database=settings.database) as site:
        store = site.node.store
        site.run()
        remove_fetched_images(store, float("inf"))
        assert not list(store.spool.images.iterdir())
        purge(store, Retention(days=0, failed_days=0, trial_days=1))
        assert [row["outcome"] for row in site.sheet()] == ["stones", ""]
        purge(store, Retention(days=0, failed_days=0))
        left = str([rows(store, table) for table in (backfill_studies, jobs)])
        assert site.backfill().counts == {"analysed": 1, "skipped": 1}
    for detail in ("ACC", "PID", "2020-01", "XRAY", *(each.StudyInstanceUID for each in studies)):
        assert detail not in left
