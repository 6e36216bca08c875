"""Retry, resend, delete and the removal of a peer, on SQLite and on Postgres."""

import pytest

from kubnode.admin import peers, trial
from kubnode.admin.audit import trail
from kubnode.admin.jobs import ActionError, delete, resend, retry
from kubnode.admin.search import Filters, arriving, find_job, matching_numbers
from kubnode.config import ConfigError, load_config
from kubnode.config.edit import add_peer, set_silent
from kubnode.config.edit import remove_peer as remove_from_file
from kubnode.dicom.read.ct.slices import describe
from kubnode.queue.attempts import claim_job
from kubnode.queue.deliveries import claim_batch
from kubnode.queue.jobs import InstanceRecord, JobOptions
from kubnode.queue.leases import LeaseLost
from kubnode.queue.series import close_study
from kubnode.queue.studies import ReceivedSlice, StudyTimeouts, add_to_study, next_quiet_study
from kubnode.service.studies import plan
from tests.support.jobs import SUBJECT, analyse, bytes_under, commit, deliver, queue
from tests.support.node import Node, peer
from tests.support.series import ct_series


@pytest.fixture
def config(tmp_path):
    return load_config(Node(tmp_path / "node", pacs=peer("PACS", 104), vna=peer("VNA", 105)).file)


def states(store, number):
    return [(each.peer, each.state) for each in find_job(store, number).job.deliveries]


def test_a_retry_analyses_a_failed_job_again_for_the_peers_that_remain(store, config):
    analyse(store, "not analysed", "failed", pacs=["sc"], vna=["sc"])
    deliver(store)
    deliver(store, peer="vna")
    retry(store, remove_from_file(config.file, "vna"), 1, "Ada")
    with pytest.raises(ActionError, match="It is queued"):
        retry(store, config, 1, "Ada")
    assert commit(store, claim_job(store), "stones")[0] == "done"
    assert states(store, 1)[2:] == [("pacs", "pending")]
    assert ("retried", "Ada") in [(entry.action, entry.party) for entry in trail(store, job_id=1)]

    deliver(store)
    assert resend(store, config, 1, "Ada") == 1
    assert [each.sop_instance_uid for each in claim_batch(store, "pacs").deliveries] == ["stones.sc"]


def test_a_resend_sends_the_same_objects_and_only_those_asked_for(store, config):
    analyse(store, sender="room1", pacs=["sc"], vna=["sc"])
    with pytest.raises(ActionError, match="already waiting"):
        resend(store, config, 1, "Ada")
    deliver(store)
    deliver(store, "refused", "vna")
    assert resend(store, config, 1, "Ada") == 1
    assert states(store, 1) == [("pacs", "sent"), ("vna", "pending")]
    deliver(store, peer="vna")
    assert resend(store, config, 1, "Ada", peer="PACS") == 1
    assert states(store, 1) == [("pacs", "pending"), ("vna", "sent")]
    deliver(store)
    assert resend(store, config, 1, "Ada", peer="room1") == 2
    with pytest.raises(ActionError, match="no such job"):
        resend(store, config, 2, "Ada")


def test_what_must_not_reach_a_peer_is_not_resent(store, config):
    analyse(store, "wrong patient", uid="1.2.3")
    deliver(store)
    analyse(store, "corrected", uid="1.2.3")
    deliver(store, "refused")
    analyse(store, "corrected", uid="1.2.3")
    deliver(store)
    analyse(store, "trial", terms=JobOptions(silent=True))
    for number, reason in ((1, "Job 2 has replaced it"), (2, "Another job has"), (4, "silent trial")):
        with pytest.raises(ActionError, match=reason):
            resend(store, config, number, "Ada")
    with pytest.raises(ActionError, match="The node is in a silent trial"):
        resend(store, set_silent(config.file, True), 3, "Ada")
    assert claim_batch(store, "pacs") is None


def test_a_delete_stops_the_work_and_leaves_no_detail(store, settings, config):
    analyse(store, outcome="failed")
    queue(store)
    queue(store)
    running = claim_job(store)
    assert SUBJECT.patient_name.encode() in bytes_under(settings.data_dir)

    assert delete(store, [1, 2, 3, 99], "Ada") == 3
    with pytest.raises(LeaseLost):
        commit(store, running)
    assert claim_job(store) is None and claim_batch(store, "pacs") is None
    assert SUBJECT.patient_name.encode() not in bytes_under(settings.data_dir)
    assert find_job(store, 3).job.patient_name is None
    for act in (retry, resend):
        with pytest.raises(ActionError, match="no longer kept"):
            act(store, config, 1, "Ada")


