"""A CT study is read and analysed before it is quiet, and a finished thin series does not wait as long."""

import ctypes
import os
import random
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydicom import uid
from pynetdicom import AE, evt
from sqlalchemy import update

from kubnode import pipeline
from kubnode.config import load_config
from kubnode.dicom.net.sockets import tune
from kubnode.interruption import checkpoint
from kubnode.pipeline.models import Models
from kubnode.queue.attempts import claim_job
from kubnode.queue.early import hold, hold_studies, is_free_for
from kubnode.queue.replacement import WAITING
from kubnode.service import early, early_cache
from kubnode.service.inference_process import InferenceProcess
from kubnode.service.node import running_node
from kubnode.service.roles import Role
from kubnode.store.tables import jobs, open_associations, studies
from tests.support.jobs import let_time_pass, rows
from tests.support.node import Archive, Node, ScriptedModel, film
from tests.support.programs import wait_until
from tests.support.series import Thresholder, ct_series, enhanced

QUIET_S = 500  # so that no machine is too slow. The tests move the clock
TRACT_SLICES = 20
HANGS_HU, CRASHES_HU = 42, 43


class NotingModel(Thresholder):
    """It notes each analysis in a file. The urinary tract needs `TRACT_SLICES`."""

    def analyze(self, volume):
        with Path(os.environ["ANALYSES"]).open("a") as notes:
            notes.write(f"{len(volume.hu)}\n")
        while (volume.hu == HANGS_HU).any():
            checkpoint()
            time.sleep(0.01)
        if (volume.hu == CRASHES_HU).any():
            ctypes.string_at(0)
        partial = len(volume.hu) < TRACT_SLICES
        return replace(super().analyze(volume), not_assessed=("bladder",) * partial, partial=partial)


def noting_models():
    return Models(ScriptedModel, NotingModel)


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def running(request, tmp_path_factory):
    settings = {"quiet_s": QUIET_S}
    if request.param == "postgres":
        settings["database"] = request.getfixturevalue("postgres_server")("early")
    folder, idle_steps, step = tmp_path_factory.mktemp("node"), [], early.EarlyAnalysis.step

    def noted_step(self, is_job_due):
        started = time.monotonic()
        if not (worked := step(self, is_job_due)):
            idle_steps.append(started)
        return worked

    with Archive() as pacs, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANALYSES", str(folder / "analyses"))
        patch.setattr(early.EarlyAnalysis, "step", noted_step)
        patch.setattr(early, "PAUSE_S", -1)
        node = Node(folder, node=settings, pacs=pacs.peer)
        with running_node(load_config(node.file), tuple(Role), InferenceProcess(noting_models)) as served:
            node.store = served.store
            yield SimpleNamespace(node=node, pacs=pacs, notes=folder / "analyses", idle_steps=idle_steps)


@pytest.fixture
def site(running):
    running.notes.write_text("")
    running.pacs.stored.clear()
    yield running
    with running.node.store.engine.begin() as connection:
        connection.execute(update(studies).values(due_at=None, in_parts=False, interrupted=False))


def thin(count=24, step_mm=1.5, **attributes):
    own = {"StudyInstanceUID": uid.generate_uid(), "SliceThickness": step_mm, "AcquisitionTime": "120000"}
    heights = [-12 - step_mm * at for at in range(count)]
    return ct_series(heights, shape=(37, 60), spacing=(3, 4.5), **own | attributes)


def send(site, *associations):
    """Returns when the worker has done all that it does early."""
    for datasets in associations:
        with site.node.association(datasets[0].SOPClassUID) as store:
            assert store(*datasets) == {0}
    let_the_worker_finish(site)


def let_the_worker_finish(site):
    wait_until(lambda: not rows(site.node.store, open_associations), "the associations to end")
    wait_for_an_idle_step(site)


def wait_for_an_idle_step(site):
    now = time.monotonic()
    wait_until(lambda: site.idle_steps and site.idle_steps[-1] > now, "the worker to be idle")


def analyses(site):
    return [int(line) for line in site.notes.read_text().split()]


def is_released(site):
    latest = rows(site.node.store, studies)[-1:]
    return any(study.due_at - study.last_image_at < QUIET_S / 2 for study in latest)


def finish(site, seconds=6 * QUIET_S + 1):
    let_time_pass(site.node.store, seconds, studies)
    wait_until(lambda: not rows(site.node.store, studies, studies.c.due_at.is_not(None)), "the study's jobs")
    site.node.settled(1)


def contents(objects):
    """A UID derives from the source's pixels and geometry."""
    return sorted((each.SOPInstanceUID, each.get("PixelData")) for each in objects)


