"""The `[peers.NAME]` tables: a peer's keys, which of them go together, and what follows from them."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from kubnode.config.tables import (
    AeTitle,
    Host,
    ListOf,
    Location,
    Port,
    Source,
    Table,
    check_host,
    check_token,
    is_loopback,
)

ResultKind = Literal["sc", "seg", "sr", "gsps"]

DICOMWEB_TITLE = "DICOMweb"

# The keys of each way to log in at a peer's url.
LOGINS = (
    ("token",),
    ("token_file",),
    ("user", "password"),
    ("oauth_url", "client_id", "client_secret", "scope"),
)


def _check_url(url: str) -> str:
    """The text is never quoted, since it may hold a password."""
    try:
        parts = urlsplit(url := url.strip())
        usable = parts.scheme in ("http", "https") and parts.port != 0 and check_host(parts.hostname or "")
    except ValueError:
        usable = False
    if not usable or not url.isascii() or not url.isprintable() or " " in url:
        raise ValueError('this is not a web address, such as "https://archive.example/dicom-web"')
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ValueError("leave out the user, the password, and anything from ? or # on")
    return url


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 2**16:
        raise ValueError(f'{address!r} is not a host and a port, such as "192.0.2.20:2575"')
    return check_host(host.strip("[]")), int(port)


def _check_address(address: str) -> str:
    _host_and_port(address := address.strip())
    return address


def _check_secret(secret: object) -> object:
    if not isinstance(secret, str | SecretStr) or not secret:
        raise ValueError("should be text in quotes, and not empty")
    return secret


def _split_patterns(value: object) -> object:
    """As `split`, but a pattern may hold spaces."""
    if isinstance(value, str):
        return [pattern for part in value.strip("[]").split(",") if (pattern := part.strip(" \"'"))]
    return value


def _check_pattern(pattern: str) -> str:
    if not pattern.strip():
        raise ValueError('a pattern cannot be empty; write one such as "*hip*"')
    return pattern.strip()


Url = Annotated[str, AfterValidator(_check_url)]
Address = Annotated[str, AfterValidator(_check_address)]
PeerNames = ListOf[Annotated[str, AfterValidator(str.lower)]]
Secret = Annotated[SecretStr, BeforeValidator(_check_secret)]
Patterns = Annotated[
    tuple[Annotated[str, AfterValidator(_check_pattern)], ...], BeforeValidator(_split_patterns)
]


class Rules(Table):
    """Patterns for an image's header."""

    description: Patterns = ()
    body_part: Patterns = ()
    station: Patterns = ()


class Peer(Table):
    ae_title: AeTitle | None = None  # None: it speaks only DICOMweb or HL7
    host: Host | None = None
    port: Port | None = None
    results: ListOf[ResultKind] = ("sc", "seg", "sr")
    allow_from: ListOf[Source] | None = None
    results_to: PeerNames | None = None
    tls: bool = False
    tls_name: Host | None = None  # the name in its certificate, where that is not its host
    paused: bool = False

    retrieve: Literal["move", "get"] = "move"
    priors: bool = False
    withdraw: bool = False
    send: Literal["all", "positive"] = "all"
    skip: Rules = Rules()
    only: Rules = Rules()

    hl7: Address | None = None
    results_from: PeerNames | None = None  # None: every sender

    url: Url | None = None
    ca: Location | None = None  # None: the system's authorities
    token: Secret | None = None
    token_file: Location | None = None
    user: str | None = None
    password: Secret | None = None
    oauth_url: Url | None = None
    client_id: str | None = None
    client_secret: Secret | None = None
    scope: str | None = None
    sender_token: Secret | None = None  # what it shows when it sends by STOW-RS

    @field_validator("port")
    @classmethod
    def _needs_a_host(cls, port: int | None, info: ValidationInfo) -> int | None:
        if port and info.data.get("host") is None:
            raise ValueError("a port needs a host; set host too")
        return port

    @field_validator("sender_token")
    @classmethod
    def _long_enough(cls, token: SecretStr | None) -> SecretStr | None:
        check_token(token.get_secret_value() if token else None)
        return token

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if self.url and self.host:
            raise ValueError("url takes the place of host and port; give one or the other")
        for key in ("ae_title", "host", "url", "sender_token", "withdraw", "priors"):
            if self.hl7 and getattr(self, key):
                raise ValueError(f"{key} is not for a peer with hl7; make its DICOM side another peer")
        if self.results_from is not None and not self.hl7:
            raise ValueError("results_from is for a peer with hl7")
        if self.priors and not (self.can_be_queried or self.sources or self.sender_token):
            raise ValueError("priors is for a peer that sends images or can be queried")
        if self.tls and not (self.ae_title or self.hl7):
            raise ValueError("tls is for a peer with an ae_title or hl7; for DICOMweb, use an https url")
        return self

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        given = {key for key, value in self if value is not None}
        logins = [keys for keys in LOGINS if given & set(keys)]
        if not self.url and (logins or self.ca):
            raise ValueError(f"{logins[0][0] if logins else 'ca'} is for a peer with a url")
        if len(logins) > 1:
            raise ValueError(f"give one way to log in, and not both {logins[0][0]} and {logins[1][0]}")
        if logins and (missing := [key for key in logins[0] if key not in given | {"scope"}]):
            raise ValueError(f"its login also needs {' and '.join(missing)}")
        for key, url in (("url", self.url), ("oauth_url", self.oauth_url)):
            parts = urlsplit(url or "")
            if logins and parts.scheme == "http" and not is_loopback(parts.hostname or ""):
                raise ValueError(f"{key} must start with https://, or its login would travel unencrypted")
        return self

    @property
    def can_receive(self) -> bool:
        """Whether results can be sent to it."""
        return self.can_be_queried or self.hl7 is not None

    @property
    def can_be_queried(self) -> bool:
        """Whether it has an address for C-FIND or QIDO-RS. Only asking shows whether it answers."""
        return self.port is not None or self.url is not None

    @property
    def kinds(self) -> list[str]:
        """The kinds of delivery that it gets."""
        return ["oru"] if self.hl7 else list(self.results)

    @property
    def hl7_address(self) -> tuple[str, int]:
        return _host_and_port(self.hl7 or "")

    @property
    def address(self) -> str | None:
        """Where the node calls it: `host:port` or its URL, which holds no secret."""
        return self.url or self.hl7 or (f"{self.host}:{self.port}" if self.port else None)

    @property
    def title(self) -> str:
        """What stands for its AE title in a list or the audit trail."""
        return self.ae_title or ("HL7" if self.hl7 else DICOMWEB_TITLE)

    @property
    def in_words(self) -> str:
        return f"{self.title} at {self.address}" if self.address else self.title

    @property
    def sources(self) -> tuple[str, ...]:
        """The networks and hosts that it may open an association from."""
        if self.ae_title is None:
            return ()
        if self.allow_from is not None:
            return self.allow_from
        return (self.host,) if self.host else ("127.0.0.0/8", "::1")
