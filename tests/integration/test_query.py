"""Searching archives that cap their answers and ignore keys."""

from datetime import date

import pytest

from kubnode.config import Config
from kubnode.dicom.net.archives import archive_for
from kubnode.dicom.net.query import (
    ArchiveError,
    Retrieval,
    Series,
    StudyQuery,
    find_series,
    find_studies,
    patients_of_instance,
)
from tests.support.films import changed
from tests.support.ingest import RecordingIngest
from tests.support.query_archive import QueryArchive, old_study

JANUARY = StudyQuery((date(2020, 1, 1), date(2020, 1, 31)))


def archive_of(pacs, limits=None, **keys):
    return archive_for(Config(peers={"pacs": pacs.peer | keys}, limits=limits or {}), "pacs")


def numbers(found):
    return [study.accession_number for study in found.studies]


@pytest.mark.parametrize("capped_as", [0, 0xFE00, 0xA700])
def test_a_capped_answer_is_split_by_date_and_then_by_time(capped_as):
    busy_day = [old_study(hour, StudyDate="20200102", StudyTime=f"{hour:02}00") for hour in range(1, 15)]
    studies = [*busy_day, old_study(20), old_study(40)]
    with QueryArchive(studies, cap=10, capped_as=capped_as) as pacs:
        found = find_studies(archive_of(pacs), JANUARY)
    assert numbers(found) == [each.AccessionNumber for each in studies[:-1]]
    assert found.is_complete


def test_a_query_that_is_refused_as_too_large_is_split_until_it_is_answered():
    studies = [*(old_study(2, StudyTime=f"{hour:02}00") for hour in (3, 9, 20)), old_study(20)]
    with QueryArchive(studies) as pacs:
        pacs.refuses_from = 3
        found = find_studies(archive_of(pacs), JANUARY)
        assert (len(found.studies), found.is_complete) == (4, True)
        pacs.refuses_from = pacs.queries = 0
        with pytest.raises(ArchiveError, match="however narrow"):
            find_studies(archive_of(pacs), JANUARY)
    assert pacs.queries < 30


def test_answers_that_do_not_match_are_dropped():
    ignored = ("StudyDate", "AccessionNumber", "PatientID", "StudyInstanceUID")
    studies = [old_study(1), old_study(2), old_study(40)]
    with QueryArchive(studies, ignores=ignored) as pacs:
        archive = archive_of(pacs)
        assert numbers(find_studies(archive, JANUARY)) == ["ACC1", "ACC2"]
        assert numbers(find_studies(archive, StudyQuery(accession_number="ACC2"))) == ["ACC2"]
        assert numbers(find_studies(archive, StudyQuery(patient_id="PID40"))) == ["ACC40"]
        (series,) = find_series(archive, studies[1].StudyInstanceUID)
    assert (series.uid, series.instances) == (studies[1].SeriesInstanceUID, 1)


def test_a_cap_that_no_key_gets_round_is_reported_after_few_queries():
    studies = [old_study(1, StudyTime=f"{hour:02}3000") for hour in (3, 15, 20)]
    with QueryArchive(studies, cap=2, capped_as=0xFE00, ignores=["StudyTime"]) as pacs:
        found = find_studies(archive_of(pacs), JANUARY)
    assert (len(found.studies), found.is_complete) == (2, False)
    assert pacs.queries < 20


def test_a_silent_cap_is_reported_once_more_studies_show_that_there_is_one():
    with QueryArchive([*(old_study(1, StudyTime="") for _ in range(4)), old_study(20)], cap=3) as pacs:
        found = find_studies(archive_of(pacs), JANUARY)
    assert (len(found.studies), found.is_complete) == (4, False)


def test_an_instance_is_found_under_its_present_patient():
    image = old_study(1)
    series = Series(image.StudyInstanceUID, image.SeriesInstanceUID)
    with QueryArchive([changed(image, PatientID="CORRECTED")], ignores=["SOPInstanceUID"]) as pacs:
        archive = archive_of(pacs)
        assert [each.id for each in patients_of_instance(archive, series, image.SOPInstanceUID)] == [
            "CORRECTED"
        ]
        assert patients_of_instance(archive, series, "1.2.3") == []


def test_the_probe_says_that_the_archive_does_not_know_our_ae_title():
    with QueryArchive([]) as pacs:
        assert 'does not know the AE title "KUBNODE" as a destination' in archive_of(pacs).probe()
        assert archive_of(pacs, retrieve="get").probe() is None
    assert "Cannot connect" in archive_of(pacs).probe()


def test_c_get_refuses_an_object_past_the_limit(tmp_path):
    image, ingest = changed(old_study(1), EncapsulatedDocument=bytes(3 * 2**20)), RecordingIngest(tmp_path)
    series = Series(image.StudyInstanceUID, image.SeriesInstanceUID, "CR")
    with QueryArchive([image]) as pacs, pytest.raises(ArchiveError, match="larger than 1 MiB"):
        archive_of(pacs, {"radiograph_mib": 1}, retrieve="get").fetch(series, Retrieval(1000, ingest))
    assert not ingest.files()
