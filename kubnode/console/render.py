"""Turns a template into a page, with the labels and helpers that templates use. Every value is escaped."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from fastapi import Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from kubnode import __version__
from kubnode.admin import wording
from kubnode.admin.records import Job
from kubnode.report.wording import count_stones, is_possible, place_name

OUTCOMES = {"stones": "Stones", "no_stone_detected": "No stone detected"}
TONES = {
    **dict.fromkeys(("done", "sent", "answering"), "good"),
    **dict.fromkeys(("queued", "running", "pending", "sending", "arriving"), "busy"),
    **dict.fromkeys(("paused", "replaced", "not in the settings"), "warn"),
    **dict.fromkeys(("failed", "refused", "last call failed"), "bad"),
}


def render(template: str, status: int = 200, **context: Any) -> Response:
    zone = datetime.now().astimezone().tzname()
    return HTMLResponse(_templates.get_template(template).render(context, zone=zone), status)


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def person(name: str | None) -> str:
    """Doe^Jane^Q is "Doe, Jane Q". A name's other scripts follow it."""
    scripts = []
    for script in (name or "").split("="):
        family, *rest = script.split("^")
        scripts.append(", ".join(filter(None, [family, " ".join(filter(None, rest))])))
    return "=".join(filter(None, scripts))


def day(text: str) -> str:
    """19700131 is "1970-01-31"."""
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)


def headline(job: Job) -> str:
    """Nothing while there is no result, so that the outcome of an earlier try is not taken for it."""
    if job.finished_at is None:
        return ""
    if job.compares:
        return (
            f"Comparison: {job.comparison['headline']}"
            if job.comparison
            else "No comparison"
            if job.state != "done"
            else "Comparison"
        )
    if job.outcome not in OUTCOMES:
        return "Not analysed"
    return count_stones(job.stones) if job.stones else OUTCOMES[job.outcome]


def delivery_counts(job: Job) -> Counter[tuple[str, str]]:
    """How many of its objects are in each state, by peer."""
    return Counter((delivery.peer, str(delivery.state)) for delivery in job.results)


def labelled(values: Iterable[str]) -> list[tuple[str, str]]:
    """The options of a menu, where each value is its own label."""
    return [(value, value) for value in values]


_templates = Environment(
    loader=PackageLoader("kubnode.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    finalize=lambda value: "" if value is None else value,
)
_templates.globals.update(version=__version__, wording=wording, OUTCOMES=OUTCOMES, TONES=TONES)
_templates.globals.update(
    link=link, person=person, headline=headline, delivery_counts=delivery_counts, labelled=labelled
)
_templates.globals.update(is_possible=is_possible, place_name=place_name)
_templates.filters.update(day=day)
_templates.filters.update(
    when=wording.local_time, duration=wording.duration, plural=wording.counted, number="{:,}".format
)
