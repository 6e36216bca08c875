"""The kinds of value that settings have, each with its check."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

ResultKind = Literal["sc", "seg", "sr", "gsps"]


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


def _expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError as error:
        raise ValueError(f"there is no home folder for {path.parts[0]}; write the path in full") from error


def split(text: str) -> list[str]:
    """A list from the environment or a command comes as text: `sc,seg`, or `["sc", "seg"]`."""
    return re.findall(r"""[^][,"'\s]+""", text)


Item = TypeVar("Item")
Several = Annotated[
    tuple[Item, ...], BeforeValidator(lambda value: split(value) if isinstance(value, str) else value)
]
AeTitle = Annotated[str, AfterValidator(_check_ae_title)]
Host = Annotated[str, AfterValidator(_check_host)]
Source = Annotated[str, AfterValidator(_check_source)]
Location = Annotated[Path, AfterValidator(_expand_home)]
Port = Annotated[int, Field(ge=1, le=65535)]
Score = Annotated[float, Field(gt=0, lt=1)]