def assert_gave_only_the_plain_result(site, datasets):
    whole = Thresholder((("not_assessed", ()),))
    plain = pipeline.process_series(datasets, whole, ("sc", "seg", "sr"))
    assert contents(site.pacs.stored) == contents(plain.objects.values())
    done = [job for job in site.node.jobs() if job.state == "done"]
    assert max(done, key=lambda job: job.id).summary["stones"] == plain.summary()["stones"]


@pytest.mark.parametrize("form", [list, lambda datasets: datasets[::-1], lambda each: [enhanced(each)]])
def test_a_finished_thin_series_waits_a_sixth_of_the_quiet_time_and_is_analysed_once(site, form):
    datasets = form(thin())
    send(site, datasets)
    assert is_released(site)
    assert not site.pacs.stored
    finish(site, QUIET_S / 6 + 1)
    assert_gave_only_the_plain_result(site, datasets)
    assert analyses(site).count(24) == 1


def test_a_thick_series_waits_and_its_job_finds_the_result_ready(site):
    datasets = thin(step_mm=2)
    send(site, datasets)
    assert analyses(site)[-1] == 24
    assert not is_released(site)
    finish(site)
    assert_gave_only_the_plain_result(site, datasets)
    assert analyses(site).count(24) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: thin(TRACT_SLICES - 1),
        lambda: thin(ImageType=["DERIVED", "SECONDARY", "AXIAL"]),
        lambda: thin(ConvolutionKernel="BONE"),
        lambda: thin(PixelSpacing=[3, 3]),
        lambda: thin()[2:],
        lambda: [each for at, each in enumerate(thin()) if at != 9],
    ],
    ids=["partial", "derived", "sharp", "narrow", "without its first slices", "with a gap"],
)
def test_any_other_series_waits(site, make):
    send(site, make())
    assert not is_released(site)


def test_a_partial_negative_that_is_ready_early_still_waits_for_the_rest(site):
    datasets = thin()
    send(site, datasets[:10])
    assert analyses(site)[-1] == 10
    let_time_pass(site.node.store, QUIET_S + 1, studies)
    wait_until(lambda: rows(site.node.store, jobs, jobs.c.reason == WAITING), "the job to wait")
    assert not site.pacs.stored
    send(site, datasets[10:])
    finish(site)
    assert_gave_only_the_plain_result(site, datasets)


def test_a_pause_on_an_open_association_releases_nothing(site):
    datasets = thin()
    with site.node.association(uid.CTImageStorage) as store:
        store(*datasets[:TRACT_SLICES])
        wait_until(lambda: TRACT_SLICES in analyses(site), "the early analysis")
        wait_for_an_idle_step(site)
        assert not is_released(site)
        store(*datasets[TRACT_SLICES:])
    let_the_worker_finish(site)
    assert is_released(site)
    finish(site, QUIET_S / 6 + 1)
    assert_gave_only_the_plain_result(site, datasets)


def test_a_thin_series_after_a_thick_one_gives_the_only_result(site):
    datasets = thin(SeriesNumber=3)
    send(site, thin(21, 1.7, StudyInstanceUID=datasets[0].StudyInstanceUID))
    assert analyses(site)[-1] == 21
    assert not is_released(site)
    send(site, datasets)
    assert is_released(site)
    finish(site, QUIET_S / 6 + 1)
    assert_gave_only_the_plain_result(site, datasets)


def test_a_localizer_that_follows_causes_no_second_analysis(site):
    datasets = thin()
    send(site, datasets)
    localizer = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    send(site, thin(1, StudyInstanceUID=datasets[0].StudyInstanceUID, SeriesNumber=1, ImageType=localizer))
    assert is_released(site)
    finish(site, QUIET_S / 6 + 1)
    assert_gave_only_the_plain_result(site, datasets)
    assert analyses(site).count(24) == 1


def test_an_aborted_series_waits(site):
    entity = AE("PACS")
    entity.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
    handlers = [(evt.EVT_CONN_OPEN, tune)]
    association = entity.associate("127.0.0.1", site.node.port, ae_title="KUBNODE", evt_handlers=handlers)
    assert {association.send_c_store(each).Status for each in thin()} == {0}
    association.abort()
    let_the_worker_finish(site)
    assert not is_released(site)


@pytest.mark.parametrize("size", [1, 8])
def test_a_series_in_chunks_waits_and_gives_one_result(site, size):
    datasets = thin()
    shuffled = random.Random(0).sample(datasets, len(datasets))
    send(site, *(shuffled[at : at + size] for at in range(0, len(shuffled), size)))
    assert not is_released(site)
    finish(site)
    assert_gave_only_the_plain_result(site, datasets)


def test_a_second_chunk_restores_the_wait_and_its_sender_gets_no_more_early_results(site):
    datasets = thin()
    send(site, datasets[:TRACT_SLICES])
    assert is_released(site)
    send(site, datasets[TRACT_SLICES:])
    assert not is_released(site)
    finish(site)
    assert_gave_only_the_plain_result(site, datasets)
    send(site, thin())
    assert not is_released(site)


