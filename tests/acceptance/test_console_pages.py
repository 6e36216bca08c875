"""The pages, the API and the metrics over HTTP, with each database behind them."""

import csv
import io
import re
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import update

from kubnode.admin import jobs
from kubnode.admin.audit import trail
from kubnode.store import tables
from tests.support.console import TOKEN, console, echoing_archive, study, words_of
from tests.support.postgres import postgres
from tests.support.programs import wait_until
from tests.support.series import ct_series

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def node(request, tmp_path_factory):
    with ExitStack() as stack:
        server = stack.enter_context(postgres()) if request.param == "postgres" else None
        settings = {"database": server("console")} if server else {}
        pacs = stack.enter_context(echoing_archive())
        config = {"node": settings, "limits": {"free_disk_mib": 1}, "pacs": pacs.peer}
        node = stack.enter_context(console(tmp_path_factory.mktemp("node"), **config))
        node.pacs, node.server = pacs, server
        node.first = study(PatientName="Müller^Zoë", SpecificCharacterSet="ISO_IR 192")
        node.analysed(node.first)
        yield node


def metrics(node):
    families = text_string_to_metric_families(node.web.get("/metrics").raise_for_status().text)
    return {(each.name, *sorted(each.labels.values())): each.value for f in families for each in f.samples}


def listed(node, query):
    return [
        int(number) for number in re.findall(r'aria-label="Job (\d+)"', node.web.get(f"/jobs?{query}").text)
    ]


def test_status_and_metrics_count_the_work_and_name_no_patient(node):
    status = node.web.read("/")
    assert "All is well." in status and "1 done" in status and "scripted, version 1" in status
    assert "Queued to stored, over 1 job" in status
    found = metrics(node)
    assert found["kubnode_jobs", "done"] == 1 and found["kubnode_deliveries", "pacs", "sent"] == 3
    assert found["kubnode_peer_up", "pacs"] == found["kubnode_processes", "worker"] == 1
    assert (
        0 < found["kubnode_latency_p95_seconds", "analysed"] <= found["kubnode_latency_p95_seconds", "stored"]
    )
    public = "".join(node.web.get(path).text for path in ("/metrics", "/readyz", "/healthz"))
    for keyword in ("PatientName", "PatientID", "AccessionNumber", "StudyInstanceUID"):
        assert str(node.first[keyword].value) not in public


def test_alert_rules_and_docs_name_the_metrics_that_are_served(node):
    served = {name for name, *_ in metrics(node) if name.startswith("kubnode_")}
    [group] = yaml.safe_load((ROOT / "deploy/alerts.yml").read_text())["groups"]
    used = set(re.findall(r"kubnode_\w+", " ".join(rule["expr"] for rule in group["rules"])))
    assert used and used <= served
    assert set(re.findall(r"kubnode_\w+", (ROOT / "docs/monitoring.md").read_text())) == served


def test_api_gives_a_studys_status_and_findings(node):
    found = node.web.api(f"/studies/{node.first.StudyInstanceUID}").json()
    [job] = found["jobs"]
    assert (found["status"], found["patient_id"]) == ("done", node.first.PatientID)
    assert job["findings"] == node.jobs()[0].summary and job["findings"]["stones"][0]["side"] == "left"
    assert {each["sop_instance_uid"] for each in job["deliveries"]} == {
        each.SOPInstanceUID for each in node.pacs.stored[:3]
    }
    assert node.web.api("/studies", accession_number=node.first.AccessionNumber).json() == {
        "studies": [found]
    }
    today = date.today().isoformat()
    assert found["study_date"] == today
    assert node.web.api("/studies", q="muller", study_to=today, sort="study_date").json() == {
        "studies": [found]
    }
    assert node.web.api("/studies", q="muller", description="chest").json() == {"studies": []}
    assert node.web.api("/jobs/1").json().items() >= job.items()
    paths = ("/studies/1.2.999", "/jobs/999", f"/jobs/{10**30}", "/jobs/x", "/studies")
    assert [node.web.api(path).status_code for path in paths] == [404, 404, 404, 400, 400]


def test_api_takes_its_token_and_no_session(node):
    assert node.web.get("/api/v1/jobs/1").status_code == 401
    assert node.web.api("/jobs/1", token=TOKEN[:-1]).status_code == 401
    node.edit(f'api_token = "{TOKEN}"', "# no token")
    assert "console.api_token" in node.web.api("/jobs/1").json()["error"]
    node.edit("# no token", f'api_token = "{TOKEN}"')
    assert node.web.api("/jobs/1").status_code == 200


