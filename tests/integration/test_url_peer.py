"""A peer with a `url` is tested, watched and removed as one with an AE title is."""

import pytest

from kubnode.admin import peers
from kubnode.config import load_config
from tests.support.console import console, study, words_of
from tests.support.orthanc import Orthanc
from tests.support.programs import wait_until


@pytest.fixture
def orthanc(tmp_path):
    return Orthanc(tmp_path / "orthanc", plugins=["libOrthancDicomWeb.so"])


def test_a_url_peer_is_reported_down_then_tested_sent_to_and_removed(tmp_path, orthanc):
    room = {"ae_title": "CR1", "results_to": ["cloud"]}
    with console(tmp_path, room=room, cloud={"url": f"{orthanc.url}/dicom-web", "withdraw": True}) as node:
        wait_until(lambda: "The last call to peer cloud failed" in node.web.read("/"), "the call at start")
        assert [each.grade for each in peers.echo(load_config(node.file))] == ["FAIL"]
        node.send(study())
        wait_until(lambda: "with 3 objects waiting" in node.web.read("/"), "the waiting results")
        with orthanc:
            page = words_of(node.web.submit("/peers/cloud/echo"))
            assert all(words in page for words in ("answers STOW-RS", "answers QIDO-RS", "Rejection notes"))
            node.settled(1)
            assert len(orthanc.instances()) == 3 and "answering" in node.web.read("/peers")
        node.send(study())
        wait_until(lambda: "The last call to peer cloud failed" in node.web.read("/"), "a failed delivery")
        node.web.submit("/peers/cloud/pause", paused=True)
        node.edit('["cloud"]', "[]")
        wait_until(lambda: peers.read_waiting(node.store, "cloud").objects == 3, "the results to be put back")
        assert "Removed cloud" in words_of(node.web.submit("/peers/cloud/remove"))
        assert {each.state for each in node.jobs()[-1].deliveries} == {"cancelled"}
