"""Rejection notes, sent to an archive that stores them and cannot be queried."""

from contextlib import contextmanager

import pytest
from pydicom.uid import KeyObjectSelectionDocumentStorage

from kubnode.admin import replaced
from kubnode.admin.jobs import ActionError
from kubnode.config import load_config
from kubnode.dicom.read.identity import stored_bytes
from kubnode.dicom.write.origin import is_own_result
from kubnode.service import withdrawal
from kubnode.store.retention import forget
from kubnode.store.tables import deliveries
from tests.support.console import ConsoleNode, study
from tests.support.jobs import rows
from tests.support.node import Archive
from tests.support.programs import wait_until
from tests.support.results import assert_valid


@pytest.fixture(autouse=True)
def quick_steps(monkeypatch):
    monkeypatch.setattr(withdrawal, "STEP_S", 0.05)


@contextmanager
def node_with(pacs, folder, withdraw=True, **settings):
    peer = pacs.peer | {"withdraw": withdraw, "results": ["sc", "seg", "sr", "gsps"]}
    with pacs, ConsoleNode(folder, node=settings, pacs=peer).scripted() as node:
        yield node


def notes(pacs):
    return [each for each in pacs.stored if each.Modality == "KO"]


def listed(node, **options):
    with node.store.reading() as connection:
        return replaced.list_replaced(connection, **options)


def wait_for(node, words):
    return wait_until(lambda: any(words in (each.withdrawal or "") for each in listed(node)), words)


def rejected_by(note):
    (evidence,) = note.CurrentRequestedProcedureEvidenceSequence
    return {
        (evidence.StudyInstanceUID, series.SeriesInstanceUID, *(element.value for element in instance))
        for series in evidence.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    }


def correct(node, film, **changes):
    node.analysed(film)
    film.update(changes)
    return node.analysed(film)


def other_pixels(film):
    return film.PixelData[2:] + film.PixelData[:2]


def step(node):
    config = load_config(node.file)
    withdrawal.Withdrawer(lambda: config, node.store, lambda: None).step()


def test_note_rejects_the_old_objects_under_their_own_patient(tmp_path, settings):
    film = study(SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Jörg", IssuerOfPatientID="SITE")
    database = {"database": settings.database} if settings.database else {}
    with node_with(pacs := Archive(), tmp_path, **database) as node:
        correct(node, film, PatientID="RIGHT", PatientName="Right^Patient")
        wait_for(node, "has not seen the objects go")
        wait_until(lambda: not list(node.store.spool.notes.iterdir()), "the note's file to be removed")
        step(node)
        (note,), old = notes(pacs), pacs.stored[:4]
        assert stored_bytes(note, "PatientName") == "Müller^Jörg".encode("latin-1")
        for keyword in ("PatientID", "IssuerOfPatientID", "StudyInstanceUID", "AccessionNumber"):
            assert note[keyword].value == old[0][keyword].value
        assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
        assert rejected_by(note) == {
            (each.StudyInstanceUID, each.SeriesInstanceUID, each.SOPClassUID, each.SOPInstanceUID)
            for each in old
        }
        assert_valid({"ko": note}, tmp_path)

        node.send(note)
        assert is_own_result(note) and len(node.jobs()) == 2
        assert sum(row["kind"] == "ko" for row in rows(node.store, deliveries)) == 1


def test_note_is_retried_and_a_refused_one_can_be_renewed(tmp_path):
    statuses = [0, 0xC000, 0xA700]
    is_note = lambda event: event.request.AffectedSOPClassUID == KeyObjectSelectionDocumentStorage  # noqa: E731
    pacs = Archive(answer=lambda event: statuses.pop() if is_note(event) else 0)
    with node_with(pacs, tmp_path) as node:
        correct(node, film := study(), PixelData=other_pixels(film))
        wait_for(node, "refused the rejection note")
        replaced.renew_note(node.store, 1, "pacs", "tests")
        wait_for(node, "stored a rejection note")
        assert [each.ConceptNameCodeSequence[0].CodeValue for each in notes(pacs)] == ["113001"]


def test_no_note_without_the_setting_or_in_a_trial(tmp_path):
    with node_with(pacs := Archive(), tmp_path, withdraw=False, silent=False) as node:
        correct(node, study(), PatientID="RIGHT")
        step(node)
        node.edit("silent = false", "silent = true")
        node.edit("withdraw = false", "withdraw = true")
        step(node)
        assert [each.withdrawal for each in listed(node)] == [None]
        node.edit("silent = true", "silent = false")
        wait_until(lambda: notes(pacs), "the note")


def test_purged_result_is_withdrawn_only_under_an_identity_that_is_known(tmp_path):
    with node_with(pacs := Archive(), tmp_path, withdraw=False) as node:
        correct(node, study("negative"), PatientID="RIGHT")
        correct(node, film := study(), PixelData=other_pixels(film))
        assert forget(node.store, [1, 3]) == [1, 3]
        node.edit("withdraw = false", "withdraw = true")
        wait_for(node, "stored a rejection note")
        step(node)
        assert [each.PatientID for each in notes(pacs)] == [film.PatientID]
        assert {each.job["id"]: bool(each.withdrawal) for each in listed(node)} == {3: True, 1: False}


def test_undone_correction_gets_uids_that_no_note_has_rejected(tmp_path):
    with node_with(pacs := Archive(), tmp_path) as node:
        first = (film := study()).PatientID
        correct(node, film, PatientID="OTHER")
        wait_until(lambda: notes(pacs), "the first note")
        film.PatientID = first
        third = node.analysed(film)
        wait_until(lambda: len(notes(pacs)) == 2, "the second note")
        rejected = {each[-1] for note in notes(pacs) for each in rejected_by(note)}
        assert len(third.deliveries) == 4
        assert rejected.isdisjoint(each.sop_instance_uid for each in third.deliveries)
        assert "A resend" in node.analysed(film).reason


def test_possibly_misfiled_result_is_not_withdrawn_unasked(tmp_path):
    with node_with(Archive(), tmp_path) as node:
        for _ in range(2):
            node.analysed(study())  # the same pixels
        step(node)
        assert [(each.possibly_misfiled, each.withdrawal) for each in listed(node)] == [(True, None)]


def test_marks_can_be_repeated_and_undone_and_a_stale_one_says_why(tmp_path, settings):
    database = {"database": settings.database} if settings.database else {}
    with node_with(Archive(), tmp_path, withdraw=False, **database) as node:
        first, row = (film := study()).PatientID, (node.store, 1, "pacs", "tests")
        correct(node, film, PatientID="OTHER")
        assert replaced.mark_removed(*row) == replaced.mark_removed(*row)
        assert (listed(node), [each.job["id"] for each in listed(node, marked=True)]) == ([], [1])
        replaced.unmark(*row)
        assert (len(listed(node)), listed(node, marked=True)) == (1, [])

        film.PatientID = first
        node.analysed(film)
        with pytest.raises(ActionError, match="job 1 is valid again"):
            replaced.mark_removed(*row)
