"""The logged-in user. Every page takes a `LoggedIn`, which checks the session and the form's CSRF token."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import quote, unquote

from fastapi import Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from kubnode.admin.jobs import ActionError
from kubnode.admin.password import is_open
from kubnode.config import Config, ConfigError, why_read_only
from kubnode.console.rate_limit import RateLimit
from kubnode.console.render import render
from kubnode.store import audit
from kubnode.store.database import Store

NOTICE = "kubnode_notice"  # the cookie that carries a message across a redirect


@dataclass(frozen=True)
class AppState:
    config: Callable[[], Config]  # the current settings
    store: Store
    faults: Callable[[], list[str]]  # why this process is not ready
    login_limit: RateLimit = field(default_factory=RateLimit)
    token_limit: RateLimit = field(default_factory=RateLimit)


async def state_of(request: Request) -> AppState:
    state: AppState = request.app.state.console
    return state


CurrentState = Annotated[AppState, Depends(state_of)]


class LoginNeeded(Exception):
    pass


@dataclass(frozen=True)
class User:
    request: Request
    config: Config
    store: Store
    token: str

    @property
    def actor(self) -> str:
        return actor_of(self.request)

    @property
    def csrf(self) -> str:
        """Known only to pages of this session, which put it in each form."""
        return audit.digest("csrf", self.token)

    def show(self, template: str, status: int = 200, **context: Any) -> Response:
        tone, _, message = unquote(self.request.cookies.get(NOTICE, "")).partition(":")
        frame = {
            "config": self.config,
            "csrf": self.csrf,
            "read_only": why_read_only(self.config.file),
            "section": self.request.url.path.split("/")[1],
            "notice": message and {"good": tone == "good", "message": message},
        }
        response = render(template, status, **frame | context)
        if message:
            response.delete_cookie(NOTICE)
        return response

    def confirm(self, question: str, effects: list[str], label: str, *, back: str) -> Response:
        """A page whose button posts to the same address."""
        words = {"question": question, "effects": effects, "label": label}
        return self.show("confirm.html", 200, path=self.request.url.path, back=back, **words)

    def redirect(self, path: str, message: str, *, good: bool = True) -> Response:
        response = RedirectResponse(path, 303)
        notice = quote(f"{'good' if good else 'bad'}:{message[:1000]}", safe="")
        set_cookie(self.request, response, NOTICE, notice)
        return response

    def act(self, path: str, action: Callable[[], str]) -> Response:
        """Runs an admin action, and shows its message or its error on the page at `path`."""
        try:
            return self.redirect(path, action())
        except (ActionError, ConfigError) as error:
            return self.redirect(path, str(error), good=False)


def address_of(request: Request) -> str:
    return request.client.host if request.client else "unknown"


def actor_of(request: Request) -> str:
    return f"console from {address_of(request)}"


def session_cookie(state: AppState) -> str:
    """Browsers share cookies between ports, so each node on a machine needs a name of its own."""
    return f"kubnode_{state.store.spool.root.name[:8]}"


def set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    response.set_cookie(name, value, httponly=True, samesite="lax", secure=request.url.scheme == "https")


def _logged_in(request: Request, state: CurrentState, csrf: Annotated[str, Form()] = "") -> User:
    token = request.cookies.get(session_cookie(state))
    if not token or not is_open(state.store, token):
        raise LoginNeeded
    user = User(request, state.config(), state.store, token)
    if request.method != "GET" and not hmac.compare_digest(csrf.encode(), user.csrf.encode()):
        raise HTTPException(403, "This form is not from your session. Reload its page and try again.")
    return user


LoggedIn = Annotated[User, Depends(_logged_in)]
