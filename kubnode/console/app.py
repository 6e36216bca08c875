"""Puts the routes together, with the guards and the error pages that all of them share."""

from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlencode

import structlog
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException

from kubnode.console import api, login, monitoring
from kubnode.console.pages import (
    backfills,
    callers,
    case,
    figures,
    jobs,
    patients,
    peers,
    replaced,
    reviews,
    status,
    trial,
    users,
)
from kubnode.console.render import render
from kubnode.console.user import AppState, LoginNeeded, logged_in
from kubnode.service.logs import locate
from kubnode.service.viewing_process import NotShown
from kubnode.store.database import describe

PAGES = (status, case, jobs, reviews, figures, patients, peers, callers, replaced, trial, backfills, users)
LARGEST_FORM_BYTES = 2**16
LARGEST_REVIEW_BYTES = 2**20  # it holds outlines
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",  # nothing about a patient stays on a shared workstation
}

log = structlog.get_logger()


def create_app(state: AppState, *, pages: bool) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.console = state
    app.include_router(monitoring.router)
    if pages:
        app.include_router(login.router)
        app.include_router(api.router)
        for page in PAGES:  # so that a route is guarded even if it does not ask for the user
            app.include_router(page.router, dependencies=[Depends(logged_in)])
        app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
        app.middleware("http")(_guard)
        for kind in (
            LoginNeeded,
            NotShown,
            HTTPException,
            RequestValidationError,
            SQLAlchemyError,
            Exception,
        ):
            app.add_exception_handler(kind, _handle_error)
    return app


async def _guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    headers = request.headers
    largest = LARGEST_REVIEW_BYTES if request.url.path.endswith("/review") else LARGEST_FORM_BYTES
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > largest:
        return _error(request, 413, f"A request must state its length, of {largest} bytes at most.")
    # This covers the login form too, which has no session to take a token from.
    if request.method == "POST" and headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        return _error(request, 403, "This form came from another site.")
    response = await call_next(request)
    response.headers.update(HEADERS)
    return response


def _handle_error(request: Request, error: Exception) -> Response:
    match error:
        case LoginNeeded():
            wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
            returns = request.method == "GET" and wanted != "/"
            return RedirectResponse(f"/login?{urlencode({'then': wanted})}" if returns else "/login", 303)
        case NotShown():
            return _error(request, 422, str(error))
        case HTTPException():
            return _error(request, error.status_code, error.detail, error.headers)
        case RequestValidationError():
            first = error.errors()[0]
            return _error(request, 400, f"{first['loc'][-1]}: {first['msg']}.")
        case SQLAlchemyError():
            log.error("database fault", task="console", reason=describe(error))
            return _error(request, 503, "The database does not answer. The node continues when it is back.")
    log.error("unexpected fault", task="console", error=locate(error))
    return _error(request, 500, "The console had an internal error. See the node's log.")


def _error(request: Request, code: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    if request.url.path.startswith("/api/") or request.headers.get("accept") == "application/json":
        response: Response = JSONResponse({"error": message}, code)
    else:
        title = HTTPStatus(code).phrase
        response = render("error.html", code, title=title.capitalize(), message=message.removeprefix(title))
    response.headers.update({**HEADERS, **(headers or {})})
    return response
