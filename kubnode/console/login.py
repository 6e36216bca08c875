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
    state: CurrentState,
    password: Annotated[str, Form()] = "",
    then: Annotated[str, Form()] = "/",
) -> Response:
    address = address_of(request)
    try:
        accepted = state.login_limit.check(address, lambda: is_password(state.store, password.strip()))
    except RateLimited as error:
        page = render("login.html", 429, then=then, error=str(error))
        page.headers.update(error.headers)
        return page
    if not accepted:
        log.warning("wrong console password", address=address)
        return render("login.html", 401, then=then, error="The password is wrong.")
    response = RedirectResponse(then if _is_local_path(then) else "/", 303)
    set_cookie(request, response, session_cookie(state), open_session(state.store, actor_of(request)))
    return response


@router.post("/logout")
def log_out(user: LoggedIn, state: CurrentState) -> Response:
    close_session(state.store, user.token)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(session_cookie(state))
    return response


def _is_local_path(path: str) -> bool:
    """Browsers read a second slash, or a backslash, as the start of another site's name."""
    return re.fullmatch(r"/([a-z][!-~]*)?", path) is not None
