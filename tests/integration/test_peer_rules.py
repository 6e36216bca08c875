"""A sender's `skip` and `only` rules, and a destination that takes positive results only."""

import pytest
from pydicom import Dataset
from pydicom.uid import generate_uid

from kubnode.config import Peer
from kubnode.dicom.read.rules import excluding_rule
from kubnode.store.tables import open_associations, studies
from tests.support.console import ConsoleNode, study
from tests.support.jobs import let_time_pass, rows
from tests.support.node import Archive
from tests.support.programs import wait_until
from tests.support.series import ct_series

RULES = {"skip": {"description": ["*hip*"]}, "only": {"station": ["ROOM?", "CT [1]"]}}


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        ({"StationName": "room1", "StudyDescription": "KUB"}, None),
        ({"StationName": "CT [1]"}, None),
        ({"StationName": "ROOM1", "SeriesDescription": "Left HIP"}, '"*hip*" in peers.pacs.skip.description'),
        ({"StationName": "ROOM12"}, "peers.pacs.only.station"),
        ({}, "peers.pacs.only.station"),
    ],
)
def test_patterns_match_whole_values_in_any_case(values, rule):
    header = Dataset()
    header.update(values)
    reason = excluding_rule(header, "pacs", Peer(ae_title="PACS", **RULES))
    assert rule in reason if rule else reason is None


def test_an_answer_to_a_query_is_not_excluded_for_what_it_lacks():
    assert excluding_rule(Dataset(), "pacs", Peer(ae_title="PACS", **RULES), is_complete=False) is None


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Archive() as pacs, Archive("VNA") as vna:
        node = ConsoleNode(
            tmp_path_factory.mktemp("node"),
            node={"quiet_s": 1000},
            pacs=pacs.peer | {"skip": RULES["skip"], "send": "positive", "results_to": ["pacs", "vna"]},
            vna=vna.peer,
        )
        node.pacs, node.vna = pacs, vna
        with node.scripted():
            yield node


def test_a_film_that_a_rule_skips_sends_nothing(node):
    film = study(StudyDescription="XR Hip")
    job = node.analysed(film)
    assert (job.state, job.reason) == (
        "skipped",
        'A rule: it matches "*hip*" in peers.pacs.skip.description.',
    )
    assert not job.deliveries and not node.vna.modalities(film)


@pytest.mark.parametrize("order", [1, -1])
def test_a_rule_skips_one_ct_series_and_leaves_the_other_whichever_comes_last(node, order):
    uid, before = generate_uid(), len(node.jobs())
    series = [ct_series(StudyInstanceUID=uid, SeriesDescription=name) for name in ("Hip", "Stones")]
    with node.association(series[0][0].SOPClassUID) as store:
        assert store(*(each for slices in series[::order] for each in slices)) == {0}
    wait_until(lambda: not rows(node.store, open_associations), "the association to be noted as ended")
    let_time_pass(node.store, 1001, studies)
    skipped, done = sorted(node.settled(before + 2)[before:], key=lambda job: job.state, reverse=True)
    assert (skipped.reason[:7], skipped.deliveries, done.state) == ("A rule:", (), "done")
    (report,) = (each for each in node.pacs.stored if each.StudyInstanceUID == uid and each.Modality == "SR")
    cited = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert series[1][0].SeriesInstanceUID in [each.SeriesInstanceUID for each in cited]


def test_a_negative_is_kept_from_a_peer_that_takes_positives_only(node):
    film = study("negative")
    job = node.analysed(film)
    assert (job.state, job.reason) == ("done", "Not sent to pacs, which takes positive results only.")
    assert not node.pacs.modalities(film) and "SC" in node.vna.modalities(film)
    assert node.analysed(film).reason.startswith("A resend") and not node.pacs.modalities(film)


def test_a_negative_that_revises_a_positive_is_sent_all_the_same(node):
    film = study()
    positive = node.analysed(film)
    same = (
        "PatientName",
        "PatientID",
        "AccessionNumber",
        "StudyInstanceUID",
        "SeriesInstanceUID",
        "SOPInstanceUID",
    )
    revised = node.analysed(study("negative", **{key: film[key].value for key in same}))
    assert revised.outcome == "no_stone_detected" and node.jobs()[positive.id - 1].replaced_by == revised.id
    assert ("pacs", "sc", "sent") in [(each.peer, each.kind, each.state) for each in revised.deliveries]