def test_api_keeps_apart_two_patients_who_share_a_uid(node):
    one = study()
    other = study("negative", StudyInstanceUID=one.StudyInstanceUID)
    node.analysed(one), node.analysed(other)
    path = f"/studies/{one.StudyInstanceUID}"
    assert node.web.api(path).status_code == 409
    [job] = node.web.api(path, patient_id=other.PatientID).json()["jobs"]
    assert job["findings"]["outcome"] == "no_stone_detected"


def test_paused_peer_is_sent_nothing_until_it_is_resumed(node):
    assert "is paused" in words_of(node.web.submit("/peers/pacs/pause", paused=True))
    node.send(film := study())
    job = wait_until(lambda: (job := node.jobs()[-1]).deliveries and job, "the results")
    assert "Peer pacs is paused, with 3 objects waiting." in node.web.read("/")
    assert node.web.api(f"/studies/{film.StudyInstanceUID}").json()["status"] == "sending"
    assert listed(node, "delivery=pending") == [job.id] and node.pacs.modalities(film) == []
    node.web.submit("/peers/pacs/pause", paused=False)
    node.finished(job.id)
    assert "3 objects will be sent again." in words_of(node.web.submit(f"/jobs/{job.id}/resend"))
    node.finished(job.id)
    assert node.pacs.modalities(film) == ["SC", "SC", "SEG", "SEG", "SR", "SR"]


def test_replaced_results_are_listed_until_they_are_marked_as_removed(node):
    with node.store.engine.begin() as connection:  # the other tests' films all have the same pixels
        connection.execute(update(tables.deliveries).values(refiled_by=None))
    film = study()
    film.PixelData = film.PixelData[2:] + film.PixelData[:2]
    old = node.analysed(film)
    replaced = [each.SOPInstanceUID for each in node.pacs.stored[-3:]]
    series = [each.SeriesInstanceUID for each in node.pacs.stored[-3:]]
    wrong_patient, film.PatientID = film.PatientID, "THE-RIGHT-ONE"
    node.analysed(film)
    page = node.web.read("/replaced")
    assert wrong_patient in page and sorted(re.findall(r"Instance (2\.25\.\d+)", page)) == sorted(replaced)
    assert all(uid in page for uid in (film.StudyInstanceUID, *series))
    assert metrics(node)["kubnode_replaced_results",] == 1

    assert "nothing to remove" in words_of(node.web.submit("/replaced/removed", job=old.id, peer="pacs"))
    assert "Marked as removed at the peer" in node.web.read(f"/jobs/{old.id}")
    assert list(trail(node.store, job_id=old.id))[-1].party == "admin at the console from 127.0.0.1"


def test_a_possibly_misfiled_result_is_listed_until_it_is_marked(node):
    first, second, _ = (node.analysed(study()) for _ in range(3))  # the same pixels
    assert re.search(r"possibly misfiled results to check", node.web.read("/"))
    listed_before = metrics(node)["kubnode_possibly_misfiled_results",]
    assert f"#{first.id} possibly misfiled Came again as #{second.id}" in node.web.read("/replaced")
    for job, path in ((first, "/replaced/kept"), (second, "/replaced/removed")):
        uid = job.deliveries[0].sop_instance_uid
        assert uid in node.web.read("/replaced")
        assert uid not in words_of(node.web.submit(path, job=job.id, peer="pacs", possibly_misfiled="True"))
    assert metrics(node)["kubnode_possibly_misfiled_results",] == listed_before - 2
    assert list(trail(node.store, job_id=first.id))[-1].action == "marked as rightly filed"


def test_failed_job_is_flagged_with_its_reason_until_it_is_purged(node):
    film = study()
    film.PixelData = film.PixelData[:100]
    job = node.analysed(film)
    link = re.search(r'"/jobs\?([^"]*since=[^"]*)">1 job failed in the last 24 hours', node.web.get("/").text)
    assert listed(node, link[1].replace("&amp;", "&")) == [job.id]
    assert (
        node.web.read(f"/jobs/{job.id}").count(job.reason) == 3
    )  # at the top, in the report and in the timeline
    assert listed(node, "state=failed&q=&peer=") == [job.id]

    jobs.delete(node.store, [job.id], "the tests")
    page = node.web.read(f"/jobs/{job.id}")
    assert "Purged" in page and film.PatientID not in page and "Retry" not in page
    assert node.web.get(f"/jobs/{job.id}/sc.png").status_code == 404
    assert "no longer kept" in words_of(node.web.submit(f"/jobs/{job.id}/retry"))


