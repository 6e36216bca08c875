"""From an archive to a site's own model, as docs/validate.md describes it: by the browser and the CLI."""

import json
import re
import subprocess
import sys

from kubnode.admin.users import restore_admin
from kubnode.inference.bundle import open_bundle
from kubnode.store.retention import remove_fetched_images
from kubnode.training.kub.corpus import public_films
from kubnode.training.site.films import SPACING_MM, site_films, split_patients
from tests.support.films import radiograph
from tests.support.node import Node, peer
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port
from tests.support.reviewing import Reader, chromium

MONTHS = {"instructive": "2020-01", "sample": "2020-02"}


def kubnode(node, command):
    arguments = [sys.executable, "-m", "kubnode", *command.split()]
    run = subprocess.run(arguments, cwd=node.folder, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return run.stdout


def study(film, number, month):
    day = f"{month.replace('-', '')}15"
    return radiograph(
        film.film.pixels, SPACING_MM, PatientID=film.patient, AccessionNumber=f"{number}", StudyDate=day
    )


def covers(stone, mark):
    return stone.top <= mark["row"] < stone.bottom and stone.left <= mark["column"] < stone.right


def read_queue(reader, queue, films_by_job):
    """Returns how many marks it accepted and rejected, and how many stones it added."""
    accepted = rejected = missed = 0
    reader.open(f"/reviews/queues/{queue}")
    while job := reader.job():
        film, marks = films_by_job.pop(job), reader.marks()
        true = [any(covers(stone, mark) for stone in film.stones) for mark in marks]
        unmarked = [stone for stone in film.stones if not any(covers(stone, mark) for mark in marks)]
        reader.answer(*("1" if is_stone else "8" for is_stone in true))
        for stone in unmarked:
            reader.click(*(at / size for at, size in zip(stone.centre, film.film.shape, strict=True)))
        reader.press("Enter" if marks or unmarked else "n")
        accepted, rejected, missed = (
            accepted + sum(true),
            rejected + true.count(False),
            missed + len(unmarked),
        )
    reader.saved()
    return accepted, rejected, missed


def test_backfill_review_export_adapt_compare_and_serve(tmp_path, shared_data):
    reviewed, others = split_patients(public_films(shared_data), seed=0)
    films = {"instructive": list(site_films(reviewed, 10, 0)), "sample": list(site_films(others, 6, 0))}
    every_film, port = [*films["instructive"], *films["sample"]], free_port()
    orthanc = Orthanc(tmp_path / "pacs", modalities={"node": ("KUBNODE", port)})
    pacs = peer("PACS", orthanc.dicom_port)
    node = Node(
        tmp_path / "node", port=port, console={"port": free_port()}, review={"sample_share": 0}, pacs=pacs
    )
    with orthanc:
        for number, film in enumerate(every_film):
            orthanc.store(study(film, number, MONTHS["sample" if film in films["sample"] else "instructive"]))
        with node.process(), chromium() as browser:
            for queue, month in MONTHS.items():  # by this setting, the test knows each patient's queue
                kubnode(node, f"backfill start {queue} --peer pacs --from {month}-01 --to {month}-28 --wait")
                node.file.write_text(node.file.read_text().replace("sample_share = 0", "sample_share = 1"))
            unread = {
                job.id: every_film[int(job.accession_number)] for job in node.jobs() if job.state == "done"
            }
            url = re.search(r"http://[\d.:]+", node.log())[0]
            reader = Reader(browser, url, restore_admin(node.store, "the tests"))
            remove_fetched_images(node.store, float("inf"))  # so Orthanc has to send each film again
            read_queue(reader, "instructive", unread)
            images = len(unread)
            accepted, rejected, missed = read_queue(reader, "sample", unread)
            assert not unread
            reader.page.goto(f"{url}/figures")
            figures = reader.page.inner_text("#models")
            assert f"{accepted} of {accepted + missed} stones" in figures
            assert f"{rejected} on {images} images" in figures
            assert f"from the random sample: {images}." in kubnode(node, "labels export --out labels")

        assert "kub-site 1 is in site-model" in kubnode(
            node, "train scorer --data labels/kub --out site-model"
        )
        kubnode(node, "evaluate --data labels/kub --model site-model --against kub --out report")
        compared = json.loads((node.folder / "report" / "evaluation.json").read_text())["against"]["figures"]
        found, false = compared["sensitivity"]["before"], compared["false_marks_per_film"]["before"]
        # The exported pictures give the shipped model the figures that the console gave it.
        assert (found["count"], found["of"]) == (accepted, accepted + missed)
        assert (false["count"], false["of"]) == (rejected, images)
        assert len(orthanc.instances()) == len(every_film)

        node.edit("[review]", '[model]\nkub = "site-model"\n\n[review]')
        with node.process():
            node.send(study(every_film[0], "live", MONTHS["sample"]))
            job = node.settled(len(every_film) + 1)[-1]
        assert job.summary["model"]["digest"] == open_bundle(node.folder / "site-model").digest
        assert any("kub-site" in str(each.get("SoftwareVersions")) for each in orthanc.instances())
