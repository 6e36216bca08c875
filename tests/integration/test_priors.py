"""Comparisons through the whole node, with priors from its spool and from an archive."""

from contextlib import contextmanager
from copy import deepcopy

import pytest

from kubnode.admin import backfill_results, backfills
from kubnode.admin.jobs import delete
from kubnode.admin.patients import comparison_progress, find_patient
from kubnode.admin.replaced import list_replaced
from kubnode.config import load_config
from kubnode.store.retention import forget
from kubnode.store.tables import instances, jobs, prior_searches
from tests.support import node as nodes
from tests.support.films import changed
from tests.support.jobs import rows
from tests.support.priors import comparisons, dates_of, film_of, locating_models, searches_end
from tests.support.programs import wait_until
from tests.support.query_archive import QueryArchive
from tests.support.series import ct_series

OTHER = {"PatientName": "Other^Person", "PatientBirthDate": "19900101"}


@pytest.fixture(autouse=True)
def models(monkeypatch):
    monkeypatch.setattr(nodes, "scripted_models", locating_models)


@contextmanager
def site(folder, held=(), *, database=None, node=None, peer=None, originator="KUBNODE", **peers):
    node = (node or {}) | ({"database": database} if database else {})
    with QueryArchive(held, originator=originator) as pacs:
        own = pacs.peer | {"priors": True} | (peer or {})
        with nodes.Node(folder, node=node, pacs=own, **peers).scripted() as running:
            pacs.node_port = running.port
            yield running, pacs


def said(node, number):
    return comparison_progress(node.store, node.jobs()[number - 1]).text


def replaced(node):
    with node.store.reading() as connection:
        return {each.job["id"] for each in list_replaced(connection) if not each.possibly_misfiled}


@pytest.mark.parametrize(("retrieve", "originator"), [("move", None), ("get", None)])
def test_the_latest_accepted_prior_is_fetched_used_and_removed(settings, tmp_path, retrieve, originator):
    held = [film_of(2018), film_of(2019, "negative"), film_of(2020, "chest"), film_of(2021, **OTHER)]
    new, options = film_of(2022), {"peer": {"retrieve": retrieve}, "originator": originator}
    with site(tmp_path, [*held, new, film_of(2023)], database=settings.database, **options) as (node, pacs):
        node.send(new)
        searches_end(node, 1)
        (comparison,) = comparisons(node)
        assert dates_of(comparison) == ["2019", "2022"]
        assert "Compared with the KUB of 2019-01-02. Stones: 1 new." in said(node, 1)
        assert [job.compares for job in node.jobs()] == [None, 1, 1]
        wait_until(lambda: len(list(node.store.spool.images.iterdir())) == 1, "the priors to be removed")
        assert len(rows(node.store, instances)) == 1
        forget(node.store, [1])
        assert all(row.purged_at and not row.birth_date for row in rows(node.store, jobs))
        assert not [*node.store.spool.images.iterdir(), *node.store.spool.attempts.iterdir()]
    assert pacs.sent == [held[2].SOPInstanceUID, held[1].SOPInstanceUID]
    assert {each.StudyInstanceUID for each in pacs.stored} == {new.StudyInstanceUID}
    assert set(comparison.objects.values()) == {each.SOPInstanceUID for each in pacs.stored[-2:]}


def test_a_fetched_ct_is_compared_with_a_film_and_with_a_ct(tmp_path):
    patient = {"PatientName": "Test^Film"}
    with site(tmp_path, ct_series(StudyDate="20200102", **patient), node={"quiet_s": 0.5}) as (node, _):
        node.send(film_of(2021))
        searches_end(node, 1)
        later = ct_series(StudyDate="20220102", StudyInstanceUID="1.2.4", tissue_hu=42, **patient)
        with node.association(later[0].SOPClassUID) as send:
            send(*later)
        searches_end(node, 2)
        assert list(map(dates_of, comparisons(node))) == [["2020", "2021"], ["2020", "2022"]]
        assert len(node.jobs()) == 4


def test_a_correction_of_either_study_replaces_the_comparison(settings, tmp_path):
    oldest, prior, new = film_of(2019), film_of(2020), film_of(2021)
    with site(tmp_path, [oldest, prior], database=settings.database) as (node, _):
        node.send(new)
        searches_end(node, 1)
        node.send(new)  # a resend changes nothing
        node.settled(3)
        node.send(changed(deepcopy(new), PixelData=film_of(1999).PixelData))
        searches_end(node, 2)
        first, second = comparisons(node)
        assert replaced(node) == {1, first.id}
        node.send(changed(prior, PatientID="RIGHT"))
        searches_end(node, 4)
        third = comparisons(node)[-1]
        assert replaced(node) == {1, first.id, second.id}
        assert (dates_of(second), dates_of(third)) == (["2020", "2021"], ["2019", "2021"])
        node.send(changed(deepcopy(new), PixelData=film_of(1999).PixelData, PatientID="ELSE"))
        searches_end(node, 5)
        assert third.id in replaced(node)
        assert all(job.replaced_by for job in comparisons(node))


