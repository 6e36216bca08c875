"""Serves HTTP from a thread of the node's own process."""

import errno
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog
import uvicorn

from kubnode.config import Config, ConfigError, ConsoleSettings
from kubnode.console.app import create_app
from kubnode.console.certificate import certificate_for
from kubnode.console.password import first_password, has_password
from kubnode.console.site import Site
from kubnode.jobs.store import Store
from kubnode.network.listening import listen, why_not_listening
from kubnode.network.tls import CIPHERS
from kubnode.service.loop import surviving

GRACE_S = 2  # at shutdown, for the requests that are under way

log = structlog.get_logger()


@contextmanager
def serving(
    config: Callable[[], Config], store: Store, *, pages: bool = True, faults: Callable[[], list[str]] = list
) -> Iterator[str]:
    """Yields the address. Without `pages` there is only health and metrics. Raises ConfigError."""
    settings = config().console
    certificate, key = certificate_for(settings, config().node.data_dir) if pages else (None, None)
    options = uvicorn.Config(
        create_app(Site(config, store, faults), pages=pages),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ssl_keyfile_password="-",  # or OpenSSL would stop and prompt for that of an encrypted key
        ssl_ciphers=CIPHERS,
        log_config=None,
        access_log=False,  # a search's address holds a patient's ID
        proxy_headers=False,  # or a caller could name a new address for each guess
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=GRACE_S,
    )
    try:
        options.load()
    except ssl.SSLError as error:
        raise ConfigError(
            f"console.certificate: {certificate} and {key} are not a PEM certificate and its unencrypted key"
        ) from error
    with _listen(settings) as listener:
        url = _url(settings, listener.getsockname()[1], secure=certificate is not None)
        with surviving("console password"):  # the database may have just gone away
            if pages:
                _offer_password(settings, store)
        server = uvicorn.Server(options)
        thread = threading.Thread(target=server.run, args=([listener],), name="console", daemon=True)
        thread.start()
        log.info("console" if pages else "health and metrics", url=url)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(GRACE_S + 1)


def _offer_password(settings: ConsoleSettings, store: Store) -> None:
    """Never in the log, which a site may keep and ship."""
    if settings.print_password and (password := first_password(store)):
        print(f"The console's password, shown only this once: {password}", flush=True)
    elif not has_password(store):
        log.warning("the console has no password yet; `kubnode console reset-password` makes one")


def _listen(settings: ConsoleSettings) -> socket.socket:
    try:
        listener = listen(settings.host, settings.port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE and "port" not in settings.model_fields_set:
            log.warning("the console's usual port is in use, so it takes another", port=settings.port)
            return _listen(settings.model_copy(update={"port": 0}))
        raise ConfigError(why_not_listening("console", settings.host, settings.port, error)) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    return listener


def _url(settings: ConsoleSettings, port: int, *, secure: bool) -> str:
    host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
