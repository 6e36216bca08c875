"""The whole node in this process, with a real inference process that runs a scripted model."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import pydicom
import pytest
from pydicom import uid
from structlog.testing import capture_logs

from kubnode.admin.audit import trail as audit_trail
from kubnode.config import load_config
from kubnode.queue.attempts import claim_job
from kubnode.service import node as supervisor
from kubnode.service import worker
from kubnode.store.database import open_store
from kubnode.store.tables import contacts, jobs, rejections
from tests.support.films import changed
from tests.support.jobs import rows
from tests.support.node import Archive, Node, film
from tests.support.programs import wait_until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two archives, and a room whose results go to both and to a third that a test may start."""
    with Archive("PACS") as pacs, Archive("VNA") as vna:
        late = Archive("LATE")
        node = Node(
            tmp_path_factory.mktemp("node"),
            pacs=pacs.peer,
            vna=vna.peer | {"results": ["gsps", "sc"]},
            late=late.peer,
            room={"ae_title": "CR1", "results_to": ["late", "pacs", "vna"]},
        )
        with node.scripted():
            wait_until(lambda: pacs.associations, "the call at start")
            yield SimpleNamespace(node=node, pacs=pacs, vna=vna, late=late)


def serve(node, dataset, calling_ae=None):
    node.send(dataset, calling_ae)
    return node.settled(1)[-1]


def test_results_go_to_the_sender_alone_on_one_association(site):
    source, calls = film(), len(site.pacs.associations)
    job = serve(site.node, source)
    assert (job.state, job.summary["outcome"]) == ("done", "stones")
    assert (site.pacs.modalities(source), site.vna.modalities(source)) == (["SC", "SEG", "SR"], [])
    assert len(site.pacs.associations) == calls + 1


def test_a_dead_peer_delays_no_other_and_gets_its_own_kinds_when_it_is_back(site):
    source = film()
    site.node.send(source, "CR1")
    wait_until(lambda: site.pacs.modalities(source) == ["SC", "SEG", "SR"], "the results at the PACS")
    wait_until(lambda: site.vna.modalities(source) == ["PR", "SC"], "the results at the VNA")
    wait_until(lambda: any(each.reason for each in site.node.jobs()[-1].deliveries), "a failed call")
    with site.late:
        site.node.settled(1)
    assert site.late.modalities(source) == ["SC", "SEG", "SR"]


def test_a_resent_film_makes_no_second_result_even_transcoded(site):
    source = film()
    first = serve(site.node, source)
    source.compress(uid.JPEGLSLossless, generate_instance_uid=False)
    second = serve(site.node, source)
    assert (second.state, second.reason) == ("skipped", f"A resend: job {first.id} made the same result.")
    assert site.pacs.modalities(source) == ["SC", "SEG", "SR"]


def test_a_peer_that_aborts_or_declines_one_class_still_gets_all_that_it_can_take(site, monkeypatch):
    aborts = ["SEG"]

    def answer(event):
        if event.dataset.Modality in aborts:
            aborts.clear()
            event.assoc.abort()
        return 0

    monkeypatch.setattr(site.pacs, "answer", answer)
    offered = [each for each in site.pacs.entity.supported_contexts if "SR" not in each.abstract_syntax.name]
    monkeypatch.setattr(site.pacs.entity._servers[0], "contexts", offered)
    source = film()
    job = serve(site.node, source)
    assert [each.state for each in job.deliveries if each.kind == "sr"] == ["refused"]
    assert (aborts, site.pacs.modalities(source)) == ([], ["SC", "SEG"])


def test_a_failed_image_is_tried_again_when_it_is_resent(site):
    source = film()
    pixels = source.PixelData
    assert serve(site.node, changed(source, PixelData=pixels[:1000])).state == "failed"
    assert serve(site.node, changed(source, PixelData=pixels)).state == "done"
    assert site.pacs.modalities(source).count("SEG") == 1


def test_try_later_is_retried_with_the_same_bytes_and_a_refusal_is_not(site, monkeypatch):
    answers = {"SEG": [0xA700, 0], "SR": [0xC000]}
    segmentations = []

    def answer(event):
        if event.dataset.Modality == "SEG":
            segmentations.append(event.encoded_dataset())
        return answers.get(event.dataset.Modality, [0]).pop(0)

    monkeypatch.setattr(site.pacs, "answer", answer)
    job = serve(site.node, film())
    assert {each.kind: each.state for each in job.deliveries} == {
        "sc": "sent",
        "seg": "sent",
        "sr": "refused",
    }
    assert len(segmentations) == 2 and len(set(segmentations)) == 1


def test_results_that_cannot_be_written_wait_and_use_no_attempt(site, monkeypatch):
    monkeypatch.setattr(worker, "OUTAGE_WAIT_S", 0.1)
    monkeypatch.setattr(worker, "MAX_ATTEMPTS", 1)
    folder, source = site.node.store.spool.attempts, film()
    aside = folder.rename(folder.with_name("aside"))
    folder.symlink_to(aside / "not yet")
    with capture_logs() as logs:
        site.node.send(source)
        wait_until(lambda: sum(line["event"] == "job put back" for line in logs) >= 2, "two tries")
    (aside / "not yet").mkdir()
    assert site.node.settled(1)[-1].state == "done"
    assert site.pacs.modalities(source) == ["SC", "SEG", "SR"]


