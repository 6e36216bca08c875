"""The tables of the TOML file: their keys, defaults and kinds of value. A peer's is in `peer`."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

SHORTEST_TOKEN = 16

SAMPLE_SHARE = 0.5
MAX_CT_DAYS = 365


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


def check_host(host: str) -> str:
    if "/" in (host := _check_source(host)):
        raise ValueError(f"{host!r} is a network; give one address or host name")
    return host


def _check_network(source: str) -> str:
    if as_network(source := source.strip()) is None:
        raise ValueError(f"{source!r} is not an IP address or a network")
    return source


def check_token(token: str | None) -> str | None:
    if token is not None and len(token) < SHORTEST_TOKEN:
        raise ValueError(f"use at least {SHORTEST_TOKEN} characters; `openssl rand -hex 24` makes a good one")
    return token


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
Host = Annotated[str, AfterValidator(check_host)]
Source = Annotated[str, AfterValidator(_check_source)]
Location = Annotated[Path, AfterValidator(_expand_home)]
Network = Annotated[str, AfterValidator(_check_network)]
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


class ReviewSettings(Table):
    sample_share: float = Field(default=SAMPLE_SHARE, ge=0, le=1)  # of new patients
    ct_within_days: int = Field(default=14, ge=0, le=MAX_CT_DAYS)  # between a film and the CT that checks it
    keep_days: float = Field(default=365, ge=0)  # a reviewed case's UIDs, after its job is purged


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
    api_token: Annotated[str | None, AfterValidator(check_token)] = Field(default=None, repr=False)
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
