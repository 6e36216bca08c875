"""Backfills by the command line, and fetches for a review, from a real Orthanc and from DCMTK's dcmqrscp."""

import csv
import subprocess
import sys
from contextlib import contextmanager

import pydicom
import pytest
from sqlalchemy import update

from kubnode.admin.reviews.cases import find_case
from kubnode.queue.backfills import MAX_ANALYSING
from kubnode.queue.case_fetches import tidy_fetches
from kubnode.store.retention import Retention, purge
from kubnode.store.tables import backfill_studies, instances
from tests.integration.test_backfill import old_ct
from tests.support.cases import fetched, review
from tests.support.films import save
from tests.support.jobs import rows
from tests.support.node import Node, peer
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port, program, wait_until
from tests.support.query_archive import old_study

YEAR = ("--peer", "pacs", "--from", "2020-01-01", "--to", "2020-12-31")
DCMQRSCP = """
NetworkTCPPort = {port}
MaxPDUSize = 16384
MaxAssociations = 16
HostTable BEGIN
node = (KUBNODE, 127.0.0.1, {node_port})
HostTable END
VendorTable BEGIN
VendorTable END
AETable BEGIN
PACS {folder} RW (200, 1024mb) ANY
AETable END
"""


def backfill(node, *arguments, status=0):
    command = [sys.executable, "-m", "kubnode", "backfill", *map(str, arguments)]
    run = subprocess.run(command, cwd=node.folder, capture_output=True, text=True, timeout=600, check=False)
    assert run.returncode == status, run.stderr
    return run.stdout + run.stderr


def exported(node, name):
    backfill(node, "export", name, "--out", name)
    with (node.folder / name / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def orthanc_and_node(folder, way, settings=None, **tables):
    """`way` is how the node retrieves: "move", "get" or "web"."""
    node_port = free_port()
    plugins = ["libOrthancDicomWeb.so"] if way == "web" else []
    orthanc = Orthanc(
        folder / "pacs", modalities={"node": ("KUBNODE", node_port)}, plugins=plugins, settings=settings
    )
    pacs = (
        {"url": f"{orthanc.url}/dicom-web"}
        if way == "web"
        else peer("PACS", orthanc.dicom_port, retrieve=way)
    )
    return orthanc, Node(folder / "node", port=node_port, pacs=pacs, **tables)


@pytest.mark.parametrize("way", ["move", "get", "web"])
def test_every_study_is_accounted_for_once_through_restarts(tmp_path, way):
    """The node is killed with studies still to fetch, and then Orthanc stops twice."""
    count = 2 * MAX_ANALYSING + 2
    orthanc, node = orthanc_and_node(tmp_path, way, {"LimitFindResults": 2})
    studies = [old_study(number) for number in range(1, count + 1)]

    def wait_for_images(least):
        wait_until(lambda: len(rows(node.store, instances)) >= least, f"{least} images", 600)

    with orthanc:
        for study in studies:
            orthanc.store(study)
        assert f"pacs has {count} studies to fetch" in backfill(node, "start", "year", *YEAR)
        with node.process("receiver", "console"):  # with no worker, it cannot finish before the kill
            wait_for_images(count // 4)
            node.popen.kill()
    with node.process():
        with node.store.engine.begin() as connection:  # so as not to wait for the killed node's lease
            connection.execute(update(backfill_studies).values(lease_until=0))
        wait_until(lambda: "Cannot" in node.log(), "the node to miss Orthanc")
        with orthanc:
            wait_for_images(count // 2)
        with orthanc:
            assert f"{count} of {count} studies" in backfill(node, "resume", "year", "--wait")
            assert len(orthanc.get("/instances")) == len(rows(node.store, instances)) == count
    results = exported(node, "year")
    assert sorted(row["study_uid"] for row in results) == sorted(each.StudyInstanceUID for each in studies)
    assert all(row["state"] == "done" or (row["state"] == "skipped" and row["reason"]) for row in results)


@pytest.mark.parametrize("way", ["move", "get", "web"])
def test_a_reviewed_film_and_ct_are_fetched_again_after_their_jobs_are_purged(tmp_path, way):
    orthanc, node = orthanc_and_node(tmp_path, way)
    sources = {"KUB": [old_study(1)], "CT": old_ct()}
    with orthanc, node.scripted():
        for dataset in (*sources["KUB"], *sources["CT"]):
            orthanc.store(dataset)
        backfill(node, "start", "year", *YEAR, "--wait")
        cases = {case.modality: case for job in node.jobs() for case in [find_case(node.store, job.id).case]}
        for case in cases.values():
            review(node.store, case, "ann")
        assert purge(node.store, Retention(0, 0, review_days=1)) == 2
        assert not any(node.store.spool.images.iterdir())

        for modality, datasets in sources.items():
            files = fetched(node, cases[modality].job_id).files
            assert pixels_by_uid(map(pydicom.dcmread, files)) == pixels_by_uid(datasets)
        assert len(node.jobs()) == 2
        assert len(orthanc.get("/instances")) == sum(map(len, sources.values()))

        tidy_fetches(node.store, keep_s=0)
        for study in orthanc.get("/studies"):
            orthanc.request(f"/studies/{study}", method="DELETE")
        images = fetched(node, cases["KUB"].job_id)
        assert (images.state, images.files) == ("gone", ())
        assert "pacs" in images.reason


def pixels_by_uid(datasets):
    return {each.SOPInstanceUID: each.pixel_array.tobytes() for each in datasets}


@pytest.mark.parametrize("anyone_may_query", [False, True])
def test_an_orthanc_that_does_not_know_the_node_is_named_as_the_cause(tmp_path, anyone_may_query):
    with Orthanc(tmp_path / "pacs", settings={"DicomAlwaysAllowFind": anyone_may_query}) as orthanc:
        node = Node(tmp_path / "node", pacs=peer("PACS", orthanc.dicom_port))
        assert 'AE title "KUBNODE"' in backfill(node, "start", "year", *YEAR, status=1)


@contextmanager
def dcmqrscp(folder, port, node_port):
    folder.mkdir()
    (folder / "settings").write_text(DCMQRSCP.format(port=port, node_port=node_port, folder=folder))
    with subprocess.Popen([program("dcmqrscp"), "--config", folder / "settings"]) as server:
        try:
            echo = [program("echoscu"), "-aec", "PACS", "127.0.0.1", str(port)]
            wait_until(
                lambda: subprocess.run(echo, capture_output=True, check=False).returncode == 0, "dcmqrscp"
            )
            yield
        finally:
            server.terminate()


@pytest.mark.parametrize("way", ["move", "get"])
def test_two_commands_make_a_csv_from_dcmqrscp_with_no_node_running(tmp_path, way):
    port = free_port()
    node = Node(tmp_path / "node", pacs=peer("PACS", port, retrieve=way))
    with dcmqrscp(tmp_path / "pacs", port, node.port):
        files = [save(old_study(number), tmp_path / f"{number}.dcm") for number in (1, 2, 400)]
        subprocess.run([program("storescu"), "-aec", "PACS", "127.0.0.1", str(port), *files], check=True)
        said = backfill(node, "start", "year", *YEAR, "--modality", "CR,DX", "--wait")
    assert "pacs has 2 studies to fetch" in said
    assert "No result will be sent" in said
    found = [(row["accession_number"], row["study_date"], bool(row["job"])) for row in exported(node, "year")]
    assert found == [("ACC1", "2020-01-01", True), ("ACC2", "2020-01-02", True)]
    assert len(list((tmp_path / "pacs").glob("*.dcm"))) == 3
