"""From a film to a RIS, with python-hl7's MLLP server as the RIS."""

import pytest
from typer.testing import CliRunner

from kubnode.admin.replaced import count_replaced
from kubnode.cli import app
from kubnode.config import Config, load_config
from kubnode.hl7 import mllp
from kubnode.queue import withdrawal
from kubnode.service.hl7_peer import settle_replaced
from tests.support.console import console, echoing_archive, study, words_of
from tests.support.films import changed
from tests.support.node import Node, peer
from tests.support.postgres import postgres
from tests.support.programs import wait_until
from tests.support.ris import Ris, observations, report
from tests.support.series import ct_series, enhanced


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with echoing_archive() as pacs, Ris() as ris, Ris() as positives:
        peers = {"pacs": pacs.peer, "ris": ris.peer, "urology": positives.peer | {"send": "positive"}}
        with console(tmp_path_factory.mktemp("node"), **peers) as node:
            node.pacs, node.ris, node.positives = pacs, ris, positives
            yield node


def under(ris, source):
    """The messages about that order."""
    order = (source.PatientID, source.AccessionNumber)
    return [each for each in ris.messages if (each["PID.F3"], each["OBR.F3"]) == order]


def statuses(ris, source):
    return [(each["OBR.F25"], each["OBX.F11"]) for each in under(ris, source)]


def nothing_is_left_to_withdraw(node, number):
    def is_settled():
        return all(each.removed_at for each in node.jobs()[number - 1].results if each.peer != "pacs")

    return wait_until(is_settled, "the replaced messages to be settled")


def test_two_lines_send_each_result_once_to_the_ris_and_still_to_the_pacs(site):
    job = site.analysed(source := study())
    site.analysed(source)
    (message,) = under(site.ris, source)
    assert report(message).endswith(job.report)
    assert observations(message, "long_axis_mm") == ["8.0"]
    assert site.pacs.modalities(source) == ["SC", "SEG", "SR"]
    assert "ris HL7 message sent" in site.web.read(f"/jobs/{job.id}")


def test_a_negative_is_kept_from_a_peer_that_takes_positives_only(site):
    site.analysed(source := study("negative"))
    assert "No stone detected" in report(under(site.ris, source)[0])
    assert under(site.positives, source) == []


def test_a_second_film_s_negative_does_not_hide_the_first_film_s_stone(site):
    site.analysed(first := study())
    names = ("PatientID", "PatientName", "AccessionNumber", "StudyInstanceUID")
    site.analysed(study("negative", **{name: first.get(name) for name in names}))
    latest = under(site.ris, first)[1]
    assert observations(latest, "outcome") == ["stones", "no_stone_detected"]
    assert "8 mm stone" in report(latest)


@pytest.mark.parametrize("change", [{"PatientName": "Married^Name"}, {"ImagerPixelSpacing": [1.9, 1.9]}])
def test_a_replaced_result_is_corrected_in_its_order(site, change):
    job = site.analysed(source := study())
    site.analysed(changed(source, **change))
    nothing_is_left_to_withdraw(site, job.id)
    assert statuses(site.ris, source) == [("P", "P"), ("C", "C")]
    assert observations(under(site.ris, source)[1], "outcome") == ["stones"]


@pytest.mark.parametrize("key", ["PatientID", "AccessionNumber"])
def test_a_result_that_moves_is_withdrawn_from_its_first_order(site, key):
    job = site.analysed(wrong := study())
    site.analysed(right := changed(study(), **{each.keyword: each.value for each in wrong} | {key: "RIGHT"}))
    nothing_is_left_to_withdraw(site, job.id)
    assert statuses(site.ris, wrong) == statuses(site.positives, wrong) == [("P", "P"), ("C", "W")]
    assert statuses(site.ris, right) == [("P", "P")]
    assert "RIGHT" not in str(under(site.ris, wrong)[1]) and "mm" not in report(under(site.ris, wrong)[1])
    page = site.web.read(f"/jobs/{job.id}")
    assert "ris HL7 withdrawal sent" in page and "Rejection note" not in page


def test_a_copy_is_withdrawn_only_once_an_archive_shows_that_its_image_has_moved(site):
    pixels = (first := study()).PixelData
    first.PixelData = pixels[2:] + pixels[:2]
    job = site.analysed(first)
    site.analysed(study(PixelData=first.PixelData))
    settle_replaced(site.store, "ris")
    assert [each.kind for each in site.finished(job.id).deliveries if each.peer == "ris"] == ["oru"]
    with site.store.engine.begin() as connection:
        (at_pacs,) = (
            each for each in withdrawal.unsettled_at(connection, "pacs") if each.job["id"] == job.id
        )
        withdrawal.record_misfiled(connection, at_pacs)
    nothing_is_left_to_withdraw(site, job.id)
    assert statuses(site.ris, first) == [("P", "P"), ("C", "W")]


def test_ae_refuses_the_message_until_it_is_sent_again(site):
    site.ris.answers = ["AE"]
    job = site.analysed(source := study())
    assert [each.state for each in job.deliveries if each.peer == "ris"] == ["refused"]
    assert "AE (application error)" in site.web.read(f"/jobs/{job.id}")
    site.web.submit(f"/jobs/{job.id}/resend")
    wait_until(lambda: len(under(site.ris, source)) == 2, "the message again")
    assert {each.state for each in site.finished(job.id).deliveries} == {"sent"}


