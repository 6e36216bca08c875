"""`kubnode labels export` writes datasets that read back as reviewed, and that name no patient."""

import csv
import gzip
from dataclasses import replace

import numpy as np
import pytest
from pydicom.uid import generate_uid
from sqlalchemy import select, update
from typer.testing import CliRunner

from kubnode.admin.audit import trail
from kubnode.admin.reviews.cases import find_case
from kubnode.admin.reviews.labels import EXPORTED, CaseLabel, LabelExport, export_labels
from kubnode.admin.reviews.queues import next_cases
from kubnode.cli import app
from kubnode.config import load_config
from kubnode.datasets import Label, read_ct_dataset, read_dataset
from kubnode.dicom.read.ct.series import read_series
from kubnode.dicom.read.film import read_film
from kubnode.store.retention import Retention, purge
from kubnode.store.tables import ReviewQueue, cases
from tests.integration.test_backfill import old_ct, site_with
from tests.support.cases import review, square
from tests.support.films import radiograph
from tests.support.node import ROWS
from tests.support.series import AXIAL, ORIENTATIONS, STONES_MM, turned

DETAILS = {"PatientName": "Quimby^Ramona", "AccessionNumber": "ACC-7781", "StationName": "XRAY-NORTH"}


def film(number, script="stone", spacing_mm=2.0, **attributes):
    pixels = np.random.default_rng(number).integers(0, 4096, (ROWS[script], 160))
    own = {"PatientID": f"MRN-{number}", "StudyDate": f"202003{number:02}"}
    return radiograph(pixels, spacing_mm, **DETAILS | own | attributes)


def backfilled(site, sample_share=0):
    """The cases, by the date of their study."""
    site.node.edit("[node]", f"[review]\nsample_share = {sample_share}\n\n[node]")
    site.run()
    jobs = sorted(site.node.jobs(), key=lambda job: job.study_date)
    return [find_case(site.node.store, job.id).case for job in jobs]


def export(site, out, **options):
    return export_labels(site.node.store, load_config(site.node.file), out, "an admin", **options)


