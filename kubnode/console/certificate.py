"""The console never crosses a network in the clear: where it is given no certificate, it makes one."""

import socket
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import structlog
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kubnode.config import ConfigError, ConsoleSettings, as_network
from kubnode.config.file import read_text, write_text

LIFE = timedelta(days=825)  # the longest that Apple's systems accept
RENEW_WITHIN = timedelta(days=365)

log = structlog.get_logger()


def certificate_for(settings: ConsoleSettings, data_dir: Path) -> tuple[Path | None, Path | None]:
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
            subject, subject, key.public_key(), x509.random_serial_number(), start, start + LIFE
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
