"""DICOM over TLS, as in PS3.15 B.12: version 1.2 or later, and a certificate from each side."""

from __future__ import annotations

import ssl
from functools import lru_cache
from pathlib import Path

from kubnode.config import ConfigError, TlsSettings

HANDSHAKE = 0x16  # the first byte that a TLS client sends
CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20"  # for TLS 1.2; all of 1.3's are safe


def server_context(settings: TlsSettings) -> ssl.SSLContext:
    return _current(settings, ssl.PROTOCOL_TLS_SERVER)


def client_context(settings: TlsSettings) -> ssl.SSLContext:
    return _current(settings, ssl.PROTOCOL_TLS_CLIENT)


def check(settings: TlsSettings) -> None:
    """Raises ConfigError if TLS is set up with files that cannot be used."""
    if settings.certificate is not None:
        server_context(settings)


def explain(error: OSError) -> str:
    """A failed handshake, as a sentence about the other side."""
    if isinstance(error, ssl.SSLCertVerificationError):
        key = "tls_name" if "mismatch" in error.verify_message else "tls.ca"
        return f"Its TLS certificate is not trusted: {error.verify_message.rstrip('.')}. See {key}."
    if not isinstance(error, ssl.SSLError) or not error.reason or "EOF" in error.reason:
        return "It broke off the TLS handshake. Check that it has TLS on, and trusts this node's certificate."
    reason = error.reason.lower().replace("_", " ")
    if "alert" in reason and ("certificate" in reason or "unknown ca" in reason):
        return f"It does not accept this node's TLS certificate: {reason}."
    return f"The TLS handshake failed: {reason}."


def _current(settings: TlsSettings, protocol: ssl._SSLMethod) -> ssl.SSLContext:
    """The files are read again when they change, so a renewed certificate needs no restart."""
    if not (settings.certificate and settings.key and settings.ca):
        raise ConfigError("tls: give certificate, key and ca to use TLS")
    files = {"certificate": settings.certificate, "key": settings.key, "ca": settings.ca}
    return _context(protocol, **files, contents=tuple(_read(key, file) for key, file in files.items()))


def _read(key: str, file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise ConfigError(f"tls.{key}: cannot read {file}: {error.strerror}") from error


@lru_cache(maxsize=4)
def _context(
    protocol: ssl._SSLMethod, certificate: Path, key: Path, ca: Path, contents: tuple[bytes, ...]
) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(CIPHERS)
    context.verify_mode = ssl.CERT_REQUIRED
    # So that `ca` may hold a peer's own certificate, or an intermediate, without trusting its issuer.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(ca)
    except OSError as error:
        raise ConfigError(f"tls.ca: {ca} holds no certificate in PEM form") from error
    try:
        context.load_cert_chain(certificate, key, password="")  # with none, OpenSSL would prompt
    except OSError as error:
        if getattr(error, "reason", None) == "KEY_VALUES_MISMATCH":
            raise ConfigError(f"tls.key: {key} is not the key of {certificate}") from error
        raise ConfigError(
            f"tls.certificate, tls.key: {certificate} and {key} must be in PEM form, with no passphrase"
        ) from error
    return context
