"""The tables of the TOML file: their keys, defaults and kinds of value."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

ResultKind = Literal["sc", "seg", "sr", "gsps"]

SHORTEST_TOKEN = 16
DICOMWEB_TITLE = "DICOMweb"

# The keys of each way to log in at a peer's url.
LOGINS = (
    ("token",),
    ("token_file",),
    ("user", "password"),
    ("oauth_url", "client_id", "client_secret", "scope"),
)


def as_network(source: str) -> IPv4Network | IPv6Network | None:
    """The addresses that an entry of `allow_from` stands for, or None if it is a host's name."""
    try:
        return ip_network(source, strict=False)
    except ValueError:
        return None


def is_loopback(source: str) -> bool:
    """Whether this address, network or name can only be this machine."""
    network = as_network(source)
    return network.is_loopback if network else source.lower() == "localhost"


def _check_ae_title(title: str) -> str:
    title = title.strip(" ")
    if len(title) > 16:
        raise ValueError(f'"{title}" has {len(title)} characters; DICOM allows 16')
    if not title or not title.isascii() or not title.isprintable() or "\\" in title:
        raise ValueError(f"{title!r} is not an AE title: use 1 to 16 ASCII characters, and no backslash")
    return title


def _check_source(source: str) -> str:
    source = source.strip()
    is_name = re.fullmatch(r"(?=.*[A-Za-z])[\w-]{1,63}(\.[\w-]{1,63})*\.?", source, re.ASCII)
    if not is_name and as_network(source) is None:
        advice = "; give it without the port" if re.fullmatch(r"[\w.-]+:\d+", source) else ""
        raise ValueError(f"{source!r} is not an IP address or a host name{advice}")
    return source


def _check_host(host: str) -> str:
    if "/" in (host := _check_source(host)):
        raise ValueError(f"{host!r} is a network; give one address or host name")
    return host


def _check_network(source: str) -> str:
    if as_network(source := source.strip()) is None:
        raise ValueError(f"{source!r} is not an IP address or a network")
    return source


def _check_url(url: str) -> str:
    """The text is never quoted, since it may hold a password."""
    try:
        parts = urlsplit(url := url.strip())
        usable = parts.scheme in ("http", "https") and parts.port != 0 and _check_host(parts.hostname or "")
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
    return _check_host(host.strip("[]")), int(port)


def _check_address(address: str) -> str:
    _host_and_port(address := address.strip())
    return address


def _check_secret(secret: object) -> object:
    if not isinstance(secret, str | SecretStr) or not secret:
        raise ValueError("should be text in quotes, and not empty")
    return secret


def _check_token(token: str | None) -> str | None:
    if token is not None and len(token) < SHORTEST_TOKEN:
        raise ValueError(f"use at least {SHORTEST_TOKEN} characters; `openssl rand -hex 24` makes a good one")
    return token


def _split_patterns(value: object) -> object:
    """As `split`, but a pattern may hold spaces."""
    if isinstance(value, str):
        return [pattern for part in value.strip("[]").split(",") if (pattern := part.strip(" \"'"))]
    return value


def _check_pattern(pattern: str) -> str:
    if not pattern.strip():
        raise ValueError('a pattern cannot be empty; write one such as "*hip*"')
    return pattern.strip()


def _expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError as error:
        raise ValueError(f"there is no home folder for {path.parts[0]}; write the path in full") from error


def split(text: str) -> list[str]:
    """A list from the environment or a command comes as text: `sc,seg`, or `["sc", "seg"]`."""
    return re.findall(r"""[^][,"'\s]+""", text)


