"""`kubnode jobs` finds jobs loosely, and acts only on what is named whole."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.queue.jobs import JobOptions
from tests.support.jobs import SUBJECT, analyse, deliver, list_jobs
from tests.support.node import Node, peer


@pytest.fixture
def run(store, settings, tmp_path):
    node = {"data_dir": str(settings.data_dir)} | (
        {"database": settings.database} if settings.database else {}
    )
    file = Node(tmp_path / "node", node=node, pacs=peer("PACS", 104)).file
    for number, (day, description) in enumerate([("2027-01-02", "XR KUB"), ("2026-05-06", "CT Abdomen")], 1):
        subject = replace(
            SUBJECT, study_date=day, study_description=description, accession_number=f"A-{number}00"
        )
        analyse(store, str(number), "failed", str(number), subject=subject)
        deliver(store)
    return lambda *words: CliRunner().invoke(app, ["jobs", *words, "--config", str(file)])


def test_list_and_show_take_names_parts_and_study_details(run):
    def listed(*words):
        return [job["id"] for job in json.loads(run("list", *words, "--json").stdout)]

    assert listed("quimby, ramona") == [2, 1] and listed("a100") == listed("#1") == listed("1") == [1]
    assert listed("--sort", "-study_date") == [1, 2]
    assert listed("--description", "abdomen") == listed("--study-to", "2026-12-31") == [2]
    assert "2027-01-02  XR KUB" in run("list").stdout
    assert "Not analysed. At pacs since" in run("show", "a-100").stdout
    assert "is not a date" in run("list", "--study-from", "20277-01-01").stderr


@pytest.mark.parametrize("command", [["retry"], ["resend"], ["delete", "--yes"]])
def test_a_command_that_acts_takes_no_name_and_no_part(run, store, command):
    before = list_jobs(store)
    for text in ("quimby", "a-100", "73519", "A-"):
        assert "takes only a whole number, ID or UID" in run(*command, text).stderr
    assert list_jobs(store) == before
    assert run(*command, "#1").exit_code == 0
    assert [old == new for old, new in zip(before, list_jobs(store), strict=True)] == [False, True]


def test_retry_of_a_prior_says_what_will_happen(run, store):
    analyse(store, terms=JobOptions(skip="A prior: the study is older."))
    assert "written into an old study" in run("retry", "3").stderr
