"""Long jobs that nobody waits for run in a second inference process."""

import multiprocessing
import os
import threading

import pytest
from structlog.testing import capture_logs

from kubnode.pipeline.models import Models
from kubnode.service import node as serving
from kubnode.service import workers
from kubnode.service.inference_process import NoModel
from kubnode.store.tables import jobs
from tests.integration.test_backfill import old_ct, site_with
from tests.support import node as nodes
from tests.support.jobs import rows
from tests.support.priors import LocatingModel, film_of
from tests.support.programs import wait_until
from tests.support.query_archive import old_study

TESTS_NICENESS = "NICENESS_OF_THE_TESTS"


class EndlessCtModel(LocatingModel):
    def analyze(self, image):
        threading.Event().wait()


def models_with_an_endless_ct():
    return Models(LocatingModel, EndlessCtModel)


def models_that_fit_once():
    if os.nice(0) > int(os.environ[TESTS_NICENESS]):
        raise NoModel("too little memory")
    return Models(nodes.ScriptedModel, nodes.ScriptedCtModel)


def states(site):
    return [row.state for row in rows(site.node.store, jobs)]


@pytest.mark.parametrize("long_job", ["backfill", "comparison"])
def test_a_live_film_does_not_wait_for_a_long_job(tmp_path, monkeypatch, long_job):
    monkeypatch.setattr(nodes, "scripted_models", models_with_an_endless_ct)
    monkeypatch.setattr(serving, "GRACE_S", 0.5)
    held, peer = old_ct(PatientName="Test^Film"), {"priors": long_job == "comparison"}
    with site_with(tmp_path, held, peer=peer, node={"max_study_age_days": 1e5}) as site:
        site.start() if long_job == "backfill" else site.node.send(film_of(2021))
        wait_until(
            lambda: any(row.state == "running" and row.priority > 3 for row in rows(site.node.store, jobs)),
            "the long job",
        )
        site.node.send(film_of(2022, PatientID="ANOTHER"))
        wait_until(lambda: states(site)[-2:] == ["running", "done"], "the live film", 30)


def test_the_second_process_ends_once_a_backfill_has(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "KEEP_S", 0)
    others = set(multiprocessing.active_children())
    with site_with(tmp_path, old_ct()) as site:
        for name, send in (("silent", False), ("sending", True)):
            assert [row["state"] for row in site.run(name, send=send)] == ["done"]
            wait_until(lambda: len(set(multiprocessing.active_children()) - others) == 1, "it to end")


def test_the_first_process_does_it_all_where_a_second_cannot_load_and_that_is_tried_once(
    tmp_path, monkeypatch
):
    monkeypatch.setenv(TESTS_NICENESS, str(os.nice(0)))
    monkeypatch.setattr(nodes, "scripted_models", models_that_fit_once)
    with capture_logs() as logs, site_with(tmp_path, old_ct(), peer={"priors": True}) as site:
        for name, send in (("silent", False), ("sending", True)):
            assert [row["state"] for row in site.run(name, send=send)] == ["done"]
    assert [line["log_level"] for line in logs if line.get("reason") == "too little memory"] == ["warning"]


def test_a_silent_backfill_writes_only_the_capture(tmp_path):
    with site_with(tmp_path, [old_study(1)]) as site:
        site.run()
        assert [list(row.objects) for row in rows(site.node.store, jobs)] == [["sc"]]
