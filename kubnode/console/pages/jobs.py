"""The list of jobs, with search and paging."""

from datetime import date, datetime, time
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field, model_validator

from kubnode.admin.search import Filters, arriving, search
from kubnode.console.user import LoggedIn
from kubnode.store.tables import DeliveryState, JobState

Day = Annotated[date, Field(ge=date(1970, 1, 1), le=date(9998, 1, 1))]

router = APIRouter()


class Search(BaseModel):
    q: str | None = None
    state: JobState | None = None
    outcome: Literal["stones", "no_stone_detected"] | None = None
    delivery: DeliveryState | None = None
    peer: str | None = None
    since: Day | None = None
    until: Day | None = None
    before: int | None = None
    after: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in fields.items() if value and value.strip()}

    def filters(self) -> Filters:
        """Both days count whole."""
        return Filters(
            text=self.q,
            since=datetime.combine(self.since, time.min).timestamp() if self.since else None,
            until=datetime.combine(self.until, time.max).timestamp() if self.until else None,
            **self.model_dump(include={"state", "outcome", "delivery", "peer"}),
        )


@router.get("/jobs")
def jobs(viewer: LoggedIn, asked: Annotated[Search, Query()]) -> Response:
    studies = () if asked.before else arriving(viewer.store, asked.filters())
    page = search(viewer.store, asked.filters(), before=asked.before, after=asked.after)
    query = asked.model_dump(exclude={"before", "after"}, exclude_none=True)
    return viewer.show("jobs.html", page=page, arriving=studies, asked=asked, query=query)