def test_the_feed_gives_each_new_result_once(site):
    cursor = site.web.api("/results", limit=500).json()["cursor"]
    first = site.analysed(source := study())
    site.analysed(source)
    second = site.analysed(changed(source, PatientID="OTHER"))
    page = site.web.api("/results", cursor=cursor, limit=1).json()
    rest = site.web.api("/results", cursor=page["cursor"]).json()
    told = [(each["id"], each["replaces"]) for each in page["results"] + rest["results"]]
    assert [number for number, _ in told] == [first.id, second.id] and first.id in told[1][1]
    assert (page["more"], rest["more"], rest["results"][0]["report"]) == (True, False, second.report)
    assert site.web.api("/results", cursor=rest["cursor"]).json() == rest | {"results": []}
    assert site.web.api("/results", cursor=10**30).status_code == 400
    assert site.web.api("/results", token="wrong").status_code == 401


def test_the_console_and_the_commands_show_test_and_add_an_hl7_peer(site):
    def run(*words):
        return CliRunner().invoke(app, [*words, "--config", str(site.file)]).output

    address = site.ris.peer["hl7"]
    assert address in site.web.read("/peers") and "ris" in site.web.read("/")
    assert "accepts a connection" in words_of(site.web.submit("/peers/ris/echo"))
    assert "results of images from pacs" in " ".join(run("peers", "echo", "ris").split())
    assert ["ris", "HL7", address, "oru"] in [line.split()[:4] for line in run("peers", "list").splitlines()]
    form = {"name": "form", "results_to": ".", "results": "sc", "results_from": "[]"}
    assert "MLLP address: " in words_of(site.web.submit("/peers/new", hl7="127.0.0.1", **form))
    assert "from nobody yet" in words_of(site.web.submit("/peers/new", hl7=address, **form))
    assert 'value="[]"' in site.web.get("/peers/form/edit").text
    assert "from pacs" in run("peers", "add", "command", "--hl7", address, "--results-from", "pacs")
    assert load_config(site.file).senders_to("command") == ["pacs"]
    assert "Removed" in run("peers", "remove", "command")


def test_a_message_arrives_through_ar_silence_a_wrong_ack_and_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(mllp, "ACK_TIMEOUT_S", 3)
    ris = Ris("AR", "silence", "other ID", *["silence"] * 100)
    node = Node(tmp_path, room={"ae_title": "CR1", "results_to": ["ris"]}, ris=ris.peer)
    with ris, node.scripted():
        node.send(study())
        ris.received(4)
    ris.answers = []
    with ris, node.scripted():
        (job,) = node.settled(1)
        with node.store.reading() as connection:
            assert count_replaced(connection) == 0
    assert [each.state for each in job.deliveries] == ["sent"]
    assert len(ris.messages) > 4 and len({each["MSH.F10"] for each in ris.messages}) == 1


def test_on_postgres_a_ct_s_result_is_sent_and_then_withdrawn(tmp_path):
    ct = changed(enhanced(ct_series()), PatientID="WRONG", AccessionNumber="CT-1")
    with postgres() as server, echoing_archive() as pacs, Ris() as ris:
        settings = {"database": server("kubnode"), "quiet_s": 0}
        with console(tmp_path, node=settings, pacs=pacs.peer, ris=ris.peer) as node:
            node.send(ct)
            (job,) = node.settled(1)
            node.send(changed(ct, PatientID="RIGHT"))
            nothing_is_left_to_withdraw(node, job.id)
            node.settled(2)
            assert [each["replaces"] for each in node.web.api("/results").json()["results"]] == [[], [1]]
    assert job.stones and report(ris.messages[0]).endswith(job.report)
    assert observations(ris.messages[0], "mean_hu") == [str(each["mean_hu"]) for each in job.stones]
    assert statuses(ris, ct) == [("P", "P")]
    assert statuses(ris, changed(ct, PatientID="WRONG")) == [("P", "P"), ("C", "W")]


def test_a_trial_s_result_reaches_neither_the_ris_nor_the_feed(tmp_path):
    with echoing_archive() as pacs, Ris() as ris:
        with console(tmp_path, node={"silent": True}, pacs=pacs.peer, ris=ris.peer) as node:
            assert node.analysed(study()).deliveries == ()
            assert node.web.api("/results").json()["results"] == []
        assert ris.messages == []


def test_a_ris_gets_the_results_of_every_sender_unless_it_names_some():
    senders = {
        "pacs": peer("PACS", 104),
        "room": {"ae_title": "CR1", "results_to": ["pacs"]},
        "research": {"ae_title": "LAB", "results_to": []},
    }
    peers = {"ris": {"hl7": "127.0.0.1:2575"}, "ward": {"hl7": "[::1]:2575", "results_from": ["room"]}}
    config = Config(peers=senders | peers)
    assert config.routes("pacs") == {"pacs": ["sc", "seg", "sr"], "ris": ["oru"]}
    assert [config.senders_to(name) for name in peers] == [["pacs", "room"], ["room"]]
    assert config.peers["ward"].hl7_address == ("::1", 2575)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"hl7": "127.0.0.1:70000"}, "not a host and a port"),
        ({"ae_title": "RIS"}, "ae_title is not for a peer with hl7"),
        ({"priors": True}, "priors is not for a peer with hl7"),
        ({"results_from": ["absent"]}, "no peer called 'absent'"),
        ({"tls": True}, "first give the node its certificate"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, words):
    with pytest.raises(ValueError, match=words):
        Config(peers={"ris": {"hl7": "127.0.0.1:2575"} | keys})
