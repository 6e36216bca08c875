"""Logging in and out."""

import re
from typing import Annotated

import structlog
from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from kubnode.admin.password import close_session, is_password, open_session
from kubnode.console.rate_limit import RateLimited
from kubnode.console.render import render
from kubnode.console.user import CurrentState, LoggedIn, actor_of, address_of, session_cookie, set_cookie

router = APIRouter()
log = structlog.get_logger()


@router.get("/login")
def login_page(then: str = "/") -> Response:
    return render("login.html", then=then, error=None)


@router.post("/login")
def log_in(
    request: Request,
    site: CurrentState,
    password: Annotated[str, Form()] = "",
    then: Annotated[str, Form()] = "/",
) -> Response:
    address = address_of(request)
    try:
        right = site.password_guesses.judge(address, lambda: is_password(site.store, password.strip()))
    except RateLimited as refusal:
        page = render("login.html", 429, then=then, error=str(refusal))
        page.headers.update(refusal.headers)
        return page
    if not right:
        log.warning("wrong console password", address=address)
        return render("login.html", 401, then=then, error="That is not the password.")
    response = RedirectResponse(then if _is_ours(then) else "/", 303)
    set_cookie(request, response, session_cookie(site), open_session(site.store, actor_of(request)))
    return response


@router.post("/logout")
def log_out(viewer: LoggedIn, site: CurrentState) -> Response:
    close_session(site.store, viewer.token)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(session_cookie(site))
    return response


def _is_ours(path: str) -> bool:
    """Browsers read a second slash, or a backslash, as the start of another site's name."""
    return re.fullmatch(r"/([a-z][!-~]*)?", path) is not None
