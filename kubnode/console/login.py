"""Logging in and out."""

import re
from typing import Annotated

import structlog
from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from kubnode.admin.users import FIRST_USER, close_session, find_user, is_password, list_users, open_session
from kubnode.console.rate_limit import RateLimited
from kubnode.console.render import render
from kubnode.console.user import (
    CurrentState,
    LoggedIn,
    actor_of,
    address_of,
    for_readers,
    session_cookie,
    set_cookie,
)

router = APIRouter()
log = structlog.get_logger()


@router.get("/login")
def login_page(state: CurrentState, then: str = "/") -> Response:
    has_others = any(each.name != FIRST_USER for each in list_users(state.store))
    return render("login.html", name="" if has_others else FIRST_USER, then=then, error=None)


@router.post("/login")
def log_in(
    request: Request,
    state: CurrentState,
    name: Annotated[str, Form()] = FIRST_USER,
    password: Annotated[str, Form()] = "",
    then: Annotated[str, Form()] = "/",
) -> Response:
    address, account = address_of(request), find_user(state.store, name)
    try:
        accepted = state.login_limit.check(address, lambda: is_password(account, password.strip()))
    except RateLimited as error:
        page = render("login.html", 429, name=name, then=then, error=str(error))
        page.headers.update(error.headers)
        return page
    token = account and accepted and open_session(state.store, account, actor_of(request, account.name))
    if not token:
        log.warning("wrong console password", address=address)
        return render("login.html", 401, name=name, then=then, error="The user name or password is wrong.")
    response = RedirectResponse(then if _is_local_path(then) else "/", 303)
    set_cookie(request, response, session_cookie(state), token)
    return response


@router.get("/session")
@for_readers
def session(user: LoggedIn) -> Response:
    """Open pages ask this, to learn that the user has been logged out."""
    return PlainTextResponse(user.session)


@router.post("/logout")
@for_readers
def log_out(user: LoggedIn, state: CurrentState) -> Response:
    if user.token:
        close_session(state.store, user.token)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(session_cookie(state))
    return response


def _is_local_path(path: str) -> bool:
    """Browsers read a second slash, or a backslash, as the start of another site's name."""
    return re.fullmatch(r"/([a-z][!-~]*)?", path) is not None
