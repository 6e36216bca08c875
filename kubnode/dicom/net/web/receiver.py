"""Receives STOW-RS (PS3.18 10.5). To `Ingest`, one request is one association."""

from __future__ import annotations

import asyncio
import errno
import hmac
import math
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from uuid import uuid4

import anyio
import structlog
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from kubnode.config import Config, ConfigError
from kubnode.dicom import tags
from kubnode.dicom.net.ingest import (
    AssociationEnd,
    AssociationInfo,
    BadObject,
    Caller,
    Ingest,
    ReceivedInstance,
    Rejection,
)
from kubnode.dicom.net.scp.acceptor import CLEANUP_S, OUT_OF_RESOURCES, failure_status, hand_over
from kubnode.dicom.net.scp.negotiation import STORED_CLASSES, Rejected, covers
from kubnode.dicom.net.sockets import listen, why_not_listening
from kubnode.dicom.net.tls import CIPHERS
from kubnode.dicom.net.web.body import LargeReads, reading_ahead
from kubnode.dicom.net.web.client import DICOM_JSON
from kubnode.dicom.net.web.parts import (
    MULTIPART_DICOM,
    BadMultipart,
    Part,
    UnsupportedSyntax,
    boundary_of,
    split_parts,
)
from kubnode.dicom.net.web.sender import FAILED_SOPS, FAILURE_REASON, REFERENCED_SOPS, SOP_CLASS, SOP_INSTANCE
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import read_file

ROOT = "/dicom-web"
SYNTAX_NOT_SUPPORTED = 0xC122
TRY_LATER = {"Retry-After": "10"}

log = structlog.get_logger()


class StowReceiver:
    """Binds the port when it is created, and accepts requests after `start`. Raises ConfigError."""

    def __init__(self, config: Callable[[], Config], ingest: Ingest) -> None:
        self._config, self._ingest, settings = config, ingest, config().dicomweb
        self._open = Counter[str | None]()  # requests, for each peer
        paths = (f"{ROOT}/studies", f"{ROOT}/studies/{{study}}")
        options = uvicorn.Config(
            Starlette(routes=[Route(path, self._post, methods=["POST"]) for path in paths]),
            ssl_certfile=settings.certificate,
            ssl_keyfile=settings.key,
            ssl_keyfile_password="-",  # or OpenSSL would stop and prompt for that of an encrypted key
            ssl_ciphers=CIPHERS,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            lifespan="off",
            ws="none",
            http=LargeReads,
        )
        try:
            options.load()
        except OSError as error:
            raise ConfigError(
                f"dicomweb.certificate: {settings.certificate} and {settings.key} are not a readable PEM "
                "certificate and its unencrypted key"
            ) from error
        host, port = settings.host, settings.port or 0
        try:
            self._listener = listen(host, port)
        except OSError as error:
            raise ConfigError(why_not_listening("dicomweb", host, port, error)) from error
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
        self._server = uvicorn.Server(options)
        self._thread = threading.Thread(
            target=self._server.run, args=([self._listener],), name="STOW-RS receiver", daemon=True
        )

    def start(self) -> None:
        self._thread.start()
        settings = self._config().dicomweb
        log.info("receiving STOW-RS", address=f"{settings.host}:{settings.port}", tls=bool(settings.key))

    def stop(self, grace_s: float) -> None:
        """Stop accepting. After `grace_s`, end all requests; their senders resend what got no response."""
        if self._thread.is_alive():
            self._server.config.timeout_graceful_shutdown = math.ceil(grace_s)
            self._server.should_exit = True
            self._thread.join(grace_s + CLEANUP_S)
        self._listener.close()

    async def _post(self, request: Request) -> Response:
        address = request.client.host if request.client else ""
        authorization = request.headers.get("Authorization", "")
        try:
            caller = await anyio.to_thread.run_sync(lambda: admit(self._config(), authorization, address))
        except Rejected as rejection:
            log.warning("STOW-RS caller rejected", address=address, reason=str(rejection))
            self._ingest.rejected(Rejection("", "", address, f"It called by STOW-RS. {rejection}"))
            headers = {"WWW-Authenticate": "Bearer", "Connection": "close"}
            return PlainTextResponse("Send your sender_token as a bearer token.", 401, headers)
        if not (boundary := boundary_of(request.headers.get("Content-Type", ""))):
            return PlainTextResponse(f"Send {MULTIPART_DICOM}, with a boundary.", 415)
        transaction = Transaction(self._config, self._ingest, caller, request)
        if self._open[caller.peer] >= self._config().limits.associations:
            await anyio.to_thread.run_sync(transaction.close, AssociationEnd.REFUSED)
            return PlainTextResponse("Too many of your requests are open.", 503, TRY_LATER)
        self._open[caller.peer] += 1
        try:
            with reading_ahead(request) as chunks:
                # With a thread of its own, so that one peer's slow requests hold up no other's.
                own = anyio.CapacityLimiter(1)
                return await anyio.to_thread.run_sync(transaction.run, chunks, boundary, limiter=own)
        except asyncio.CancelledError:
            return PlainTextResponse("The node is stopping.", 503, TRY_LATER)
        finally:
            self._open[caller.peer] -= 1