def test_a_ct_is_found_while_it_arrives_and_only_its_chosen_series_is_retried(store, config):
    def receive(datasets):
        for dataset in datasets:
            file = store.spool.new_image()
            file.touch()
            uids = dataset.SOPInstanceUID, dataset.SeriesInstanceUID, dataset.StudyInstanceUID
            instance = InstanceRecord("pacs", "PACS", "127.0.0.1", dataset.SOPClassUID, *uids)
            image = ReceivedSlice(file, instance, describe(dataset).to_json(), "association", "process")
            add_to_study(
                store, image, SUBJECT, {"pacs": ["sc"]}, JobOptions(skip="A prior."), StudyTimeouts(quiet_s=0)
            )

    axial = ct_series(range(0, -60, -6), SliceThickness=6)
    receive([*axial, *ct_series([0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])])
    for text in (SUBJECT.accession_number, axial[0].SeriesInstanceUID, axial[0].StudyInstanceUID):
        assert [study.images for study in arriving(store, Filters(text=text, peer="pacs"))] == [11]
    assert arriving(store, Filters(text="quimby", partial=True)) and not arriving(
        store, Filters(text="quimby")
    )
    assert not arriving(store, Filters(text="another")) and not arriving(store, Filters(state="failed"))

    study = next_quiet_study(store, StudyTimeouts(quiet_s=0))
    both = close_study(store, study, plan(study)[0])
    [chosen] = matching_numbers(store, Filters(uid=axial[0].SeriesInstanceUID))
    [localizer] = set(both) - {chosen}
    assert not arriving(store, Filters())
    with pytest.raises(ActionError, match="not a series that the node would choose"):
        retry(store, config, localizer, "Ada")
    retry(store, config, chosen, "Ada")
    assert len(claim_job(store).images) == 10

    receive(ct_series([-60]))
    with pytest.raises(ActionError, match="more of their study is arriving"):
        delete(store, both, "Ada")


def test_removing_a_peer_cancels_its_results_and_no_others(store, config):
    analyse(store, pacs=["sc"], vna=["sc"])
    config.file.chmod(0o444)
    with pytest.raises(ConfigError, match="read-only"):
        peers.remove(store, config, "vna", "Ada")
    assert states(store, 1) == [("pacs", "pending"), ("vna", "pending")]

    config.file.chmod(0o644)
    assert peers.remove(store, config, "VNA", "Ada").cancelled.objects == 1
    assert states(store, 1) == [("pacs", "pending"), ("vna", "cancelled")]
    assert list(load_config(config.file).peers) == ["pacs"]


def test_another_archive_under_a_removed_peers_name_gets_none_of_its_patients(store, config):
    def replace_pacs(*address):
        peers.remove(store, load_config(config.file), "pacs", "Ada")
        return add_peer(config.file, "pacs", peer(*address))

    analyse(store, "stones", pacs=["sc"])
    analyse(store, "not analysed", "failed", pacs=["sc"])
    other = replace_pacs("OTHER", 104)
    with pytest.raises(ActionError, match="another system"):
        resend(store, other, 1, "Ada")
    retry(store, other, 2, "Ada")
    commit(store, claim_job(store), "second try")
    assert claim_batch(store, "pacs") is None

    assert resend(store, replace_pacs("PACS", 4242), 1, "Ada") == 1


def test_each_change_to_the_settings_is_audited_and_a_refused_one_is_not(store, config):
    peers.add(store, config, "Room1", peer("CR1", 106), "Ada")
    peers.update(store, config, "vna", {"port": 107}, "Ada")
    for paused in (True, False):
        peers.set_paused(store, config, "pacs", paused, "Ada")
    trial.start(store, config, "Ada")
    assert load_config(config.file).node.silent
    trial.end(store, config, "Ada")
    for name in ("pacs", "bad\0name"):
        with pytest.raises(ConfigError):
            peers.add(store, config, name, peer("OTHER", 108), "Ada")
    assert [(entry.action, entry.peer) for entry in trail(store)] == [
        ("peer added", "room1"),
        ("peer edited", "vna"),
        ("peer paused", "pacs"),
        ("peer resumed", "pacs"),
        ("silent trial started", None),
        ("silent trial ended", None),
    ]
