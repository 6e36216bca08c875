"""A running node follows its settings file, and outlasts a full disk and its database's restart."""

from datetime import date
from types import SimpleNamespace

import pytest
from pydicom import uid
from structlog.testing import capture_logs

from kubnode.config import ConfigError, edit
from kubnode.service.roles import Role
from kubnode.store.tables import jobs, processes
from tests.support.jobs import rows
from tests.support.node import Archive, Node, film
from tests.support.programs import free_port, wait_until

ALL = ["SC", "SEG", "SR"]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Archive("PACS") as pacs, Archive("VNA") as vna:
        settings = {"node": {"silent": False}, "limits": {"free_disk_mib": 0}}
        with Node(tmp_path_factory.mktemp("node"), **settings, pacs=pacs.peer).scripted() as node:
            yield SimpleNamespace(node=node, pacs=pacs, vna=vna)


@pytest.fixture
def site(running):
    text = running.node.file.read_text()
    yield running
    running.node.file.write_text(text)


def analysed(node, dataset, calling_ae=None):
    node.send(dataset, calling_ae)
    return wait_until(lambda: (job := node.jobs()[-1]).state not in ("queued", "running") and job, "its job")


def test_a_peer_is_added_corrected_and_removed_with_no_restart(site):
    node, source = site.node, film()
    assert not node.sender("VNA").echo()
    edit.add_peer(node.file, "vna", site.vna.peer | {"port": free_port()})
    analysed(node, source, "VNA")
    wait_until(lambda: node.jobs()[-1].deliveries[0].reason, "a call to the wrong port")
    edit.update_peer(node.file, "vna", {"port": site.vna.port})
    node.settled(1)
    assert (site.vna.modalities(source), site.pacs.modalities(source)) == (ALL, [])
    edit.remove_peer(node.file, "vna")
    assert not node.sender("VNA").echo()


def test_a_paused_peer_may_still_send_and_its_results_wait(site):
    node, source = site.node, film()
    edit.update_peer(node.file, "pacs", {"paused": True})
    edit.add_peer(node.file, "vna", site.vna.peer)
    analysed(node, source)
    node.send(later := film(), "VNA")
    wait_until(lambda: site.vna.modalities(later) == ALL, "a later film's results elsewhere")
    assert {each.state for each in node.jobs()[-2].deliveries} == {"pending"}
    edit.update_peer(node.file, "pacs", {"paused": False})
    node.settled(1)
    assert site.pacs.modalities(source) == ALL


def test_a_silent_trial_sends_nothing_and_its_end_sends_nothing_old(site):
    node, (before, during, after) = site.node, (film() for _ in range(3))
    edit.update_peer(node.file, "pacs", {"paused": True})
    analysed(node, before)
    edit.set_silent(node.file, True)
    edit.update_peer(node.file, "pacs", {"paused": False})
    job = analysed(node, during)
    assert {each.state for each in node.settled(2)[-2].deliveries} == {"cancelled"}
    (row,) = rows(node.store, jobs, jobs.c.id == job.id)
    assert (job.summary["outcome"], job.deliveries, row["silent"]) == ("stones", (), True)
    assert (node.store.spool.attempts / row["folder"] / "sc.dcm").exists()

    edit.set_silent(node.file, False)
    node.send(after)
    node.settled(3)
    assert [site.pacs.modalities(each) for each in (before, during, after)] == [[], [], ALL]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[node\n", "not valid TOML"),
        ("", "is empty"),
        ("\n", "is empty"),
        ("\ufeff# The settings\r\n[node]\r\n# silent = true\r\n", "only comments"),
        ("[node]\nsilnt = true", "did you mean silent?"),
    ],
)
def test_a_broken_edit_leaves_the_last_good_settings_in_force(site, text, fault):
    node, good = site.node, site.node.running.config()
    with capture_logs() as logs:
        node.file.write_text(text)
        assert node.running.config() is good
    assert node.sender().echo() and not node.sender("STRANGER").echo()
    assert [fault in line["reason"] for line in logs if "settings" in line["event"]] == [True]
    node.running.report()
    assert fault in rows(node.store, processes)[0]["faults"][0]


