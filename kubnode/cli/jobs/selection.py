"""The options that select jobs, shared by the `kubnode jobs` commands."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kubnode.cli.common import fail

if TYPE_CHECKING:
    from kubnode.admin.search import Filters
    from kubnode.store.database import Store

State = Literal["queued", "running", "done", "skipped", "failed", "pending", "sent", "refused", "cancelled"]
UNIT_S = {"m": 60, "h": 3600, "d": 86_400}

Since = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help='From this time: 2027-01-31, "2027-01-31 14:00", or 30m, 6h or 2d ago.'
    ),
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time. A date includes its day.")]


@dataclass(frozen=True)
class Selection:
    text: Annotated[
        str | None,
        typer.Argument(
            metavar="WHAT",
            help="A job's number, accession number, patient ID or UID. "
            "list and show also take a name, or part of an ID.",
        ),
    ] = None
    job: Annotated[int | None, typer.Option(metavar="N", help="Match only the job number.")] = None
    accession: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="Match only the accession number.")
    ] = None
    patient_id: Annotated[str | None, typer.Option(metavar="ID", help="Match only the patient ID.")] = None
    uid: Annotated[
        str | None,
        typer.Option("--uid", metavar="UID", help="Match the UID of a study, series, image or result."),
    ] = None
    state: Annotated[
        State | None,
        typer.Option(
            "--state",
            metavar="STATE",
            help="A job's state: queued, running, done, skipped, failed. "
            "Or a result's: pending, sent, refused, cancelled.",
        ),
    ] = None
    peer: Annotated[
        str | None, typer.Option(metavar="NAME", help="The peer that sent the images, or gets the results.")
    ] = None
    since: Since = None
    until: Until = None
    study_from: Annotated[str | None, typer.Option(metavar="DATE", help="The earliest study date.")] = None
    study_to: Annotated[str | None, typer.Option(metavar="DATE", help="The latest study date.")] = None

    def filters(self) -> Filters:
        from kubnode.admin.search import Filters
        from kubnode.store.tables import DeliveryState, JobState

        return Filters(
            text=self.text,
            number=self.job,
            accession_number=self.accession,
            patient_id=self.patient_id,
            uid=self.uid,
            state=next((state for state in JobState if state == self.state), None),
            delivery=next((state for state in DeliveryState if state == self.state), None),
            peer=self.peer,
            since=read_time("--since", self.since),
            until=read_time("--until", self.until, end_of_day=True),
            study_from=read_date("--study-from", self.study_from),
            study_to=read_date("--study-to", self.study_to),
        )

    def require_something(self) -> None:
        """An empty value, as from a script's unset variable, must not widen what is acted on."""
        given = [value for value in astuple(self) if value is not None]
        if not given or any(isinstance(value, str) and not value.strip() for value in given):
            fail(
                "say which jobs: a number, accession number, patient ID or UID, or --state, --peer or --since"
            )

    def numbers_to_delete(self, store: Store) -> list[int]:
        """A patient ID alone also finds the purged jobs whose reviews are kept."""
        from kubnode.admin.reviews.cases import purged_cases_of

        is_alone = replace(self, text=None, patient_id=None) == Selection()
        patient_ids = {self.text, self.patient_id} - {None}
        if not is_alone or len(patient_ids) > 1:
            return self.numbers(store)
        return self.numbers(store, purged_cases_of(store, self.text or self.patient_id or ""))

    def numbers(self, store: Store, also_of_patient: Sequence[int] = ()) -> list[int]:
        """To act on, so matched whole. Ends the command if there is none, or WHAT could mean two things."""
        from kubnode.admin.filters import meanings
        from kubnode.admin.search import matching_numbers

        filters = self.filters()
        if not (found := sorted({*matching_numbers(store, filters), *also_of_patient})):
            whole = "; this command takes only a whole number, ID or UID, in its exact case"
            fail(f"no job matches{whole if self.text else ''}")
        if self.text is not None:
            matches = (
                {*matching_numbers(store, meaning), *(also_of_patient if meaning.patient_id else ())}
                & set(found)
                for meaning in meanings(self.text)
            )
            if any(each and len(each) < len(found) for each in matches):
                fail(
                    f"{self.text!r} means more than one thing; use --job, --accession, --patient-id or --uid"
                )
        return found


@dataclass(frozen=True)
class Loose:
    """The options of the commands that only look."""

    description: Annotated[
        str | None, typer.Option(metavar="WORDS", help="Words from the study description, in any case.")
    ] = None
    partial: Annotated[
        bool, typer.Option("--partial", help="Match names and parts of IDs even if WHAT is a whole one.")
    ] = False

    def filters(self, store: Store, selection: Selection) -> Filters:
        from kubnode.admin.search import Filters, search, widen

        filters = replace(selection.filters(), description=self.description)
        if self.partial or (filters.text and not search(store, Filters(filters.text), 1).jobs):
            return widen(store, filters, always=self.partial)
        return filters


def read_date(option: str, text: str | None) -> date | None:
    try:
        return None if text is None else date.fromisoformat(text.strip())
    except ValueError:
        fail(f"{option}: {text!r} is not a date; write 2027-01-31")


def read_time(option: str, text: str | None, *, end_of_day: bool = False) -> float | None:
    """A time with no zone is this machine's."""
    if text is None:
        return None
    text = text.strip()
    if ago := re.fullmatch(r"(\d{1,6}) ?([mhd])", text):
        return time.time() - int(ago[1]) * UNIT_S[ago[2]]
    try:
        moment = datetime.fromisoformat(text)
        if end_of_day and text in (moment.strftime("%Y-%m-%d"), moment.strftime("%Y%m%d")):
            moment += timedelta(days=1)
        return moment.timestamp()
    except (ValueError, OverflowError):
        fail(f'{option}: {text!r} is not a time; write 2027-01-31, "2027-01-31 14:00", 30m, 6h or 2d')
