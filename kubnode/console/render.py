"""Turns a template into a page. Every value is escaped."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from fastapi import Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from kubnode import __version__
from kubnode.admin import wording
from kubnode.console import words


def render(template: str, status: int = 200, **context: Any) -> Response:
    zone = datetime.now().astimezone().tzname()
    return HTMLResponse(_templates.get_template(template).render(context, zone=zone), status)


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{max(seconds, 0):.1f} s"


_templates = Environment(
    loader=PackageLoader("kubnode.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    finalize=lambda value: "" if value is None else value,
)
_templates.globals.update(version=__version__, link=link, words=words, wording=wording)
_templates.filters.update(
    when=wording.local_time, duration=duration, plural=wording.counted, number="{:,}".format
)