def test_an_edit_that_removes_every_peer_waits_for_a_restart_and_ends_no_trial(site):
    node, source = site.node, film()
    whole = node.file.read_text()
    cut_short = whole[: whole.index("[peers")]
    node.file.write_text(cut_short)
    analysed(node, source)
    node.settled(1)
    assert site.pacs.modalities(source) == ALL
    assert not node.sender("STRANGER").echo()
    assert node.running.config.fault == "A restart is needed for the removal of every peer."

    edit.set_silent(node.file, True)
    assert node.running.config().node.silent
    node.file.write_text(cut_short)
    assert node.running.config().node.silent


def test_a_setting_that_is_read_at_start_says_that_it_needs_a_restart(site):
    site.node.edit(f"port = {site.node.port}", "port = 1\nmax_study_age_days = 30")
    assert site.node.running.config().node.port == site.node.port
    assert site.node.running.config.fault == "A restart is needed for node.port."

    prior = analysed(site.node, film(StudyDate="20010101"))
    assert (prior.state, prior.deliveries) == ("skipped", ())
    assert "max_study_age_days" in prior.reason
    assert analysed(site.node, film(StudyDate=f"{date.today():%Y%m%d}")).state == "done"


def test_a_full_disk_says_try_later_frees_delivered_work_and_recovers_unaided(site):
    node, source = site.node, film()
    job = analysed(node, film())
    node.settled(1)
    node.edit("free_disk_mib = 0", f"free_disk_mib = {10**12}")
    with node.association(uid.ComputedRadiographyImageStorage) as store:
        assert store(source) == {0xA700}
        assert "disk" in node.running.faults()[0]
        wait_until(lambda: rows(node.store, jobs, jobs.c.id == job.id)[0]["cleared_at"], "its files to go")
        node.edit(f"free_disk_mib = {10**12}", "free_disk_mib = 0")
        assert store(source) == {0}
    node.settled(1)
    assert site.pacs.modalities(source) == ALL
    assert (node.running.faults(), list(node.store.spool.incoming.iterdir())) == ([], [])


def test_roles_apart_outlast_a_restart_of_postgres(tmp_path, postgres_server, postgres_url):
    first, second = film(), film()
    with Archive() as pacs:
        options = {"port": free_port(), "node": {"database": postgres_url}, "pacs": pacs.peer}
        receiver, worker, sender = (Node(tmp_path, **options) for _ in range(3))
        with receiver.scripted(Role.RECEIVER), worker.scripted(Role.WORKER), sender.scripted(Role.SENDER):
            assert sorted(row["roles"] for row in rows(receiver.store, processes)) == [
                ["receiver"],
                ["sender"],
                ["worker"],
            ]
            with receiver.association(uid.ComputedRadiographyImageStorage) as store:
                assert store(first) == {0}
                receiver.settled(1)
                postgres_server.stop()
                try:
                    assert store(second) == {0xA700}
                finally:
                    postgres_server.start()
                assert store(second) == {0}
            assert [job.state for job in receiver.settled(2)] == ["done", "done"]
            assert len(list(receiver.store.spool.images.iterdir())) == 2
    assert len({each.SOPInstanceUID for each in pacs.stored}) == 6


def test_a_start_waits_for_the_database_and_a_fault_later_in_it_gets_one_line(
    tmp_path, postgres_server, postgres_url, monkeypatch
):
    node = Node(tmp_path, node={"database": postgres_url})
    postgres_server.stop()
    # It comes back in the first pause between tries, and goes again once it has been opened.
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda seconds: postgres_server.start())
    monkeypatch.setattr("kubnode.service.node.time", clock)
    monkeypatch.setattr("kubnode.store.processes.register", lambda *arguments: postgres_server.stop())
    try:
        with (
            pytest.raises(ConfigError, match=r"^node.database: cannot open") as error,
            node.scripted(Role.SENDER),
        ):
            pass
    finally:
        postgres_server.start()
    assert node.data_dir.joinpath("spool").exists() and "\n" not in str(error.value)