Item = TypeVar("Item")
ListOf = Annotated[
    tuple[Item, ...], BeforeValidator(lambda value: split(value) if isinstance(value, str) else value)
]
AeTitle = Annotated[str, AfterValidator(_check_ae_title)]
Host = Annotated[str, AfterValidator(_check_host)]
Source = Annotated[str, AfterValidator(_check_source)]
Location = Annotated[Path, AfterValidator(_expand_home)]
Network = Annotated[str, AfterValidator(_check_network)]
Url = Annotated[str, AfterValidator(_check_url)]
Address = Annotated[str, AfterValidator(_check_address)]
PeerNames = ListOf[Annotated[str, AfterValidator(str.lower)]]
Secret = Annotated[SecretStr, BeforeValidator(_check_secret)]
Patterns = Annotated[
    tuple[Annotated[str, AfterValidator(_check_pattern)], ...], BeforeValidator(_split_patterns)
]
Port = Annotated[int, Field(ge=1, le=65535)]
Score = Annotated[float, Field(gt=0, lt=1)]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def starting_at(self, folder: Path) -> Self:
        """The same settings, with every relative path starting at `folder`."""
        return self.model_copy(update={key: folder / value for key, value in self if isinstance(value, Path)})


class ListenAddress(Table):
    host: Host = "127.0.0.1"

    @property
    def loopback_only(self) -> bool:
        return is_loopback(self.host)


class CertificateFiles(Table):
    certificate: Location | None = None
    key: Location | None = None

    @model_validator(mode="after")
    def _all_or_none(self) -> Self:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("give both certificate and key, or neither")
        return self


class NodeSettings(ListenAddress):
    ae_title: AeTitle = "KUBNODE"
    port: Port = 11112
    data_dir: Location = Path("kubnode-data")
    database: str | None = Field(default=None, repr=False)  # it may hold a password
    keep_days: float = Field(default=7, ge=0)
    keep_failed_days: float = Field(default=30, ge=0)
    keep_trial_days: float = Field(default=0, ge=0)
    max_study_age_days: float | None = Field(default=None, gt=0)  # None: no study is too old
    quiet_s: float = Field(default=10, ge=0)
    silent: bool = False
    log_format: Literal["text", "json"] = "text"

    @property
    def trial_days(self) -> float:
        """How long the result of a silent trial is kept."""
        return max(self.keep_days, self.keep_trial_days)


class ModelSettings(Table):
    # None: the bundle that ships with kubnode, and the bundle's own threshold.
    kub: Location | None = None
    threshold: Score | None = None
    ct: Location | None = None
    ct_threshold: Score | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"


class LimitSettings(Table):
    radiograph_mib: int = Field(default=512, ge=1)
    ct_mib: int = Field(default=2048, ge=1)
    associations: int = Field(default=32, ge=1)
    free_disk_mib: int = Field(default=512, ge=0)


class TlsSettings(CertificateFiles):
    ca: Location | None = None

    @model_validator(mode="after")
    def _all_or_none(self) -> Self:
        if len({file is None for file in (self.certificate, self.key, self.ca)}) > 1:
            raise ValueError("give certificate, key and ca, or none of them")
        return self


class ConsoleSettings(ListenAddress, CertificateFiles):
    port: int = Field(default=8112, ge=0, le=65535)  # 0: any that is free
    print_password: bool = True  # at the first start; off for a service, whose output is kept
    # None: the API is off.
    api_token: Annotated[str | None, AfterValidator(_check_token)] = Field(default=None, repr=False)
    proxy: ListOf[Network] = ()  # the reverse proxies whose headers are believed
    proxy_user_header: str | None = None

    @field_validator("proxy_user_header")
    @classmethod
    def _needs_a_proxy(cls, header: str | None, info: ValidationInfo) -> str | None:
        if header is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", header):
            raise ValueError(f'{header!r} is not the name of a header, such as "X-Forwarded-User"')
        if header and not info.data.get("proxy"):
            raise ValueError("set proxy too, to the address of the proxy that may send this header")
        return header


class DicomwebSettings(ListenAddress, CertificateFiles):
    port: Port | None = None  # None: STOW-RS is not received

    @model_validator(mode="after")
    def _tls_beyond_loopback(self) -> Self:
        if not self.loopback_only and self.certificate is None:
            raise ValueError(f"give a certificate and key, so that tokens reach {self.host} encrypted")
        return self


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
        _check_token(token.get_secret_value() if token else None)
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