def test_a_fetched_prior_that_comes_again_replaces_the_comparison_only_if_it_has_changed(tmp_path):
    prior = film_of(2020)
    with site(tmp_path, [prior]) as (node, _):
        node.send(film_of(2021))
        searches_end(node, 1)
        node.send(prior)
        searches_end(node, 2)
        assert not replaced(node)
        node.send(changed(prior, ImagerPixelSpacing=[1.5, 1.5]))
        searches_end(node, 4)
        assert [job.replaced_by is None for job in comparisons(node)] == [False, True]


def test_a_comparison_with_another_patients_film_is_withdrawn(tmp_path):
    prior, new = film_of(2020), film_of(2021)
    with site(tmp_path, [prior, new], peer={"withdraw": True}) as (node, pacs):
        pacs.stored = pacs.datasets  # so that it lists the results
        node.send(new)
        searches_end(node, 1)
        node.send(changed(prior, PatientID="RIGHT"))
        (note,) = wait_until(lambda: [each for each in pacs.stored if each.Modality == "KO"], "the note")
        (comparison,) = comparisons(node)
    references = [one for each in note.ContentSequence for one in each.get("ReferencedSOPSequence", ())]
    rejected = {each.ReferencedSOPInstanceUID for each in references}
    assert rejected == set(comparison.objects.values())
    assert (note.StudyInstanceUID, note.PatientID) == (new.StudyInstanceUID, new.PatientID)


@pytest.mark.parametrize("send", [True, False])
def test_a_backfill_compares_only_if_it_sends_and_counts_only_its_images(tmp_path, send):
    with site(tmp_path, [film_of(2019), film_of(2020)]) as (node, _):
        plan = backfills.Plan("old", "pacs", first_day="2020-01-02", last_day="2020-01-02", send=send)
        backfills.count(node.store, load_config(node.file), plan)
        backfills.start(node.store, "old", "a test")
        node.settled(1)
        assert len(searches_end(node, 1) if send else rows(node.store, prior_searches)) == send
        assert len(comparisons(node)) == send
        backfill = backfill_results.find_backfill(node.store, "old")
        sheet = b"".join(backfill_results.export(node.store, backfill, "stones", "a test"))
    assert len(sheet.splitlines()) == 2


def test_an_archive_that_cannot_be_queried_gets_results_and_a_prior_from_the_spool(tmp_path):
    with nodes.Archive() as pacs, nodes.Node(tmp_path, pacs=pacs.peer | {"priors": True}).scripted() as node:
        node.send(film_of(2020))
        wait_until(lambda: any(row.failures for row in rows(node.store, prior_searches)), "a failed query")
        assert "pacs could not be asked" in said(node, 1)
        node.send(film_of(2021))
        node.settled(3)
        (comparison,) = comparisons(node)
        assert {each.state for job in node.jobs() for each in job.deliveries} == {"sent"}
        assert [len(study.comparisons) for study in find_patient(node.store, 1).studies] == [1, 0]
        assert delete(node.store, [1], "a test") == 1
        assert node.jobs()[comparison.id - 1].purged_at


def test_other_patients_and_other_archives_are_not_compared(tmp_path):
    with nodes.Archive("FAR") as far, site(tmp_path, far=far.peer) as (node, _):
        node.send(film_of(2018), "FAR")
        for count, dataset in enumerate([film_of(2019), film_of(2020, **OTHER)], 1):
            node.send(dataset)
            searches_end(node, count)
        node.send(film_of(2021, IssuerOfPatientID="ELSEWHERE"))
        searches_end(node, 3)
        assert len(node.jobs()) == 4
        assert "No earlier KUB or CT" in said(node, 2)
        assert "the names and birth dates differ" in said(node, 3)
        assert "issuers" in said(node, 4)
        record = find_patient(node.store, 2)
        assert ([study.latest.id for study in record.studies], record.others) == ([2], 3)


def test_a_silent_trial_looks_for_no_prior(tmp_path):
    with site(tmp_path, [film_of(2020)], node={"silent": True}) as (node, pacs):
        node.send(film_of(2021))
        node.settled(1)
        assert not rows(node.store, prior_searches)
    assert not pacs.queries
