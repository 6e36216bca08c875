import json
import time
from dataclasses import replace
from datetime import date, datetime

import pytest
from sqlalchemy import update

from kubnode.cli.jobs.selection import read_time
from kubnode.config import load_config
from kubnode.store.database import open_store
from kubnode.store.tables import jobs
from tests.support.jobs import SUBJECT, analyse, deliver, queue
from tests.support.node import Node, peer


@pytest.fixture
def store(tmp_path):
    """Job 1 was sent, job 2 was refused, and job 3 failed. Job 3's patient has the ID "1"."""
    with open_store(load_config(Node(tmp_path, pacs=peer("PACS", 104)).file).node) as store:
        analyse(store, "one", "no_stone_detected")
        deliver(store)
        analyse(store, "two", subject=replace(SUBJECT, accession_number="ACC-2"))
        deliver(store, "refused", reason="No room.")
        analyse(store, "three", "failed", subject=replace(SUBJECT, patient_id="1", accession_number="ACC-3"))
        deliver(store)
        yield store


@pytest.fixture
def listed(kubnode):
    return lambda options: [job["id"] for job in json.loads(kubnode(f"jobs list --json {options}"))]


def test_jobs_are_listed_by_any_name_and_in_bulk(kubnode, store, listed):
    assert (
        listed("") == listed(f"--peer pacs --since 1h --until {date.fromtimestamp(time.time())}") == [3, 2, 1]
    )
    assert listed("ACC-2") == listed("--state refused") == listed("--uid two.sc") == [2]
    assert listed(f"--patient-id {SUBJECT.patient_id}") == [2, 1]
    assert listed("--state failed") == listed("--limit 1") == [3]
    assert listed("--until 2001-01-01") == []
    row = kubnode(f"jobs list --accession {SUBJECT.accession_number}").splitlines()[1]
    assert " ".join(row.split()[3:]) == "pacs CR ACC-88214 ID-73519 done 2 sent - - No stone detected."


def test_show_prints_the_patient_deliveries_and_timeline(kubnode, store):
    printed = kubnode("jobs show ACC-2")
    for fact in (
        SUBJECT.patient_name,
        "1 image from PACS at 127.0.0.1",
        "two.seg",
        "2 objects for pacs",
        "No room.",
    ):
        assert fact in printed
    [history] = json.loads(kubnode("jobs show 2 --json"))
    assert history["events"][-1]["state"] == "refused" and history["images"][0]["calling_ae"] == "PACS"
    assert datetime.fromisoformat(history["created_at"]).tzinfo is not None


def test_show_gives_each_stone_with_what_is_known_of_its_size(kubnode, store):
    stone = {"number": 1, "side": "left", "site": "ureter", "level": "upper", "score": 0.9}
    stones = [
        stone | {"long_axis_mm": 7.5, "cut_by_edge": True, "volume_mm3": 99.2, "mean_hu": 640, "max_hu": 812},
        stone | {"number": 2, "side": None, "long_axis_mm": None},
    ]
    with store.engine.begin() as connection:
        connection.execute(update(jobs).where(jobs.c.id == 2).values(summary={"stones": stones}))
    lines = [" ".join(line.split()) for line in kubnode("jobs show 2").splitlines()]
    assert "Result: 2 stones." in lines
    assert "1 left upper ureter at least 7.5 mm 0.9 - at least 99 mm3, mean 640 HU, up to 812 HU" in lines
    assert "2 - upper ureter - 0.9 -" in lines


def test_a_senders_text_cannot_break_a_line_or_command_the_terminal(kubnode, store):
    queue(store, subject=replace(SUBJECT, patient_id="A\nB\x1b]0;x\x07", patient_name="Müller\u202e[red]"))
    assert r"A\nB\x1b]0;x\x07" in kubnode("jobs list")
    assert r"Müller\u202e[red]" in kubnode("jobs show 4")


def test_retry_and_resend_act_in_bulk_and_say_what_they_left(kubnode, store, listed):
    done = json.loads(kubnode("jobs retry --peer pacs --json"))
    assert (done["retried"], [job["id"] for job in done["left"]]) == ([3], [1, 2])
    assert "Job 2 was not retried. It is done" in kubnode("jobs retry 2", 1)
    assert kubnode("jobs resend --state refused") == "Resent 1 job.\n"
    assert (listed("--state queued"), listed("--state pending")) == ([3], [2])
    trail = json.loads(kubnode("jobs audit --job 2 --json"))
    assert (trail[-1]["action"], trail[-1]["job_id"]) == ("resent", 2)
    assert "retried" in kubnode("jobs audit --since 1d")


def test_delete_asks_first_and_takes_only_what_was_meant(kubnode, store, listed):
    for vague in ("", "''", "--peer '' --state done"):
        assert "say which jobs" in kubnode(f"jobs delete --yes {vague}", 1)
    assert "means more than one thing" in kubnode("jobs delete --yes 1", 1)
    assert "no job matches" in kubnode("jobs delete --yes ACC", 1)
    assert "Delete 2 jobs?" in kubnode(f"jobs delete {SUBJECT.patient_id}", 1, input="n\n")
    assert listed(SUBJECT.patient_id) == [2, 1]
    kubnode("jobs delete --job 1", input="y\n")
    assert (listed(SUBJECT.patient_id), listed("--patient-id 1")) == ([2], [3])


def test_times_are_read_one_way_or_refused(kubnode):
    day = datetime(2027, 1, 31).timestamp()
    assert read_time("--since", "2027-01-31") == read_time("--since", "20270131") == day
    assert read_time("--until", "2027-01-30", end_of_day=True) == day
    assert read_time("--until", "2027-01-31 00:00", end_of_day=True) == day
    assert read_time("--since", "1970-01-01T02:00+01:00") == 3600
    assert "--since: '01/02/2027' is not a time" in kubnode("jobs list --since 01/02/2027", 1)


def test_replaced_lists_what_to_remove_apart_from_what_to_check(kubnode, store):
    assert (kubnode("jobs replaced"), kubnode("jobs replaced --json")) == (
        "There is nothing to remove.\n",
        "[]\n",
    )
    for key, uid in (("wrong", "1.2.3"), ("right", "1.2.3"), ("copy", "1.2.4")):
        subject = replace(SUBJECT, patient_id=key.upper(), filing=key)
        analyse(store, key, pixels="moved", uid=uid, subject=subject, pacs=["sc"])
        deliver(store)
    to_check, to_remove = json.loads(kubnode("jobs replaced --json"))
    facts = ("job_id", "status", "later_job_id", "peer", "patient_id")
    assert [to_remove[key] for key in facts] == [4, "replaced", 5, "pacs", "WRONG"]
    assert [to_check[key] for key in facts] == [5, "possibly_misfiled", 6, "pacs", "RIGHT"]
    assert to_check["objects"] == [
        {"kind": "sc", "state": "sent", "sop_instance_uid": "right.sc", "series_uid": None}
    ]
    above, below = kubnode("jobs replaced").split("Possibly misfiled")
    objects = [[word for word in part.split() if word.endswith(".sc")] for part in (above, below)]
    assert objects == [["wrong.sc"], ["right.sc"]]
