"""Writes the reviewed cases as datasets, which hold no header and name each patient by a pseudonym."""

from __future__ import annotations

import csv
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from sqlalchemy import select

from kubnode.admin.jobs import ActionError
from kubnode.admin.reviews.cases import read_cases
from kubnode.admin.reviews.ct_checks import model_labelled
from kubnode.admin.reviews.images import CaseImages, case_images, fetch_images
from kubnode.admin.reviews.records import Conclusion, JobCase, ReportedMark, ReviewedCase, Verdict
from kubnode.config import Config
from kubnode.datasets.write import DatasetWriter, UnevenSlices
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.geometry import Mask, Orientation, Outline
from kubnode.pipeline.result import no_dicom_warnings
from kubnode.pipeline.viewing import read_film, read_series
from kubnode.store import audit
from kubnode.store.database import Store
from kubnode.store.processes import has_receiver
from kubnode.store.spool import make_private_folder
from kubnode.store.tables import ReviewQueue, cases

EXPORTED = "labels exported"  # in the audit trail
LEFT_OUT = "left-out.csv"
ABOUT = (
    "Images that a site's readers reviewed with the model's marks in view. "
    "A stone's outline is the model's, where a reader accepted its mark or clicked it. "
    "So Dice and size errors say nothing about that model."
)
AT_ONCE = 20  # cases in memory, and fetches under way
POLL_S = 0.2
STALLED_S = 300.0  # with no image from the archive, after which nothing more is fetched
STALLED = "Its images are purged, and the archive did not send them in time. Export again later."
NEEDS_A_NODE = "Its images are purged. To fetch them again, run `kubnode serve` during the export."


@dataclass(frozen=True)
class CaseLabel:
    case: JobCase
    stones: Sequence[Outline] | None  # None if it has a stone, but not every stone's place is known
    labelled_by: str = "reader"


@dataclass
class LabelExport:
    """One run of the export."""

    store: Store
    config: Config
    out: Path
    actor: str
    datasets: dict[str, DatasetWriter] = field(default_factory=dict)  # by modality
    left_out: dict[int, str] = field(default_factory=dict)  # the reason, by job
    why_not_fetch: str | None = None

    def count(self, modality: str, column: str) -> Counter[object]:
        """Of the values in a column of its index."""
        return Counter(row[column] for row in self.datasets[modality].rows)

    def labels(self, with_model_labels: bool) -> Iterator[CaseLabel]:
        """An image that several models have analysed is labelled once, by its latest usable review."""
        taken: set[str] = set()
        for reviewed in _newest_first(self.store):
            if reason := _why_no_label(reviewed):
                self.left_out[reviewed.case.job_id] = reason
            elif reviewed.case.image in taken:
                self.left_out[reviewed.case.job_id] = "A later job has the same image."
            else:
                taken.add(reviewed.case.image)
                yield CaseLabel(reviewed.case, _outlines(reviewed))
        for film, check in model_labelled(self.store, self.config.review) if with_model_labels else ():
            # A stone on CT may not show on the film, so only a clear CT gives a label.
            if check.is_clear and film.image not in taken:
                taken.add(film.image)
                yield CaseLabel(film, (), "model")

    def add(self, labels: Iterable[CaseLabel]) -> None:
        """Those whose images are purged are fetched together."""
        waiting = [label for label in labels if not self._add(label, may_ask=True)]
        deadline = time.monotonic() + STALLED_S
        while waiting:
            time.sleep(POLL_S)
            if time.monotonic() > deadline:
                self.why_not_fetch = STALLED
            before, waiting = len(waiting), [label for label in waiting if not self._add(label)]
            if len(waiting) < before:
                deadline = time.monotonic() + STALLED_S

    def finish(self) -> None:
        for dataset in self.datasets.values():
            if dataset.rows:
                dataset.finish(ABOUT)
        self.datasets = {name: dataset for name, dataset in self.datasets.items() if dataset.rows}
        if self.left_out:
            with (self.out / LEFT_OUT).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("job", "reason"), *sorted(self.left_out.items())])

    def _add(self, label: CaseLabel, may_ask: bool = False) -> bool:
        """False while its images are on their way."""
        job_id, find = label.case.job_id, partial(fetch_images, actor=self.actor)
        images = (find if may_ask and not self.why_not_fetch else case_images)(
            self.store, self.config, job_id
        )
        if images.state == "kept":
            try:
                self._write(label, images)
            except (Unreadable, OutOfScope, UnevenSlices) as error:
                self.left_out[job_id] = str(error)
        elif self.why_not_fetch and (images.state == "fetching" or images.can_fetch):
            self.left_out[job_id] = self.why_not_fetch
        elif images.state == "gone":
            self.left_out[job_id] = str(images.reason)
        else:
            return False
        return True

    @no_dicom_warnings()
    def _write(self, label: CaseLabel, images: CaseImages) -> None:
        case, stones = label.case, label.stones
        dataset = self.datasets.setdefault(case.modality, DatasetWriter(self.out / case.modality.lower()))
        cells = {
            "patient": f"p{case.patient}",  # a spreadsheet would take some for numbers
            "use": "test" if case.queue is ReviewQueue.SAMPLE else "training",
            "labelled_by": label.labelled_by,
        }
        if case.modality == "CT":
            series = read_series(images.files, images.stacks, images.pixels_digest)
            shape = series.frames[0].grid.shape
            turned = stones and [
                {index: series.turn.apply_to_mask(mask, shape) for index, mask in stone.items()}
                for stone in stones
            ]
            dataset.add_series(case.image, series.volume, turned, **cells)
        else:
            film, _ = read_film(images.files[0], images.pixels_digest)  # overlay planes may hold a name
            upright = film.orientation or case.orientation or Orientation()
            masks = None if stones is None else [stone[0] for stone in stones]
            dataset.add_film(case.image, film, upright, masks, **cells)
        with self.store.engine.begin() as connection:
            audit.record(connection, EXPORTED, self.actor, job_id=case.job_id, detail=cells["use"])


