"""`kubnode serve` as a site runs it: its own process, the shipped model, DCMTK and Orthanc."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import cv2
import pydicom
import pytest
from pydicom import uid
from sqlalchemy import update

from kubnode.inference.bundle import shipped_folder
from kubnode.phantom.kub import make_phantom
from kubnode.store.tables import deliveries, jobs, studies
from tests.support.films import changed, full_size_cr, save
from tests.support.jobs import rows
from tests.support.node import Archive, Node, film, peer, send_bytes
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port, wait_until
from tests.support.results import assert_valid, run

STONE_FILM = "radiographs/abdomen/vqamed-087.jpg"
CHEST_FILM = "radiographs/other/unifesp-007.jpg"
PATIENT = {"PatientName": "Quimby^Ramona", "PatientID": "ID-73519", "PatientBirthDate": "1961-02-03"}


def as_plate(path):
    pixels = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    return full_size_cr(pixels, min(424 / pixels.shape[0], 348 / pixels.shape[1]), **PATIENT)


def phantom(seed):
    return changed(make_phantom(seed).dataset(), **PATIENT)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """An Orthanc that routes everything to the node, and two archives that each take their own kinds."""
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    orthanc = Orthanc(folder / "orthanc", modalities={"node": ("KUBNODE", port)}, route_to="node")
    with orthanc, Archive("VIEWER") as viewer, Archive("REPORTS") as reports:
        node = Node(
            folder / "node",
            port=port,
            node={"quiet_s": 0},
            room={"ae_title": "CR1", "results_to": ["viewer", "reports"]},
            pacs=peer(orthanc.ae_title, orthanc.dicom_port),
            viewer=viewer.peer | {"results": ["sc", "gsps"]},
            reports=reports.peer | {"results": ["sr"]},
        )
        with node.process():
            yield SimpleNamespace(node=node, orthanc=orthanc, viewer=viewer, reports=reports)


def serve(node, path):
    assert send_bytes(path, node.port, "CR1").Status == 0
    return node.settled(1)[-1]


def test_a_real_stone_film_comes_back_to_its_study_in_orthanc(site, shared_data, tmp_path):
    node, orthanc, source = site.node, site.orthanc, as_plate(shared_data / STONE_FILM)
    assert (source.Rows, source.Columns, source.PhotometricInterpretation) == (4240, 3480, "MONOCHROME1")
    before = len(node.jobs())

    run(
        "storescu",
        "-aec",
        orthanc.ae_title,
        "127.0.0.1",
        orthanc.dicom_port,
        save(source, tmp_path / "film.dcm"),
    )
    job = node.settled(before + 1)[-1]

    assert (job.state, job.summary["outcome"]) == ("done", "stones")
    held = {each.SOPClassUID: each for each in orthanc.instances()}
    assert len(orthanc.get("/instances")) == 4
    assert len(orthanc.get("/studies")) == len(orthanc.get("/patients")) == 1
    assert len(held[uid.SegmentationStorage].SegmentSequence) == len(job.summary["stones"])
    results = {"seg": held[uid.SegmentationStorage], "sc": held[uid.SecondaryCaptureImageStorage]}
    for result in results.values():
        assert (result.StudyInstanceUID, result.PatientID) == (source.StudyInstanceUID, source.PatientID)
    assert_valid(results, tmp_path)

    wait_until(lambda: node.log().count("dropped") == 3, "Orthanc to route the three results back")
    assert len(node.jobs()) == before + 1


def test_a_chest_film_is_skipped_with_a_reason(site, shared_data, tmp_path):
    job = serve(site.node, save(as_plate(shared_data / CHEST_FILM), tmp_path / "chest.dcm"))
    assert (job.state, job.deliveries) == ("skipped", ())
    assert "abdomen" in job.reason
    assert job.reason in site.node.log()


def test_a_truncated_file_fails_its_own_job_and_the_next_film_is_served(site, tmp_path):
    broken = phantom(1)
    path = save(broken, tmp_path / "broken.dcm")
    path.write_bytes(path.read_bytes()[:500_000])
    job = serve(site.node, path)
    assert job.state == "failed"
    assert "truncated" in job.reason
    assert site.viewer.modalities(broken) == ["SC"]
    assert serve(site.node, save(phantom(2), tmp_path / "whole.dcm")).state == "done"


def test_each_peer_gets_only_its_result_types(site, tmp_path):
    source, in_orthanc = phantom(3), len(site.orthanc.get("/instances"))
    serve(site.node, save(source, tmp_path / "film.dcm"))
    assert (site.viewer.modalities(source), site.reports.modalities(source)) == (["PR", "SC"], ["SR"])
    assert len(site.orthanc.get("/instances")) == in_orthanc


@pytest.mark.filterwarnings("ignore")
def test_no_odd_file_stops_the_node_or_passes_for_a_negative(site, shared_data, tmp_path):
    node, declined = site.node, []
    before, pid = len(node.jobs()), node.inference_pid()
    for path in sorted((shared_data / "dicom").iterdir()):
        dataset = pydicom.dcmread(path, force=True)
        if "TransferSyntaxUID" not in dataset.file_meta:
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
            path = save(dataset, tmp_path / path.name)
        response = send_bytes(path, node.port, "CR1")
        if response is None:
            declined.append(dataset.file_meta.TransferSyntaxUID)
        else:
            assert response.Status == 0, path.name

    wait_until(lambda: not rows(node.store, studies, studies.c.due_at.is_not(None)), "the CT files' jobs")
    assert set(declined) <= {uid.JPEGExtended12Bit}
    for job in node.settled(before + 1)[before:]:
        assert job.state in ("skipped", "failed") and job.reason
    assert node.inference_pid() == pid
    assert node.sender().echo()


def test_the_log_names_the_device_and_no_patient(site, tmp_path):
    serve(site.node, save(phantom(4), tmp_path / "film.dcm"))
    log = site.node.log()
    assert "device='cpu'" in log or "device='cuda'" in log
    assert [detail for detail in ("Quimby", "73519", "1961-02-03") if detail in log] == []


def test_all_that_it_writes_is_for_its_owner_alone(site, tmp_path):
    serve(site.node, save(phantom(5), tmp_path / "film.dcm"))
    assert [path for path in site.node.data_dir.rglob("*") if path.stat().st_mode & 0o077] == []


@pytest.mark.filterwarnings("ignore")
def test_a_json_log_has_one_object_a_line_whatever_a_sender_writes(tmp_path):
    node = Node(tmp_path, node={"log_format": "json"})
    with node.process("receiver"):
        node.send(film(SOPInstanceUID='1.2\n{"event": "forged"}', **PATIENT))
    lines = [json.loads(line) for line in node.log().splitlines()]
    events = [line["event"] for line in lines]
    assert {"listening", "started", "job queued", "stopped"} <= set(events) and "forged" not in events
    assert all({"level", "timestamp"} <= line.keys() for line in lines)
    assert "model loaded" not in events and "Quimby" not in node.log()


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


def test_neither_sigterm_nor_kill_9_loses_a_film_or_doubles_a_result(tmp_path):
    pacs, films = Archive(), [phantom(seed) for seed in range(3)]
    node = Node(tmp_path, pacs=pacs.peer | {"results": ["sc"]})
    with node.process():  # while the PACS is down
        for each in films[:2]:
            node.send(each)
        node.popen.kill()
        wait_until(lambda: has_ended(node.inference_pid()), "the inference process to end")
        with node.store.engine.begin() as connection:  # in place of waiting for the leases to run out
            for table in (jobs, deliveries):
                connection.execute(update(table).values(lease_until=0))

    with pacs, node.process():
        node.settled(2)
        node.send(films[2])
        wait_until(lambda: node.jobs()[-1].state != "queued", "the last job to start")
        os.killpg(node.popen.pid, signal.SIGTERM)  # the inference process too, as systemd does
        assert node.popen.wait(60) == 0
        last = node.jobs()[-1]
    assert [pacs.modalities(each) for each in films[:2]] == [["SC"]] * 2
    # On a busy machine the film in hand outlasts the grace, and waits for the next start.
    assert (last.state, last.reason) in [("done", None), ("queued", "The node was stopped.")]


def refusal(node):
    ended = subprocess.run(node.command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1
    (line,) = ended.stderr.splitlines()
    return line


def test_a_bad_bundle_is_refused_at_start_with_one_line(tmp_path):
    bundle = Path(shutil.copytree(shipped_folder("kub"), tmp_path / "bundle"))
    (bundle / "anatomy.onnx").write_bytes(b"half a download")
    line = refusal(Node(tmp_path, model={"kub": "bundle"}))
    assert "model.kub: " in line
    assert "anatomy.onnx does not match its digest" in line


def test_a_bad_setting_is_refused_at_start_with_one_line(tmp_path):
    line = refusal(Node(tmp_path, model={"treshold": 0.5}))
    assert line == "Error: model.treshold: unknown key; did you mean threshold?"
