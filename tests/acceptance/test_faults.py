"""The fault run, in short form."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.faults.pacs import Stored
from benchmarks.faults.plan import LONG_OUTAGE_S, TARGETS, PacsFault, make_plan
from benchmarks.faults.processes import Usage
from benchmarks.faults.tally import KINDS, Tally
from kubnode.dicom.net.scu import RESULT_CLASSES


def test_every_film_and_ct_is_done_once_on_each_database(tmp_path):
    pytest.importorskip("psycopg")
    command = [sys.executable, "-m", "benchmarks.faults", "--films=16", "--kills=4"]
    # Side by side, since each spends much of its time waiting for a lease to run out.
    runs = [
        subprocess.Popen(
            [*command, f"--database={database}", f"--out={tmp_path / database}"],
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for database in ("sqlite", "postgres")
    ]
    reports = [run.communicate()[0] for run in runs]
    for run, report in zip(runs, reports, strict=True):
        assert run.returncode == 0, report
        assert "kills: 4 " in report and "films: 16; CTs: 2" in report and "old studies: 4" in report


def test_the_full_plan_has_every_fault_and_follows_its_seed():
    plan = make_plan(1, 1000, 60)
    assert plan == make_plan(1, 1000, 60) != make_plan(2, 1000, 60)
    assert [film for step in plan for film in step.films] == list(range(1000))
    assert Counter(step.target for step in plan) == dict.fromkeys(TARGETS, 15)
    assert {step.pacs for step in plan} == set(PacsFault)
    assert max(step.database_outage_s for step in plan) == LONG_OUTAGE_S


def test_the_tally_tells_a_repeated_store_from_a_second_or_a_missing_result():
    def breaches(stores, done=("study",), usage=(), web=None, old=1):
        web = stores if web is None else web
        tally = Tally(
            {"study": "P"}, set(done), {}, stores, Counter(), 0, 0, 0, {"node": usage}, web, {"old": old}
        )
        return [what for what, count in tally.breaches().items() if count]

    whole = [Stored("study", "P", RESULT_CLASSES[kind], kind, "bytes") for kind in KINDS]
    assert breaches(whole * 2, usage=[Usage(100, 20)] * 40) == []
    assert breaches(whole, web=whole[1:]) == ["results missing"]
    assert breaches(whole, old=0) == breaches(whole, old=2) == ["old studies not analysed once"]
    assert "results sent into old studies" in breaches([*whole, whole[0]._replace(study_uid="old")])
    assert breaches(whole[1:], done=()) == ["studies not done", "results missing"]
    assert breaches([*whole, whole[0]._replace(sop_instance_uid="another")]) == ["second results"]
    assert breaches([*whole, whole[0]._replace(digest="other bytes")]) == ["second results"]
    assert breaches([*whole, whole[0]._replace(patient_id="Q")]) == ["results under another patient"]
    assert breaches(whole, usage=[Usage(100 + step, 20) for step in range(40)]) == ["processes that grew"]
    assert breaches(whole, usage=[Usage(100, 20 + step) for step in range(40)]) == ["processes that grew"]


def test_the_tally_wants_each_ct_analysed_once_with_all_its_slices():
    def breaches(stores, *counts):
        analysed = [("ct", count) for count in counts]
        tally = Tally(
            {"ct": "P"}, {"ct"}, {}, stores, Counter(), 0, 0, 0, {}, stores, {}, {"ct": 9}, analysed
        )
        return [what for what, count in tally.breaches().items() if count]

    capture, segmentation, report = (Stored("ct", "P", RESULT_CLASSES[kind], kind, "bytes") for kind in KINDS)
    whole = [capture, capture._replace(sop_instance_uid="key image"), segmentation, report]
    assert breaches(whole, 9) == []
    assert breaches(whole, 8) == breaches(whole, 5, 9) == ["CTs not analysed whole and once"]
    assert breaches([*whole, capture._replace(digest="other bytes")], 9) == ["second results"]
    assert breaches([*whole, report._replace(sop_instance_uid="another")], 9) == ["second results"]