def test_a_late_slice_gives_a_revision(site):
    datasets = thin()
    send(site, datasets[:-1])
    finish(site, QUIET_S / 6 + 1)
    send(site, datasets[-1:])
    finish(site)
    old, new = [each for each in site.pacs.stored if each.Modality == "SR"]
    assert old.SOPInstanceUID in str(new)


@pytest.mark.parametrize("time_of_day", ["120000", ""])
def test_a_thick_series_after_an_early_result_gives_no_second(site, time_of_day):
    datasets = thin(AcquisitionTime=time_of_day)
    send(site, datasets)
    finish(site, QUIET_S / 6 + 1)
    study = datasets[0].StudyInstanceUID
    send(site, thin(12, 3, StudyInstanceUID=study, SeriesNumber=3, AcquisitionTime=time_of_day))
    finish(site)
    assert_gave_only_the_plain_result(site, datasets)


def test_a_film_interrupts_early_work(site):
    with site.node.association(uid.CTImageStorage) as store:
        store(*thin(tissue_hu=HANGS_HU))
    wait_until(lambda: analyses(site), "the analysis to start")
    site.node.send(source := film())
    wait_until(lambda: site.pacs.modalities(source), "the film's results", 40)  # within the deadline
    with site.node.store.engine.begin() as connection:
        connection.execute(update(studies).values(due_at=None))
    site.node.send(source := film())
    wait_until(lambda: site.pacs.modalities(source), "the next film's results", 40)
    site.node.settled(2)


def test_a_crash_in_early_work_is_not_repeated_and_harms_no_other_study(site):
    send(site, thin(tissue_hu=CRASHES_HU))
    assert len(analyses(site)) == 1
    assert not is_released(site)
    send(site, thin())
    assert is_released(site)


@pytest.fixture(params=["sqlite", "postgres"])
def node_settings(request):
    url = {"database": request.getfixturevalue("postgres_url")} if request.param == "postgres" else {}
    return {"quiet_s": QUIET_S} | url


def test_a_restart_loses_the_early_result_and_gives_the_same_one(tmp_path, node_settings, monkeypatch):
    monkeypatch.setenv("ANALYSES", str(tmp_path / "analyses"))
    monkeypatch.setattr("tests.support.node.scripted_models", noting_models)
    datasets = thin()
    with Archive() as pacs:
        site = SimpleNamespace(node=Node(tmp_path, node=node_settings, pacs=pacs.peer), pacs=pacs)
        with site.node.scripted():
            with site.node.association(uid.CTImageStorage) as store:
                assert store(*datasets) == {0}
            wait_until(lambda: is_released(site), "the early analysis", 120)
        with site.node.scripted():
            wait_until(lambda: not is_released(site), "the longer wait after a start")
            finish(site)
            assert_gave_only_the_plain_result(site, datasets)


def test_other_workers_leave_a_held_study_and_its_job_alone_until_the_hold_runs_out(
    tmp_path, node_settings, monkeypatch
):
    monkeypatch.setattr("kubnode.queue.early.HOLD_S", 10 * QUIET_S)
    with Node(tmp_path, node=node_settings).scripted(Role.RECEIVER) as node:
        with node.association(uid.CTImageStorage) as store:
            store(*thin())
        [study] = hold_studies(node.store, "first")
        assert not hold_studies(node.store, "second")
        assert not hold(node.store, "second", study.id)
        wait_until(lambda: not rows(node.store, open_associations), "the association to end")
        let_time_pass(node.store, QUIET_S + 1, studies)
        wait_until(node.jobs, "the job")
        assert claim_job(node.store, is_free_for("second")) is None
        with node.store.engine.begin() as connection:
            connection.execute(update(studies).values(worker_until=0))
        assert claim_job(node.store, is_free_for("second"))
        assert not hold_studies(node.store, "first")


def test_decoded_slices_are_bounded_and_dropped_and_change_no_result(tmp_path, monkeypatch):
    datasets = thin()
    paths = [tmp_path / f"{at}.dcm" for at in range(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.compress(uid.JPEG2000Lossless, generate_instance_uid=False)
        dataset.save_as(path, enforce_file_format=True)
    monkeypatch.setattr(early_cache, "MAX_DECODED_BYTES", 10 * datasets[0].pixel_array.nbytes)
    cache = early_cache.EarlyCache(Thresholder())
    cache.keep_only([1])
    cache.read(1, paths[:5])
    cache.read(1, paths[5:])
    sources = cache.sources(paths)
    assert [bool(file.decoded) for file in sources] == [True] * 10 + [False] * 14
    assert pipeline.process_series(sources, Thresholder()).key == pipeline.process(paths, Thresholder()).key
    cache.keep_only([])
    assert cache.sources(paths) == paths
