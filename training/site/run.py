"""Review, export, refit and compare, on a simulated site.

A real node analyses the films. A script that knows where the stones are takes the reader's place.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from PIL import Image
from sqlalchemy import select

from kubnode.admin.reviews.labels import export_labels
from kubnode.admin.reviews.queues import next_cases
from kubnode.admin.reviews.records import Conclusion, JobCase, ReportedMark, Review, Verdict, shared_pixels
from kubnode.admin.reviews.saving import save_review
from kubnode.cli.evaluate import evaluate
from kubnode.config import load_config
from kubnode.datasets.wrap import wrap_image
from kubnode.datasets.write import DatasetWriter
from kubnode.demo.servers import DemoError, DemoNode, running_node, running_pacs
from kubnode.evaluation.scoring import MIN_ON_STONE
from kubnode.geometry import Mask, Orientation, Outline
from kubnode.kub.model import KubModel
from kubnode.pipeline.clicks import outline_on_film
from kubnode.pipeline.models import load_kub_model
from kubnode.store.database import Store, open_store
from kubnode.store.tables import ReviewQueue, jobs

from ..common.errors import TrainingError
from ..kub.corpus import PublicFilm
from ..refit.command import train_scorer
from .films import SPACING_MM, SiteFilm, site_films, split_patients

READER = "script"
SPARE = 0.1  # more films than reviews, since the node skips some
ABOUT = (
    "A simulated site. The stones and the tablets are simulated, and embedded in real films that nobody has "
    "read for stones. These figures are no clinical validation."
)


def simulate_site(public: Sequence[PublicFilm], out: Path, *, reviews: int, others: int, seed: int) -> None:
    """Writes the folders labels, model, other-patients and comparison."""
    reviewed, other = split_patients(public, seed)
    out.mkdir(parents=True, exist_ok=True)
    films = list(site_films(reviewed, round(reviews * (1 + SPARE)), seed))
    typer.echo(f"A node analyses {len(films)} films of {len({film.patient for film in films})} patients.")
    only_instructive = "[review]\nsample_share = 0\n"
    try:
        with running_pacs() as pacs, running_node(pacs.port, out / "node.log", more=only_instructive) as node:
            _analyse(node, films)
            _review_and_export(node, films, reviews, out / "labels")
    except DemoError as error:
        raise TrainingError(str(error)) from error
    train_scorer(out / "labels" / "kub", out / "model")

    dataset = DatasetWriter(out / "other-patients")
    for number, film in enumerate(site_films(other, others, seed)):
        dataset.add_film(f"{number:03}", film.film, Orientation(), film.stones, patient=film.patient)
    dataset.finish(ABOUT)
    typer.echo("\nThe refitted model against the shipped one, on the other patients:")
    evaluate(dataset.folder, out / "comparison", out / "model", against=Path("kub"))


def scripted_review(case: JobCase, film: SiteFilm, model: KubModel) -> Review:
    """It makes no mistake. It clicks each missed stone, and draws it only where the model cannot."""
    verdicts = {mark.number: _verdict(mark, film) for mark in case.marks}
    accepted = [mark.outline for mark in case.marks if verdicts[mark.number] is Verdict.STONE]
    missed = tuple(
        outline_on_film(model, film.film, *_middle(stone)) or {0: stone}
        for stone in film.stones
        if not any(shared_pixels(outline, {0: stone}) for outline in accepted)
    )
    return Review(Conclusion.STONES if film.stones else Conclusion.NO_STONE, verdicts, missed)


def _analyse(node: DemoNode, films: Sequence[SiteFilm]) -> None:
    """They are sent in order, so a film's place in the list gives its job."""
    with TemporaryDirectory() as folder, open_store(node.settings) as store:
        picture, file = Path(folder) / "film.png", Path(folder) / "film.dcm"
        for job_id, film in enumerate(films, start=1):
            Image.fromarray(film.film.pixels).save(picture, compress_level=0)
            dataset = wrap_image(picture, SPACING_MM)
            dataset.PatientID = film.patient
            dataset.save_as(file, enforce_file_format=True)
            node.send([file])
            node.wait_until(partial(_has_finished, store, job_id), "analyse a film")


def _has_finished(store: Store, job_id: int) -> bool:
    with store.reading() as connection:
        return connection.scalar(select(jobs.c.finished_at).where(jobs.c.id == job_id)) is not None


def _review_and_export(node: DemoNode, films: Sequence[SiteFilm], reviews: int, out: Path) -> None:
    config, model = load_config(node.config_file), load_kub_model()
    done: list[Review] = []
    with open_store(node.settings) as store:
        while len(done) < reviews and (
            cases := next_cases(store, config, READER, ReviewQueue.INSTRUCTIVE, 1)
        ):
            done.append(scripted_review(cases[0], films[cases[0].job_id - 1], model))
            save_review(store, cases[0].job_id, READER, done[-1], cases[0].result_key)
        export_labels(store, config, out, READER)
    verdicts = [verdict for review in done for verdict in review.verdicts.values()]
    typer.echo(
        f"A script reviewed {len(done)} of them. Marks on stones: {verdicts.count(Verdict.STONE)}. "
        f"On tablets: {verdicts.count(Verdict.FOREIGN_BODY)}. On neither: {verdicts.count(Verdict.OTHER)}. "
        f"Missed stones: {sum(len(review.missed) for review in done)}.\n"
    )


def _verdict(mark: ReportedMark, film: SiteFilm) -> Verdict:
    for verdict, bodies in ((Verdict.STONE, film.stones), (Verdict.FOREIGN_BODY, film.tablets)):
        if _share_on(mark.outline, bodies) >= MIN_ON_STONE:
            return verdict
    return Verdict.OTHER


def _share_on(outline: Outline, bodies: Sequence[Mask]) -> float:
    return sum(shared_pixels(outline, {0: body}) for body in bodies) / outline[0].area


def _middle(stone: Mask) -> tuple[int, int]:
    """The centre of a branched stone may lie outside it."""
    pixels = np.add(np.argwhere(stone.pixels), (stone.top, stone.left))
    row, column = pixels[np.linalg.norm(pixels - stone.centre, axis=1).argmin()].tolist()
    return row, column
