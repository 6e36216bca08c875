import json
import tracemalloc
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from kubnode.datasets import DatasetOptions, read_dataset
from kubnode.evaluation.gallery import MAX_SHOWN
from kubnode.evaluation.run import ModelRun, score_kub_cases, write_results
from tests.support import films
from tests.support.datasets import OTHER_STONE, STONE, texture, write_films, write_mask, write_picture
from tests.support.programs import program
from tests.support.results import IDENTITY, Dictated
from tests.support.scores import box, mark

MODEL = Dictated((mark(STONE, 0.9), mark(OTHER_STONE, 0.3), mark(box(60, 40), 0.7)))
MARKUP = '<img src=x onerror="alert(1)">'


def evaluated(folder, model=MODEL, options=None, **extras):
    cases = read_dataset(folder, DatasetOptions(**options or {}))
    results = write_results(IDENTITY, cases, score_kub_cases(model, cases), folder / "out", **extras)
    return results, (folder / "out" / "report.html").read_text("utf-8")


@pytest.fixture
def folder(tmp_path):
    write_films(tmp_path, f"1_{MARKUP}.png", "normal/2_a.png", "unread/3_a.png", "not_kub/4_a.png")
    write_mask(tmp_path / f"1_{MARKUP}_mask.png", STONE, OTHER_STONE)
    return tmp_path


def test_report_shows_its_figures_and_errors_in_a_browser_with_nothing_fetched(folder):
    options = {"spacing_mm": 0.8, "patient_pattern": r"^\d"}
    results, _ = evaluated(
        folder, options=options, about=MARKUP, trained_on=["normal/2_a.png"], min_contrast=-9
    )
    assert results == json.loads((folder / "out" / "evaluation.json").read_text())
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((folder / "out" / "report.html").as_uri())
        assert (len(requests), complaints) == (1, [])
        assert page.inner_text(".about") == MARKUP
        assert "trained on 1 of the 4 films" in page.inner_text(".caution")
        assert "1 of 2 stones" in page.get_by_role("row", name="Sensitivity, all stones 0.500").inner_text()
        assert page.locator(".chart polyline").count() == 6

        def cards(title):
            return page.locator("section", has=page.get_by_role("heading", name=title)).locator("figure")

        assert f"scored 0.30\n1_{MARKUP}.png" in cards("Missed stones").inner_text()
        assert [cards(title).count() for title in ("False positives", "unread films", "been skipped")] == [
            3,
            2,
            1,
        ]
        outline = cards("Missed stones").locator(".stone").last
        assert outline.is_visible()
        cards("Missed stones").locator(".image").hover()
        assert not outline.is_visible()


def test_without_patients_and_spacing_the_report_claims_neither(folder):
    results, report = evaluated(folder)
    assert results["patients"] is None
    assert results["sensitivity"]["from_4_mm"]["value"] is None
    assert "No patient is given for 4 of the 4 films" in report
    assert "resamples of patients" not in " ".join(report.split())
    assert " mm" not in report


def test_patient_ids_are_in_neither_file(tmp_path):
    (tmp_path / "normal").mkdir()
    films.save(films.radiograph(texture(0), PatientID="MRN 12-34"), tmp_path / "normal" / "a.dcm")
    results, report = evaluated(tmp_path)
    assert results["patients"] == 1
    assert "12-34" not in json.dumps(results) + report


def test_stone_on_a_film_that_the_pipeline_refuses_is_missed_in_every_figure(tmp_path):
    films.save(films.radiograph(texture(0), 0.8, Modality="US", sop_class=films.SC), tmp_path / "a.dcm")
    write_mask(tmp_path / "a_mask.png", STONE)
    results, report = evaluated(tmp_path, min_contrast=2)
    sensitivity = results["sensitivity"]["from_4_mm_and_min_contrast"]
    assert (sensitivity["count"], sensitivity["of"]) == (0, 1)
    assert "skipped: Not a radiograph" in report


def test_dataset_of_other_body_parts_alone_has_a_report(folder):
    results, report = evaluated(folder / "not_kub", replace(MODEL, abdominal=False))
    assert results["gate"]["not_kub_skipped"]["value"] == 1
    assert "Skipped, of those that are not a KUB" in report


def test_memory_and_gallery_do_not_grow_with_the_films(tmp_path):
    for number in range(45):
        write_picture(tmp_path / f"normal/{number}.bmp", texture(number, (500, 400)))
    cases = read_dataset(tmp_path)

    def peak_bytes(some):
        tracemalloc.start()
        write_results(IDENTITY, some, score_kub_cases(MODEL, some), tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (tmp_path / "report.html").read_text("utf-8").count("<figure>") == MAX_SHOWN
        return peak

    film_bytes = 2 * 500 * 400
    assert peak_bytes(cases[:15]) + 5 * film_bytes > peak_bytes(cases)


def test_report_against_another_model_lists_and_pictures_what_differs(folder):
    other = Dictated((mark(OTHER_STONE, 0.9),))
    run = ModelRun(replace(IDENTITY, name="old"), score_kub_cases(other, read_dataset(folder)), [])
    results, page = evaluated(folder, against=run)
    assert (results["against"]["stones_gained"], results["against"]["stones_lost"]) == (1, 1)
    assert "1 stone now missed; 1 stone now found; false positives from 0 to 1" in page
    for title in ("Against old", "only the other model finds", "only this model finds", "other model alone"):
        assert title in page
    assert MARKUP not in page


@pytest.mark.parametrize(("labelled_by", "checked"), [("", 1), ("model", 0)])
def test_model_labelled_films_are_counted_apart(tmp_path, labelled_by, checked):
    write_films(tmp_path, "a.png", "b.png")
    (tmp_path / "index.csv").write_text(f"file,label,labelled_by\na,normal,{labelled_by}\nb,normal,model")
    results, page = evaluated(tmp_path)
    assert results["marks"]["false_per_film"]["of"] == len(results["films"]) == checked
    assert results["model_labelled"]["marks"]["false_per_film"]["of"] == 2 - checked
    assert "Model-labelled films, which no person has checked" in page


def test_report_of_boxes_has_sensitivity_and_no_dice(tmp_path):
    write_films(tmp_path, "a.png", "normal/b.png")
    (tmp_path / "boxes.csv").write_text("file,xmin,ymin,xmax,ymax\na,18,28,33,43")
    results, page = evaluated(tmp_path, options={"spacing_mm": 0.8})
    assert results["sensitivity"]["all"]["value"] == 1
    assert "stones are boxes or points" in page
    assert "Dice" not in page
