"""A case keeps its marks' outlines, and its images are fetched again once they have left the spool."""

import pydicom
import pytest

from kubnode.admin.audit import trail
from kubnode.admin.jobs import delete
from kubnode.admin.reviews.cases import find_case
from kubnode.admin.reviews.images import fetch_images
from kubnode.admin.reviews.queues import next_cases, queue_counts
from kubnode.config import Config, load_config
from kubnode.dicom.read.ct.series import SeriesFiles
from kubnode.dicom.write.key import pixels_digest
from kubnode.queue.case_fetches import tidy_fetches
from kubnode.store.retention import Retention, purge, remove_fetched_images
from kubnode.store.tables import deliveries, jobs
from tests.integration.test_backfill import old_ct, site_with
from tests.support.cases import fetched, review
from tests.support.jobs import rows
from tests.support.query_archive import old_study


@pytest.mark.parametrize(("retrieve", "archive"), [("get", {}), ("move", {}), ("move", {"originator": None})])
def test_a_purged_film_is_fetched_again_and_gets_no_second_result(settings, tmp_path, retrieve, archive):
    film, options = old_study(1), {"database": settings.database, "peer": {"retrieve": retrieve}}
    with site_with(tmp_path, [film], node={"max_study_age_days": 1e5}, **options, **archive) as site:
        store = site.node.store
        site.run()
        case = find_case(store, 1).case
        assert fetched(site.node, 1).files
        assert len(site.pacs.sent) == 1
        review(store, case, "ann")
        purge(store, Retention(0, 0, review_days=1))
        assert not any(store.spool.images.iterdir())

        (file,) = fetched(site.node, 1).files
        assert pydicom.dcmread(file).PixelData == film.PixelData
        assert (len(rows(store, jobs)), rows(store, deliveries), site.pacs.stored) == (1, [], [])
        assert [each.party for each in trail(store) if each.action == "images fetched again"] == ["ann"]
        tidy_fetches(store, keep_s=0)
        assert not file.exists()
        (file,) = fetched(site.node, 1).files
        delete(store, [1], "an admin")
        assert not file.exists()
    (mark,) = case.marks
    assert case.shape == (1, film.Rows, film.Columns)
    assert mark.outline[0].centre == pytest.approx((mark.row, mark.column), abs=0.5)


def test_a_ct_is_read_again_as_the_model_saw_it(tmp_path):
    with site_with(tmp_path, old_ct()) as site:
        site.run()
        remove_fetched_images(site.node.store, float("inf"))
        images, case = fetched(site.node, 1), find_case(site.node.store, 1).case
        files = SeriesFiles(images.files, images.stacks)
        series = files.read(*files.stacks)
        (job,) = site.node.jobs()

    assert pixels_digest(series.volume.hu) == images.pixels_digest
    assert (case.modality, case.shape) == ("CT", series.volume.hu.shape)
    assert [series.frames[mark.slice].uid for mark in case.marks] == [
        each["source_uid"] for each in job.stones
    ]
    assert case.marks[0].slice in case.marks[0].outline


def test_a_case_whose_images_cannot_be_had_says_why_and_holds_up_no_queue(tmp_path):
    film = old_study(1)
    with site_with(tmp_path, [film]) as site:
        store, config = site.node.store, load_config(site.node.file)
        site.run()
        remove_fetched_images(store, float("inf"))
        queue, no_archive = find_case(store, 1).case.queue, Config()
        assert not next_cases(store, no_archive, "ann", queue)
        assert queue_counts(store, no_archive)[queue].waiting == 0
        assert "No archive" in fetch_images(store, no_archive, 1, "ann").reason
        assert next_cases(store, config, "ann", queue)

        uid, film.SOPInstanceUID = film.SOPInstanceUID, "1.2.3.4"
        assert "pacs no longer holds the images" in fetched(site.node, 1).reason
        assert not next_cases(store, config, "ann", queue)
        tidy_fetches(store)
        film.SOPInstanceUID = uid
        assert fetched(site.node, 1).state == "kept"
        assert next_cases(store, config, "ann", queue)