def export_labels(
    store: Store,
    config: Config,
    out: Path,
    actor: str,
    *,
    with_model_labels: bool = False,
    on_progress: Callable[[int], None] = lambda done: None,
) -> LabelExport:
    """Raises ActionError or OSError."""
    if out.exists() and any(out.iterdir()):  # an earlier export may hold a review that has been corrected
        raise ActionError(f"{out} is not empty; give --out a new folder.")
    with store.reading() as connection:
        export = LabelExport(
            store, config, out, actor, why_not_fetch=None if has_receiver(connection) else NEEDS_A_NODE
        )
    labels, done = export.labels(with_model_labels), 0
    make_private_folder(out)
    out.chmod(0o700)
    while batch := list(islice(labels, AT_ONCE)):
        export.add(batch)
        on_progress(done := done + len(batch))
    export.finish()
    return export


def _newest_first(store: Store) -> Iterator[ReviewedCase]:
    with store.reading() as connection:
        ids = sorted(connection.scalars(select(cases.c.job_id).where(cases.c.readings > 0)), reverse=True)
    for start in range(0, len(ids), AT_ONCE):
        with store.reading() as connection:
            found = read_cases(connection, cases.c.job_id.in_(ids[start : start + AT_ONCE]))
        yield from reversed(found)


def _why_no_label(reviewed: ReviewedCase) -> str | None:
    case = reviewed.case
    if case.is_corrected:
        return "The image has been corrected or filed again."
    if case.queue is None:
        return "It has no patient ID, so it belongs to neither queue."
    if case.queue is ReviewQueue.SAMPLE and not case.is_sampled:
        return "It was picked by hand, and the random sample has not reached it."
    if reviewed.review.conclusion is Conclusion.CANNOT_TELL:
        return "The reader cannot tell."
    # A test case stays, by its first reader: without the hard cases, a figure would look too good.
    if case.queue is ReviewQueue.INSTRUCTIVE and reviewed.is_disputed:
        return "The readers disagree."
    return None


def _outlines(reviewed: ReviewedCase) -> list[Outline] | None:
    """All that is outside the stones counts as no stone, so with an undecided mark none can be given."""
    review = reviewed.review
    accepted = [_outline(mark) for mark in reviewed.case.marks if mark.number in review.accepted]
    is_whole = all(accepted) and Verdict.CANNOT_TELL not in review.verdicts.values()
    return [*accepted, *review.missed] if is_whole else None


def _outline(mark: ReportedMark) -> Outline:
    """A result from 0.2.0 kept only the mark's centre, which becomes a point."""
    centre = Mask(mark.row, mark.column, np.ones((1, 1), bool))
    return mark.outline or ({} if mark.slice is None else {mark.slice: centre})
