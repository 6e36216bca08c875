"""HTTP requests to a peer's `url`, with its login. They use no proxy and follow no redirect.

dicomweb-client is not used: it holds each object in memory, in both directions.
"""

from __future__ import annotations

import json
import re
import socket
import ssl
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, responses
from time import monotonic
from urllib.parse import quote_plus, urlencode, urlsplit

from kubnode import __version__
from kubnode.config import Peer
from kubnode.dicom.net.requestor import Unreachable
from kubnode.dicom.net.sockets import SILENCE_S, disconnect

DICOM_JSON = "application/dicom+json"
CONNECT_S = 10.0
MAX_JSON_BYTES = 32 * 2**20
RENEW_BEFORE_S = 60.0  # an OAuth token is renewed this long before it expires
USUAL_TOKEN_LIFE_S = 300.0

Body = Callable[[], Iterable[bytes]]  # called again if the request has to be repeated


class ConnectionLost(Exception):
    """The request may have arrived, but its answer did not."""


class WebClient:
    """Not thread-safe, except for `interrupt`. No message quotes a secret, a query or the peer's own text."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._socket: socket.socket | None = None
        self._is_interrupted = False
        self._oauth_token, self._renew_at = "", 0.0

    @contextmanager
    def request(
        self, path: str, headers: Mapping[str, str], body: Body | None = None
    ) -> Iterator[HTTPResponse]:
        """A POST if it has a body. Raises Unreachable if no request can succeed now, or ConnectionLost."""
        url = f"{(self._peer.url or '').rstrip('/')}/{path}"
        may_be_revoked = monotonic() < self._renew_at
        with ExitStack() as stack:
            response = stack.enter_context(self._exchange(url, {**headers, **self._login()}, body))
            if response.status == HTTPStatus.UNAUTHORIZED:
                self._renew_at = 0.0
                if may_be_revoked:
                    response = stack.enter_context(self._exchange(url, {**headers, **self._login()}, body))
            if advice := _why_unusable(response.status):
                raise Unreachable(f"{answered(response.status)} {advice}")
            yield response

    def interrupt(self) -> None:
        """From another thread: end the request that is in progress, and any later one."""
        self._is_interrupted = True
        if self._socket:
            disconnect(self._socket)

    @contextmanager
    def _exchange(self, url: str, headers: Mapping[str, str], body: Body | None) -> Iterator[HTTPResponse]:
        parts = urlsplit(url)
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        headers = {"User-Agent": f"kubnode/{__version__}", **headers}
        with closing(self._connect(parts.netloc, is_secure=parts.scheme == "https")) as connection:
            try:
                with suppress(ConnectionError, ssl.SSLEOFError):  # a refusal may come before the body ends
                    connection.request("POST" if body else "GET", target, body() if body else None, headers)
                response = connection.getresponse()
            except (OSError, HTTPException) as error:
                raise ConnectionLost("The connection was lost before the peer answered.") from error
            with response:
                yield response

    def _connect(self, place: str, *, is_secure: bool) -> HTTPConnection:
        connection = (
            HTTPSConnection(place, timeout=CONNECT_S, context=self._tls)
            if is_secure
            else HTTPConnection(place, timeout=CONNECT_S)
        )
        try:
            if not self._is_interrupted:
                connection.connect()
                self._socket = connection.sock
                connection.sock.settimeout(SILENCE_S)
            if self._is_interrupted:
                raise OSError("the node is stopping")
        except OSError as error:
            connection.close()
            raise Unreachable(f"Cannot connect to {place}: {_cause(error)}.") from error
        return connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self._peer.ca)
        except OSError as error:
            raise Unreachable(f"Its ca, {self._peer.ca}, is not a readable PEM certificate.") from error
        # So that `ca` may be the peer's own certificate.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    def _login(self) -> dict[str, str]:
        peer = self._peer
        if peer.password:
            return _basic(peer.user or "", peer.password.get_secret_value())
        if peer.token:
            token = peer.token.get_secret_value()
        elif peer.token_file:
            try:
                token = peer.token_file.read_text(encoding="utf-8-sig", errors="replace")
            except OSError as error:
                raise Unreachable(
                    f"Cannot read its token_file, {peer.token_file}: {error.strerror}."
                ) from error
        elif peer.oauth_url and peer.client_secret:
            if monotonic() >= self._renew_at:
                self._renew_oauth_token(peer.oauth_url, peer.client_secret.get_secret_value())
            token = self._oauth_token
        else:
            return {}
        if not re.fullmatch(r"[!-~]+", token := token.strip()):
            raise Unreachable("Its token is empty, or holds a space or a character that is not ASCII.")
        return {"Authorization": f"Bearer {token}"}

    def _renew_oauth_token(self, url: str, secret: str) -> None:
        """The client credentials grant: RFC 6749 4.4."""
        scope = {"scope": self._peer.scope} if self._peer.scope else {}
        form = urlencode({"grant_type": "client_credentials", **scope}).encode()
        headers = _basic(quote_plus(self._peer.client_id or ""), quote_plus(secret)) | {
            "Accept": "application/json",
            "Content-Type": "application/x-www-form-urlencoded",
            "Content-Length": str(len(form)),
        }
        try:
            with self._exchange(url, headers, lambda: [form]) as response:
                grant = read_json(response)
        except ConnectionLost as error:
            raise Unreachable("The connection to its oauth_url was lost.") from error
        if not isinstance(grant, dict) or not isinstance(token := grant.get("access_token"), str):
            raise Unreachable(
                f"Its oauth_url answered HTTP {response.status} and gave no token. "
                "Check oauth_url, client_id, client_secret and scope."
            )
        life = str(grant.get("expires_in"))
        self._oauth_token = token
        self._renew_at = (
            monotonic() + (int(life) if life.isdecimal() else USUAL_TOKEN_LIFE_S) - RENEW_BEFORE_S
        )


def read(response: HTTPResponse, count: int) -> bytes:
    try:
        return response.read(count)
    except (OSError, HTTPException) as error:
        raise ConnectionLost("The connection was lost during the peer's answer.") from error


def read_json(response: HTTPResponse) -> object:
    """An empty body gives an empty list. One that is not JSON, or is too long, gives None."""
    content = read(response, MAX_JSON_BYTES)
    if response.length and len(content) < MAX_JSON_BYTES:
        raise ConnectionLost("The connection was lost during the peer's answer.")
    try:
        return json.loads(content.strip() or b"[]")
    except (ValueError, RecursionError):
        return None


def answered(status: int) -> str:
    return f"The peer answered HTTP {status} ({responses.get(status, 'unknown')})."


def _why_unusable(status: int) -> str | None:
    if 300 <= status < 400:
        return "The node follows no redirect; set url to the final address."
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return "Check its login, and what that login is allowed to do."
    if status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE):
        return "It is busy or down."
    return None


def _basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')}). See its url and ca"
    if isinstance(error, ssl.SSLError):
        return "the TLS handshake failed. Check that it serves HTTPS on that port"
    return error.strerror or str(error)