def index(folder):
    with (folder / "index.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def command(site, out):
    return CliRunner().invoke(app, ["labels", "export", "--out", str(out), "--config", str(site.node.file)])


def test_accepted_marks_and_missed_stones_are_labels_and_no_file_names_the_patient(settings, tmp_path):
    films = [film(1), film(2, PatientID="MRN-1"), film(3, "negative"), film(4)]
    with site_with(tmp_path / "node", films, database=settings.database) as site:
        store, (accepted, rejected, missed, _) = site.node.store, backfilled(site)
        review(store, accepted, "ann", note="Ramona again")
        review(store, rejected, "ann", "phlebolith")
        review(store, missed, "ann", missed=[square(100)])
        export(site, tmp_path / "first")
        export(site, tmp_path / "second")
        audited = [
            each.job_id for each in trail(store) if (each.action, each.party) == (EXPORTED, "an admin")
        ]

    assert sorted(audited) == sorted(2 * [accepted.job_id, rejected.job_id, missed.job_id])
    assert index(tmp_path / "first" / "kub") == index(tmp_path / "second" / "kub")
    by_image = {case.path.stem: case for case in read_dataset(tmp_path / "first" / "kub")}
    one, two, three = (by_image.pop(case.image) for case in (accepted, rejected, missed))
    assert not by_image
    assert [[stone.mask.box for stone in case.stones()] for case in (one, two, three)] == [
        [accepted.marks[0].outline[0].box],
        [],
        [square(100)[0].box],
    ]
    assert (two.label, one.use) == (Label.NORMAL, "training")
    assert one.patient == two.patient != three.patient
    assert np.array_equal(one.film().pixels, read_film(films[0]).pixels)
    assert one.film().spacing_mm == (2, 2)
    uids = [films[0][name].value for name in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")]
    for path in (tmp_path / "first").rglob("*.*"):
        content = path.read_bytes() + str(path.relative_to(tmp_path)).encode()
        for detail in ("MRN-", "Quimby", "Ramona", "ACC-", "XRAY", "202003", "2020-", *uids):
            assert detail.encode() not in content
    assert (tmp_path / "first").stat().st_mode & 0o077 == 0


def test_a_film_stored_on_its_side_with_oblong_pixels_comes_out_upright_and_square(tmp_path):
    source = film(1, spacing_mm=(1.0, 2.0), PatientOrientation=["F", "R"])
    with site_with(tmp_path / "node", [source]) as site:
        [case] = backfilled(site)
        review(site.node.store, case, "ann")
        export(site, tmp_path / "labels")
    [exported] = read_dataset(tmp_path / "labels" / "kub")
    [stone], upright = exported.stones(), read_film(source).orientation
    assert (exported.shape, exported.spacing_mm) == ((320, 200), 1.0)
    expected = upright.apply(case.marks[0].outline[0].on((200, 160)).repeat(2, axis=1))
    assert np.array_equal(stone.mask.on(exported.shape), expected)


def test_a_film_whose_header_gives_no_orientation_comes_out_as_its_reader_saw_it(tmp_path):
    source, upright = (
        film(1, PatientOrientation=None),
        read_film(film(1, PatientOrientation=["F", "R"])).orientation,
    )
    with site_with(tmp_path / "node", [source]) as site:
        [case] = backfilled(site)
        run = LabelExport(site.node.store, load_config(site.node.file), tmp_path / "labels", "an admin")
        run.add([CaseLabel(replace(case, orientation=upright), [case.marks[0].outline])])
        run.finish()
    [exported] = read_dataset(tmp_path / "labels" / "kub")
    assert np.array_equal(exported.film().pixels, upright.apply(read_film(source).pixels))
    expected = upright.apply(case.marks[0].outline[0].on((200, 160)))
    assert np.array_equal(exported.stones()[0].mask.on(exported.shape), expected)


@pytest.mark.parametrize("orientation", [AXIAL, turned(ORIENTATIONS[3], tilt_degrees=10)])
def test_a_ct_keeps_its_values_its_geometry_and_each_accepted_stone(tmp_path, orientation):
    series = old_ct(orientation=orientation)
    with site_with(tmp_path / "node", series) as site:
        [case] = backfilled(site)
        review(site.node.store, case, "ann", "stone", "bone")
        export(site, tmp_path / "labels")
    [exported], source = read_ct_dataset(tmp_path / "labels" / "ct"), read_series(series).volume
    volume = exported.volume()
    [stone] = exported.stones(volume)
    assert np.array_equal(volume.hu, source.hu)
    assert np.array_equal(stone.mask.on(volume.hu.shape), source.hu == next(iter(STONES_MM)))
    assert volume.places_mm([7, 8, 9]) == pytest.approx(source.places_mm([7, 8, 9]), abs=0.01)
    assert b"TEST-0001" not in gzip.decompress(exported.path.read_bytes())


def test_a_click_with_no_outline_is_a_point_beside_the_mask(tmp_path):
    with site_with(tmp_path / "node", [film(1, PatientOrientation=["R", "F"]), *old_ct()]) as site:
        store, (on_film, on_ct) = site.node.store, backfilled(site)
        review(store, on_film, "ann", missed=[square(100, 20, size=1)])
        second = on_ct.marks[1]
        click = square(second.row, second.column, size=1, index=second.slice)
        review(store, on_ct, "ann", "stone", "bone", missed=[click])
        export(site, tmp_path / "labels")
    [case], [series] = read_dataset(tmp_path / "labels" / "kub"), read_ct_dataset(tmp_path / "labels" / "ct")
    outlined, clicked = case.stones()
    assert outlined.mask.centre == (61.5, 159 - 111)
    assert clicked.mask.centre == pytest.approx((100, 159 - 20), abs=0.5)  # a point is read as a small disc
    volume = series.volume()
    assert [volume.hu[stone.mask.box].max() for stone in series.stones(volume)] == list(STONES_MM)


def test_a_film_whose_ct_is_clear_is_exported_only_on_request_and_as_model_labelled(tmp_path):
    scan = old_ct(PatientID="MRN-1", PatientName=DETAILS["PatientName"], StudyDate="20200303")
    with site_with(tmp_path / "node", [film(1), *scan]) as site:
        store, (_, ct) = site.node.store, backfilled(site)
        with store.engine.begin() as connection:  # the scripted model never sees the bladder
            whole = connection.scalar(select(cases.c.findings).filter_by(job_id=ct.job_id))
            whole["not_assessed"] = []
            connection.execute(update(cases).filter_by(job_id=ct.job_id).values(findings=whole))
        review(store, ct, "ann", "bone", "bone")
        assert list(export(site, tmp_path / "reviewed").datasets) == ["CT"]
        export(site, tmp_path / "both", with_model_labels=True)
    [case] = read_dataset(tmp_path / "both" / "kub")
    assert (case.label, case.use, case.model_labelled) == (Label.NORMAL, "training", True)


def test_what_no_reader_has_settled_teaches_nothing(tmp_path):
    with site_with(tmp_path / "node", [film(1), film(2), film(3), film(4, PatientID="")]) as site:
        store, (unsure, disputed, partly, nameless) = site.node.store, backfilled(site)
        review(store, unsure, "ann", "cannot_tell", conclusion="cannot_tell")
        review(store, disputed, "ann")
        review(store, disputed, "bob", "bone")
        review(store, partly, "ann", "cannot_tell", missed=[square(100)])
        review(store, nameless, "ann")
        result = command(site, tmp_path / "labels")
        assert "is not empty" in command(site, tmp_path / "labels").output

    [exported] = read_dataset(tmp_path / "labels" / "kub")
    assert (exported.path.stem, exported.label, exported.outlines) == (partly.image, Label.STONE, ())
    listed = (tmp_path / "labels" / "left-out.csv").read_text()
    for case, reason in (
        (unsure, "The reader cannot"),
        (disputed, "The readers disagree"),
        (nameless, '"It has no'),
    ):
        assert f"\n{case.job_id},{reason}" in listed
    assert "1 case of 1 patient. For training: 1." in result.output


def test_the_random_sample_is_for_testing_and_keeps_its_disputed_cases(tmp_path):
    with site_with(tmp_path / "node", [film(1), film(2), film(3)]) as site:
        store, config, found = site.node.store, load_config(site.node.file), backfilled(site, sample_share=1)
        drawn, _, last = sorted(found, key=lambda case: case.image)
        assert next_cases(store, config, "ann", ReviewQueue.SAMPLE, 1)[0].job_id == drawn.job_id
        review(store, drawn, "ann", "bone")
        review(store, drawn, "bob")
        review(store, last, "ann")
        done = export(site, tmp_path / "labels")
    assert [(row["label"], row["use"]) for row in index(tmp_path / "labels" / "kub")] == [("normal", "test")]
    assert "picked by hand" in done.left_out[last.job_id]


def test_purged_images_are_fetched_again_and_those_that_have_changed_or_gone_are_listed(tmp_path):
    films = [film(1), film(2), film(3)]
    with site_with(tmp_path / "node", films) as site:
        store, (kept, changed, gone) = site.node.store, backfilled(site)
        for case in (kept, changed, gone):
            review(store, case, "ann")
        purge(store, Retention(0, 0, review_days=1))
        films[1].PixelData, films[2].SOPInstanceUID = film(9).PixelData, generate_uid()
        done = export(site, tmp_path / "labels")
        purge(store, Retention(0, 0, review_days=1))
    assert [case.path.stem for case in read_dataset(tmp_path / "labels" / "kub")] == [kept.image]
    assert "not the ones that were analysed" in done.left_out[changed.job_id]
    assert "no longer holds" in done.left_out[gone.job_id]
    assert "run `kubnode serve` during the export" in command(site, tmp_path / "no-node").output
