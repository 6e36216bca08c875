"""A real Orthanc is asked where a result's image is, and is sent notes, which it stores and ignores."""

from types import SimpleNamespace

import pytest

from kubnode.admin.audit import trail
from kubnode.queue.leases import Backoff
from kubnode.service import withdrawal
from kubnode.store.retention import forget
from tests.acceptance.test_orthanc_corrections import QUIET_S, analysed, images, listed
from tests.support.node import Node, peer
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port, wait_until
from tests.support.results import assert_valid

RIGHT = {"PatientID": "RIGHT", "PatientName": "Right^Patient"}


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    modalities = {"node": ("KUBNODE", free_port())}
    plugins = ["libOrthancDicomWeb.so"]
    with Orthanc(tmp_path_factory.mktemp("orthanc"), modalities=modalities, plugins=plugins) as pacs:
        yield pacs


@pytest.fixture
def systems(pacs, tmp_path, monkeypatch, request):
    monkeypatch.setattr(withdrawal, "STEP_S", 0.1)
    monkeypatch.setattr(withdrawal, "ASK_AGAIN", Backoff(0.2, 1))
    archive = peer(pacs.ae_title, pacs.dicom_port, withdraw=True)
    if getattr(request, "param", None) == "web":  # it still sends its images by C-STORE
        archive = {"ae_title": pacs.ae_title, "url": f"{pacs.url}/dicom-web", "withdraw": True}
        archive["allow_from"] = ["127.0.0.1"]
    node = Node(
        tmp_path,
        port=pacs.modalities["node"][1],
        node={"quiet_s": QUIET_S},
        pacs=archive,
        camera={"ae_title": "CR", "results_to": ["pacs"]},
    )
    with node.scripted():
        yield SimpleNamespace(node=node, pacs=pacs)
    for patient in pacs.get("/patients"):
        pacs.request(f"/patients/{patient}", method="DELETE")


def find(pacs, **query):
    return pacs.post("/tools/find", Level="Series", Query=query)


def note_in(pacs):
    wait_until(lambda: find(pacs, Modality="KO"), "the note")
    (note,) = [each for each in pacs.instances() if each.Modality == "KO"]
    return note


def wait_for_entry(systems, job, action):
    wait_until(lambda: action in [each.action for each in trail(systems.node.store, job_id=job.id)], action)


def split(systems, modality, **options):
    """Returns the job under the wrong patient, and Orthanc's ID of its source series."""
    stored, *_ = map(systems.pacs.store, images(modality))
    wrong, series = analysed(systems, stored["ParentStudy"]), stored["ParentSeries"]
    moved = systems.pacs.post(
        f"/studies/{stored['ParentStudy']}/split", Series=[series], Replace=RIGHT, **options
    )
    analysed(systems, moved["TargetStudy"])
    return wrong, series


@pytest.mark.parametrize(
    ("systems", "modality"), [("dimse", "CR"), ("dimse", "CT"), ("web", "CR")], indirect=["systems"]
)
def test_result_left_behind_by_its_image_is_withdrawn_and_listed_until_it_is_gone(
    systems, modality, tmp_path
):
    wrong, _ = split(systems, modality)
    note = note_in(systems.pacs)
    assert (note.PatientID, note.StudyInstanceUID) == (wrong.patient_id, wrong.study_uid)
    assert {each.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for each in note.ContentSequence[1:]} == {
        each.sop_instance_uid for each in wrong.deliveries
    }
    assert_valid({"ko": note}, tmp_path)
    wait_until(lambda: "not seen the objects go" in listed(systems, wrong)[0]["withdrawal"], "the delivery")

    for uid in {each["series_uid"] for each in listed(systems, wrong)[0]["objects"]}:
        (series,) = find(systems.pacs, SeriesInstanceUID=uid)
        systems.pacs.request(f"/series/{series}", method="DELETE")
    wait_for_entry(systems, wrong, "found removed at the peer")
    assert listed(systems, wrong) == []


@pytest.mark.parametrize("systems", ["dimse", "web"], indirect=True)
def test_result_beside_its_image_stays_until_that_image_is_deleted(systems):
    wrong, source = split(systems, "CR", KeepSource=True)
    wait_for_entry(systems, wrong, "found rightly filed")
    assert listed(systems, wrong) == [] and not find(systems.pacs, Modality="KO")
    systems.pacs.request(f"/series/{source}", method="DELETE")
    assert note_in(systems.pacs).PatientID == wrong.patient_id


def test_result_at_a_peer_that_never_held_the_image_is_not_withdrawn(systems):
    node, (film,) = systems.node, images("CR")
    node.send(film, "CR")
    film.update(RIGHT | {"SOPInstanceUID": "1.2.3.4", "StudyInstanceUID": "1.2.3.5"})
    node.send(film, "CR")
    first, _ = node.settled(2)
    withdrawal.Withdrawer(node.running.config, node.store, lambda: None).step()
    assert [each["status"] for each in listed(systems, first)] == ["possibly_misfiled"]


@pytest.mark.parametrize("systems", ["dimse", "web"], indirect=True)
def test_purged_result_is_withdrawn_under_the_identity_that_the_peer_gives(systems):
    node, (film,) = systems.node, images("CR")
    film.update({"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Jörg"})
    node.send(film)
    (wrong,) = node.settled(1)
    forget(node.store, [wrong.id])
    film.update(RIGHT)
    node.send(film)
    note = note_in(systems.pacs)
    assert (note.PatientID, note.PatientName) == (wrong.patient_id, "Müller^Jörg")