@pytest.mark.parametrize(
    ("script", "attempts", "reason"),
    [("crash", 2, "crashed (segmentation fault)"), ("raise", 1, "met an internal error")],
)
def test_a_film_that_kills_the_inference_process_fails_and_says_not_analysed(
    site, monkeypatch, script, attempts, reason
):
    monkeypatch.setattr(worker, "MAX_ATTEMPTS", attempts)
    poison, good = film(script), film()
    with capture_logs() as logs:
        site.node.send(poison)
        site.node.send(good)
        *_, failed, done = site.node.settled(2)
    assert (failed.state, done.state) == ("failed", "done")
    assert reason in failed.reason
    assert sum(line["event"] == "attempt failed" for line in logs) == attempts
    assert "Test^Film" not in f"{logs} {vars(failed) | {'patient_name': None}}"
    captures = [each for each in site.pacs.stored if each.StudyInstanceUID == poison.StudyInstanceUID]
    assert any("not analysed" in each.SeriesDescription.lower() for each in captures)
    assert "SEG" not in site.pacs.modalities(poison)


def test_a_kill_costs_no_attempt_but_a_film_that_is_always_killed_is_set_aside(site, monkeypatch):
    monkeypatch.setattr(worker, "MAX_ATTEMPTS", 1)
    monkeypatch.setattr(worker, "MAX_KILLS", 1)
    source = film("kill")
    job = serve(site.node, source)
    assert job.state == "failed" and "lack of memory" in job.reason
    assert rows(site.node.store, jobs, jobs.c.id == job.id)[0]["failures"] == 0
    assert site.pacs.modalities(source) == ["SC"]


def test_a_corrected_film_replaces_the_first_and_another_patients_does_not(site):
    source = film()
    first = serve(site.node, source)
    (old,) = [each for each in site.pacs.stored[-3:] if "ConversionType" in each]
    moved = serve(site.node, changed(source, PatientID="OTHER"))
    (new,) = [each for each in site.pacs.stored[-3:] if "ConversionType" in each]
    assert (new.PatientID, old.SeriesInstanceUID in new.ImageComments) == ("OTHER", True)

    uids = {name: source.get(name) for name in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")}
    serve(site.node, film("negative", PatientID="THIRD", **uids))
    serve(site.node, changed(source, PixelData=source.PixelData[:1000]))
    replaced = [row["replaced_by"] for row in rows(site.node.store, jobs, jobs.c.id >= first.id)]
    assert replaced == [moved.id, None, None, None]


def test_the_trail_has_who_sent_what_and_where_it_went(site):
    source = film("negative")
    job = serve(site.node, source)
    trail = [(each.action, each.party) for each in audit_trail(site.node.store, uid=source.SOPInstanceUID)]
    assert (
        trail == [("received", "PACS at 127.0.0.1")] + [("sent", f"PACS at 127.0.0.1:{site.pacs.port}")] * 2
    )

    site.node.send(changed(film(), SOPClassUID=uid.XRayRadiationDoseSRStorage))
    assert not site.node.sender("PACZ").echo()
    (rejection,) = wait_until(lambda: rows(site.node.store, rejections), "the rejected caller")
    assert (rejection["calling_ae"], rejection["address"]) == ("PACZ", "127.0.0.1")
    last = list(audit_trail(site.node.store))[-1]
    assert (last.action, last.detail) == ("dropped", "1 x X-Ray Radiation Dose SR Storage")
    assert site.node.jobs()[-1].id == job.id
    (contact,) = rows(site.node.store, contacts, contacts.c.peer == "pacs")
    assert contact["heard_at"] and contact["reached_at"] and not contact["error"]


def test_a_hang_meets_the_deadline_and_a_node_with_no_peers_writes_to_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "MAX_ATTEMPTS", 1)
    source = film("hang")
    with Node(tmp_path).scripted(deadline_s=4) as node:
        job = serve(node, source)
    assert job.state == "failed"
    assert "took longer than 4 s" in job.reason
    (capture,) = (node.data_dir / "results" / "job-1").glob("sc-*.dcm")
    assert pydicom.dcmread(capture).StudyInstanceUID == source.StudyInstanceUID


def test_a_shutdown_finishes_and_delivers_the_film_in_hand(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "GRACE_S", 120)
    with Archive() as pacs, Node(tmp_path, pacs=pacs.peer).scripted() as node:
        node.send(film())
        wait_until(lambda: node.jobs()[0].state != "queued", "the job to start")
    assert pacs.modalities() == ["SC", "SEG", "SR"]


def test_a_shutdown_that_cannot_wait_puts_the_work_back_and_uses_no_attempt(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "GRACE_S", 0.2)
    monkeypatch.setattr(supervisor, "PUT_BACK_S", 60)
    stuck, freed = threading.Event(), threading.Event()
    with Archive(answer=lambda event: stuck.set() or freed.wait(120)) as pacs:
        with Node(tmp_path, pacs=pacs.peer).scripted() as node:
            node.send(film())
            node.send(film("hang"))
            assert stuck.wait(60)
            wait_until(lambda: node.jobs()[1].state == "running", "the second job to start")
        freed.set()
    with open_store(load_config(node.file).node) as node.store:
        assert {each.state for each in node.jobs()[0].deliveries} == {"pending"}
        assert claim_job(node.store).failures == 0


def test_the_receiving_process_imports_no_pixel_stack():
    script = "import sys, kubnode.cli.serve, kubnode.service.node; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"cv2", "highdicom", "onnxruntime", "kubnode.pipeline"} & set(modules.split())


def test_a_prior_is_compared_with_earlier_images_and_never_shown_to_the_model(tmp_path):
    node = Node(tmp_path, node={"max_study_age_days": 30})
    with node.scripted():
        serve(node, film(StudyDate=None))
        prior = serve(node, film("crash", StudyDate="20010101", PatientID="OTHER"))
        (row,) = rows(node.store, jobs, jobs.c.id == prior.id)
    assert (prior.state, prior.deliveries, row["failures"]) == ("skipped", (), 0)
    assert row["pixels_digest"]
