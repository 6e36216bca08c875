"""The logged-in user. `LoggedIn` checks who it is, their role, and the form's CSRF token."""

import hmac
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, unquote

from fastapi import Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from kubnode.admin.audit import record_opened
from kubnode.admin.jobs import ActionError
from kubnode.admin.users import Account, UserRole, find_user, user_of_session
from kubnode.config import Config, ConfigError, why_read_only
from kubnode.console.rate_limit import RateLimit
from kubnode.console.render import render
from kubnode.service.viewing_process import ViewingProcess
from kubnode.store import audit
from kubnode.store.database import Store

NOTICE = "kubnode_notice"  # the cookie that carries a message across a redirect

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


def for_readers(endpoint: Endpoint) -> Endpoint:
    """Opens a route to readers. Every other route is for admins."""
    vars(endpoint)["for_readers"] = True
    return endpoint


@dataclass(frozen=True)
class AppState:
    config: Callable[[], Config]  # the current settings
    store: Store
    faults: Callable[[], list[str]]  # why this process is not ready
    viewing: ViewingProcess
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
    account: Account
    token: str | None  # of the session; None if a reverse proxy named the user

    @property
    def name(self) -> str:
        return self.account.name

    @property
    def is_admin(self) -> bool:
        return self.account.role == UserRole.ADMIN

    @property
    def actor(self) -> str:
        return actor_of(self.request, self.name)

    @property
    def csrf(self) -> str:
        """Known only to pages of this session, which put it in each form."""
        return audit.digest("csrf", self.token or self.account.csrf_key)

    @property
    def session(self) -> str:
        """An open page reloads when this changes."""
        return audit.digest("session", self.csrf, self.account.role)

    def record_opened(self, *job_ids: int) -> None:
        """Call it for each page that shows one patient."""
        record_opened(self.store, job_ids, self.actor)

    def show(self, template: str, status: int = 200, **context: Any) -> Response:
        tone, _, message = unquote(self.request.cookies.get(NOTICE, "")).partition(":")
        frame = {
            "config": self.config,
            "csrf": self.csrf,
            "session": self.session,
            "user_name": self.name,
            "is_admin": self.is_admin,
            "can_log_out": self.token is not None,
            "read_only": why_read_only(self.config.file),
            "section": self.request.url.path.split("/")[1],
            "notice": message and {"good": tone == "good", "message": message},
        }
        response = render(template, status, **frame | context)
        if message:
            response.delete_cookie(NOTICE)
        return response

    def confirm(self, question: str, effects: list[str], label: str, *, back: str) -> Response:
        """A page whose button posts to the same address, with the effects that it showed as `told`."""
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
    """The browser's. Only a configured proxy may name one other than its own, as the header's last."""
    if _is_from_proxy(request):
        with suppress(ValueError):
            forwarded = ",".join(request.headers.getlist("x-forwarded-for"))
            return str(ip_address(forwarded.rpartition(",")[2].strip()))
    return request.client.host if request.client else "unknown"


def actor_of(request: Request, name: str) -> str:
    return f"{name} at the console from {address_of(request)}"


def _is_from_proxy(request: Request) -> bool:
    if request.client is None:
        return False
    address = ip_address(request.client.host)
    address = getattr(address, "ipv4_mapped", None) or address
    proxies = request.app.state.console.config().console.proxy
    return any(address in ip_network(each, strict=False) for each in proxies)


def session_cookie(state: AppState) -> str:
    """Browsers share cookies between ports, so each node on a machine needs a name of its own."""
    return f"kubnode_{state.store.spool.root.name[:8]}"


def set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    forwarded = request.headers.get("x-forwarded-proto") if _is_from_proxy(request) else None
    secure = "https" in (request.url.scheme, forwarded)
    response.set_cookie(name, value, httponly=True, samesite="lax", secure=secure)


def _identify(request: Request, state: AppState) -> User:
    config = state.config()
    header = config.console.proxy_user_header
    names = request.headers.getlist(header) if header and _is_from_proxy(request) else []
    if len(names) > 1:  # one of them came from the browser
        raise HTTPException(403, f"The proxy must replace the header {header}, and not add to it.")
    if names and names[0]:
        if (account := find_user(state.store, names[0])) is None:
            raise HTTPException(403, f"{names[0]} is not a user of this node. Ask an admin to add that name.")
        return User(request, config, state.store, account, None)
    token = request.cookies.get(session_cookie(state))
    if not token or (account := user_of_session(state.store, token)) is None:
        raise LoginNeeded
    return User(request, config, state.store, account, token)


def logged_in(request: Request, state: CurrentState, csrf: Annotated[str, Form()] = "") -> User:
    user = _identify(request, state)
    if not user.is_admin and not hasattr(request.scope["endpoint"], "for_readers"):
        if request.url.path == "/":
            raise HTTPException(303, headers={"Location": "/jobs"})  # a reader's first page
        raise HTTPException(403, "Only an admin may do this. You are logged in as a reader.")
    if request.method != "GET" and not hmac.compare_digest(csrf.encode(), user.csrf.encode()):
        raise HTTPException(403, "This form is not from your session. Reload its page and try again.")
    return user


LoggedIn = Annotated[User, Depends(logged_in)]
