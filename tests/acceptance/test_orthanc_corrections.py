"""A film or a CT is filed under the wrong patient, and an admin corrects it in a real Orthanc."""

import json
from datetime import date
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from pydicom.uid import generate_uid
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.store.tables import open_associations, studies
from tests.support.jobs import let_time_pass, rows
from tests.support.node import Node, film, peer
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port, wait_until
from tests.support.series import ct_series

QUIET_S = 1000  # so that no machine is too slow. The tests move the clock
UIDS = ["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"]
numbers = count(1)


@pytest.fixture(scope="module")
def systems(tmp_path_factory):
    port = free_port()
    folder = tmp_path_factory.mktemp("orthanc")
    overwriting = {"OverwriteInstances": True}
    with Orthanc(folder, modalities={"node": ("KUBNODE", port)}, settings=overwriting) as pacs:
        settings = {"quiet_s": QUIET_S, "max_study_age_days": 30}
        archive = peer(pacs.ae_title, pacs.dicom_port)
        node = Node(tmp_path_factory.mktemp("node"), port=port, node=settings, pacs=archive)
        with node.scripted():
            yield SimpleNamespace(node=node, pacs=pacs)


def images(modality):
    """Of a patient, a study and pixels of their own."""
    number = next(numbers)
    own = {"PatientID": f"WRONG-{number}", "StudyInstanceUID": generate_uid()}
    own["StudyDate"] = f"{date.today():%Y%m%d}"
    if modality == "CT":
        return ct_series(tissue_hu=40 + number, **own)
    image = film(**own)
    image.PixelData = np.roll(image.pixel_array, number).tobytes()
    return [image]


def analysed(systems, study):
    """Orthanc sends the study's source images. Returns their job."""
    node, before = systems.node, len(systems.node.jobs())
    series = systems.pacs.get(f"/studies/{study}/series")
    sources = [each["ID"] for each in series if each["MainDicomTags"].get("Manufacturer") != "kubnode"]
    systems.pacs.post("/modalities/node/store", Resources=sources)
    wait_until(lambda: not rows(node.store, open_associations), "the association to be noted as ended")
    let_time_pass(node.store, 100 * QUIET_S, studies)
    return node.settled(before + 1)[-1]


def listed(systems, job):
    printed = (
        CliRunner().invoke(app, ["jobs", "replaced", "--json", "--config", str(systems.node.file)]).stdout
    )
    return [each for each in json.loads(printed) if each["job_id"] == job.id]


@pytest.mark.parametrize("is_prior", [False, True], ids=["current", "prior"])
@pytest.mark.parametrize("way", ["modify", "split", "modify and keep the UIDs"])
@pytest.mark.parametrize("modality", ["CR", "CT"])
def test_the_result_under_the_wrong_patient_is_listed_with_its_uids(systems, modality, way, is_prior):
    sources = images(modality)
    stored, *_ = map(systems.pacs.store, sources)
    study = stored["ParentStudy"]
    wrong = analysed(systems, study)
    results = {each.SOPInstanceUID for each in systems.pacs.instances() if each.PatientID == wrong.patient_id}
    results -= {each.SOPInstanceUID for each in sources}
    assert (wrong.state, listed(systems, wrong)) == ("done", [])

    right = {"PatientID": wrong.patient_id.replace("WRONG", "RIGHT"), "PatientName": "Right^Patient"}
    right |= {"StudyDate": "20010203"} if is_prior else {}
    if way == "split":
        moved = systems.pacs.post(f"/studies/{study}/split", Series=[stored["ParentSeries"]], Replace=right)
        corrected = moved["TargetStudy"]
    else:
        keep = UIDS if "keep" in way else []
        modify = f"/patients/{stored['ParentPatient']}/modify"
        patient = systems.pacs.post(modify, Replace=right, Keep=keep, Force=True)["ID"]
        (corrected,) = systems.pacs.get(f"/patients/{patient}")["Studies"]
    later = analysed(systems, corrected)

    assert (later.patient_id, later.state) == (right["PatientID"], "skipped" if is_prior else "done")
    assert {each.state for each in later.deliveries} == (set() if is_prior else {"sent"})
    (entry,) = listed(systems, wrong)
    assert entry["status"] == ("replaced" if "keep" in way else "possibly_misfiled")
    assert results and {each["sop_instance_uid"] for each in entry["objects"]} == results
    assert (entry["later_job_id"], listed(systems, later)) == (later.id, [])
    for patient in systems.pacs.get("/patients"):
        systems.pacs.request(f"/patients/{patient}", method="DELETE")