def admit(config: Config, authorization: str, address: str) -> Caller:
    """Raises Rejected."""
    scheme, _, token = authorization.partition(" ")
    for name, peer in config.peers.items():
        secret = peer.sender_token.get_secret_value().encode() if peer.sender_token else None
        if secret and scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), secret):
            if peer.allow_from is not None and not any(
                covers(each, ip_address(address)) for each in peer.allow_from
            ):
                raise Rejected(f"This address is not in peers.{name}.allow_from.")
            return Caller(name, peer.title, address)
    raise Rejected("No peer has this sender_token." if token else "It sent no bearer token.")


class Transaction:
    """One request, read in a worker thread. An object is listed as stored only once it is durable."""

    def __init__(
        self, config: Callable[[], Config], ingest: Ingest, caller: Caller, request: Request
    ) -> None:
        self._config, self._ingest, self._request = config, ingest, request
        self._association = AssociationInfo(uuid4().hex, caller)
        self._stored: list[dict[str, object]] = []
        self._failed: list[dict[str, object]] = []
        self._must_resend = False

    def run(self, chunks: Iterator[bytes], boundary: str) -> Response:
        self._ingest.opened(self._association)
        end = AssociationEnd.ABORTED
        try:
            for pieces in split_parts(chunks, boundary):
                self._receive(pieces)
            end = AssociationEnd.RELEASED
        except BadMultipart as error:
            log.warning("STOW-RS request not whole", peer=self._association.caller.peer, reason=str(error))
            return PlainTextResponse(f"{error}.", 400)
        finally:
            self.close(AssociationEnd.REFUSED if self._failed else end)
        return self._response()

    def close(self, end: AssociationEnd) -> None:
        self._ingest.closed(self._association, end)

    def _receive(self, pieces: Iterator[bytes]) -> None:
        item: dict[str, object] = {}
        try:
            part = Part.read(pieces)
            item = {
                SOP_CLASS: _element("UI", part.sop_class),
                SOP_INSTANCE: _element("UI", part.sop_instance),
            }
            self._store(part)
        except BadMultipart:
            raise
        except Exception as error:  # noqa: BLE001 - every object gets an answer
            status, reason = failure_status(error)
            status = SYNTAX_NOT_SUPPORTED if isinstance(error, UnsupportedSyntax) else status
            log.error(
                "image refused", peer=self._association.caller.peer, status=f"{status:04X}", reason=reason
            )
            self._must_resend |= status == OUT_OF_RESOURCES
            self._failed.append({**item, FAILURE_REASON: _element("US", status)})
        else:
            self._stored.append(item)

    def _store(self, part: Part) -> None:
        config = self._check_still_admitted()
        if part.sop_class not in STORED_CLASSES:
            self._ingest.dropped(self._association, part.sop_class)
            peer = self._association.caller.peer
            log.info("dropped: not a radiograph or CT", peer=peer, sop_class=part.sop_class.name)
            return
        file = part.write(self._ingest, config.limits)
        if (study := self._request.path_params.get("study")) and _study_of(file) not in (study, None):
            file.unlink()
            raise BadObject("The image is not of the study that the request's address names")
        hand_over(self._ingest, ReceivedInstance(file, self._association, part.sop_class, part.sop_instance))

    def _check_still_admitted(self) -> Config:
        caller = self._association.caller
        config = self._config()
        with suppress(Rejected):
            if admit(config, self._request.headers["Authorization"], caller.address) == caller:
                return config
        raise OSError(errno.EAGAIN, "The node's peers have changed")

    def _response(self) -> Response:
        """Some senders take 202 for success. So an image that must be sent again makes the whole a 503."""
        sequences = {FAILED_SOPS: self._failed, REFERENCED_SOPS: self._stored}
        content = {tag: _element("SQ", *items) for tag, items in sequences.items() if items}
        if self._must_resend:
            return JSONResponse(content, HTTPStatus.SERVICE_UNAVAILABLE, TRY_LATER, DICOM_JSON)
        partly = HTTPStatus.ACCEPTED if self._stored else HTTPStatus.CONFLICT
        return JSONResponse(content, partly if self._failed else HTTPStatus.OK, media_type=DICOM_JSON)


def _study_of(file: Path) -> str | None:
    """An unreadable file still becomes a job, which fails with the reason."""
    try:
        return tags.text(read_file(file, header_only=True), "StudyInstanceUID")
    except Unreadable:
        return None


def _element(vr: str, *values: object) -> dict[str, object]:
    return {"vr": vr, "Value": values}
