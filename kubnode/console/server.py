"""Serves HTTP from a thread of the node's own process, with TLS wherever it crosses a network."""

import errno
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import structlog
import uvicorn
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kubnode.admin.users import first_password, has_admin
from kubnode.config import Config, ConfigError, ConsoleSettings, as_network
from kubnode.config.file import read_text, write_text
from kubnode.console.app import create_app
from kubnode.console.user import AppState
from kubnode.dicom.net.sockets import listen, why_not_listening
from kubnode.dicom.net.tls import CIPHERS
from kubnode.service.loop import surviving
from kubnode.service.viewing_process import ViewingProcess
from kubnode.store.database import Store

GRACE_S = 2  # at shutdown, for the requests that are under way
CERTIFICATE_LIFETIME = timedelta(days=825)  # the longest that Apple's systems accept
RENEW_WITHIN = timedelta(days=365)


log = structlog.get_logger()


@contextmanager
def serving(
    config: Callable[[], Config], store: Store, *, pages: bool = True, faults: Callable[[], list[str]] = list
) -> Iterator[str]:
    """Yields the address. Without `pages` there is only health and metrics. Raises ConfigError."""
    settings = config().console
    certificate, key = _certificate_files(settings, config().node.data_dir) if pages else (None, None)
    viewing = ViewingProcess()
    options = uvicorn.Config(
        create_app(AppState(config, store, faults, viewing), pages=pages),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ssl_keyfile_password="-",  # or OpenSSL would stop and prompt for that of an encrypted key
        ssl_ciphers=CIPHERS,
        log_config=None,
        access_log=False,  # a search's address holds a patient's ID
        proxy_headers=False,  # or a caller could name a new address for each login attempt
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
                _print_first_password(settings, store)
        server = uvicorn.Server(options)
        thread = threading.Thread(target=server.run, args=([listener],), name="console", daemon=True)
        thread.start()
        log.info("console" if pages else "health and metrics", url=url)
        try:
            yield url
        finally:
            server.should_exit = True
            viewing.close()
            thread.join(GRACE_S + 1)


def _print_first_password(settings: ConsoleSettings, store: Store) -> None:
    """Never in the log, which a site may keep and ship."""
    if settings.print_password and (password := first_password(store)):
        print(f"The console's password, shown only this once: {password}", flush=True)
    elif not has_admin(store):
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


def _certificate_files(settings: ConsoleSettings, data_dir: Path) -> tuple[Path | None, Path | None]:
    """The files of the certificate and its key; neither for plain HTTP on loopback."""
    if settings.certificate and settings.key:
        for name, file in (("certificate", settings.certificate), ("key", settings.key)):
            try:
                read_text(file)
            except ConfigError as error:
                raise ConfigError(f"console.{name}: {error}") from error
        return settings.certificate, settings.key
    if settings.loopback_only:
        return None, None
    file = data_dir / "console.pem"
    if not file.exists() or _load(file).not_valid_after_utc < datetime.now(UTC) + RENEW_WITHIN:
        write_text(file, self_signed(settings.host))
    fingerprint = _load(file).fingerprint(hashes.SHA256()).hex(":").upper()
    log.info("the console's certificate is self-signed", sha256=fingerprint)
    return file, file


def self_signed(host: str) -> str:
    """A key and its certificate, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "kubnode console")])
    names = [
        x509.IPAddress(ip_address(name)) if as_network(name) else x509.DNSName(name)
        for name in sorted({host, socket.gethostname(), "localhost", "127.0.0.1"} - {"0.0.0.0", "::"})
    ]
    start = datetime.now(UTC) - timedelta(days=1)  # a browser's clock may be behind
    certificate = (
        x509.CertificateBuilder(
            subject,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            start,
            start + CERTIFICATE_LIFETIME,
        )
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (certificate.public_bytes(pem) + secret).decode()


def _load(file: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(read_text(file).encode())
    except ValueError as error:
        raise ConfigError(f"console: {file} is damaged; delete it, and the node makes another") from error