def test_days_count_whole_and_odd_input_gets_a_plain_answer(node):
    today, day = date.today(), timedelta(days=1)
    assert 1 in listed(node, f"since={today - day}&until={today}") and not listed(
        node, f"since={today + day}"
    )
    made = int(node.jobs()[0].created_at)
    assert 1 in listed(node, f"since={made}") and 1 not in listed(node, f"since={made + 1}")
    assert listed(node, "backfill=1") == []
    assert "Müller, Zoë" in node.web.read("/jobs?q=1")
    for query in ("q=%00", "q=%25", "q=%27+OR+1%3D1--", f"q={10**30}", "peer=%00", f"after={10**30}"):
        assert "No job matches." in node.web.read(f"/jobs?{query}")
    for path in ("/jobs?state=lost", "/jobs?since=yesterday", "/jobs?until=0001-01-01", "/jobs/x"):
        assert node.web.get(path).status_code == 400
    for path in ("/jobs/999", f"/jobs/{10**30}", "/jobs/1/seg.png", "/peers/nobody/edit"):
        assert node.web.get(path).status_code == 404


def test_trial_counts_a_resend_once(node):
    node.web.submit("/trial/start")
    first, _ = node.analysed(film := study()), node.analysed(film)
    node.web.submit("/trial/end")
    assert "Stones 1 No stone detected 0" in node.web.read("/trial")
    [stone] = csv.DictReader(io.StringIO(node.web.get("/trial/stones.csv").content.decode("utf-8-sig")))
    assert [stone[name] for name in ("job", "side", "long_axis_mm")] == [str(first.id), "left", "8.0"]
    [result] = csv.DictReader(io.StringIO(node.web.get("/trial/results.csv").content.decode("utf-8-sig")))
    assert (result["job"], result["study_date"]) == (str(first.id), date.today().isoformat())


def test_status_warns_of_trial_results_that_will_be_purged_unexported(node):
    node.web.submit("/trial/start")
    job = node.analysed(study())
    node.web.submit("/trial/end")
    assert "not been exported" not in node.web.read("/")
    for table, time in ((tables.jobs, "finished_at"), (tables.audit, "at")):
        with node.store.engine.begin() as connection:
            connection.execute(update(table).values({time: table.c[time] - 4 * 86_400}))
    purged = date.fromtimestamp(job.finished_at + 3 * 86_400)
    node.web.get("/trial/stones.csv").raise_for_status()
    assert f"not been exported will be purged from {purged}" in node.web.read("/")
    node.web.get("/trial/results.csv").raise_for_status()
    assert "not been exported" not in node.web.read("/")


def test_ct_shows_as_arriving_before_it_has_a_job(node):
    node.edit("[node]", "[node]\nquiet_s = 3600")
    for each in ct_series(StudyDate=f"{date.today():%Y%m%d}", AccessionNumber="CT-1")[:2]:
        node.send(each)
    page = node.web.read("/jobs?q=ct1")
    assert "the CT is still arriving. 2 images so far" in page and "No job matches" not in page
    assert "1 CT study still arriving" in node.web.read("/")
    assert node.web.api("/studies/1.2.3").json()["status"] == "arriving"


def test_node_that_cannot_work_is_alive_and_not_ready(node):
    assert node.web.get("/readyz").json() == {"status": "ready", "faults": []}
    if node.server:
        node.server.stop()
        assert "The database does not answer" in words_of(node.web.get("/jobs"))
    else:
        node.edit("free_disk_mib = 1", f"free_disk_mib = {2**30}")
    answer = node.web.get("/readyz")
    assert answer.status_code == 503 and ("database" if node.server else "disk") in answer.text
    assert node.web.get("/healthz").status_code == 200
    assert metrics(node)["kubnode_ready",] == 0
    if node.server:
        node.server.start()
        wait_until(lambda: node.web.get("/readyz").status_code == 200, "the database")
