"""The node's settings: a TOML file, with the environment laid over it."""

from __future__ import annotations

import difflib
import re
import tomllib
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

RESULTS_FOLDER = "(folder)"  # stands for a peer's name where results go to data_dir/results

ResultKind = Literal["sc", "seg", "sr", "gsps"]
Routes = dict[str, list[str]]  # for each destination, the kinds of result that it is sent


class ConfigError(Exception):
    """The settings cannot be used. The message is one line, and names the key."""


def _check_ae_title(title: str) -> str:
    title = title.strip(" ")
    if len(title) > 16:
        raise ValueError(f'"{title}" has {len(title)} characters; DICOM allows 16')
    if not title or not title.isascii() or not title.isprintable() or "\\" in title:
        raise ValueError(f"{title!r} is not an AE title: use 1 to 16 ASCII characters, and no backslash")
    return title


def as_network(source: str) -> IPv4Network | IPv6Network | None:
    """The addresses that an entry of `allow_from` stands for, or None if it is a host's name."""
    try:
        return ip_network(source, strict=False)
    except ValueError:
        return None


def _check_source(source: str) -> str:
    is_name = re.fullmatch(r"(?=.*[A-Za-z])[\w-]{1,63}(\.[\w-]{1,63})*\.?", source, re.ASCII)
    if not is_name and as_network(source) is None:
        raise ValueError(f"{source!r} is not an IP address or a host name")
    return source


def _check_host(host: str) -> str:
    if "/" in _check_source(host):
        raise ValueError(f"{host!r} is a network; give one address or host name")
    return host


def _expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError as error:
        raise ValueError(f"there is no home folder for {path.parts[0]}; write the path in full") from error


def _split(value: object) -> object:
    """A list from the environment comes as text: `sc,seg`, or `["sc", "seg"]`."""
    return re.findall(r"""[^][,"'\s]+""", value) if isinstance(value, str) else value


Item = TypeVar("Item")
Several = Annotated[tuple[Item, ...], BeforeValidator(_split)]
AeTitle = Annotated[str, AfterValidator(_check_ae_title)]
Host = Annotated[str, AfterValidator(_check_host)]
Folder = Annotated[Path, AfterValidator(_expand_home)]
Port = Annotated[int, Field(ge=1, le=65535)]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class NodeSettings(Table):
    ae_title: AeTitle = "KUBNODE"
    host: Host = "127.0.0.1"
    port: Port = 11112
    data_dir: Folder = Path("kubnode-data")
    database: str | None = Field(default=None, repr=False)  # it may hold a password
    keep_days: float = Field(default=7, ge=0)
    keep_failed_days: float = Field(default=30, ge=0)

    @property
    def loopback_only(self) -> bool:
        return self.host == "localhost" or bool(as_network(self.host) and ip_address(self.host).is_loopback)


class ModelSettings(Table):
    kub: Folder | None = None  # None: the bundle that ships with kubnode
    threshold: float | None = Field(default=None, gt=0, lt=1)  # None: the bundle's own
    device: Literal["auto", "cpu", "cuda"] = "auto"


class ConsoleSettings(Table):
    port: Port = 8112


class Peer(Table):
    ae_title: AeTitle
    host: Host | None = None
    port: Port | None = None
    results: Several[ResultKind] = ("sc", "seg", "sr")
    allow_from: Several[Annotated[str, AfterValidator(_check_source)]] | None = None
    results_to: Several[Annotated[str, AfterValidator(str.lower)]] | None = None

    @field_validator("port")
    @classmethod
    def _needs_a_host(cls, port: int | None, info: ValidationInfo) -> int | None:
        if port and info.data.get("host") is None:
            raise ValueError("a port needs a host beside it")
        return port

    @property
    def sources(self) -> tuple[str, ...]:
        """The networks and hosts that it may call from."""
        if self.allow_from is not None:
            return self.allow_from
        return (self.host,) if self.host else ("127.0.0.0/8", "::1")


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        frozen=True, env_prefix="KUBNODE_", env_nested_delimiter="__", enable_decoding=False
    )

    node: NodeSettings = NodeSettings()
    model: ModelSettings = ModelSettings()
    console: ConsoleSettings = ConsoleSettings()
    peers: dict[str, Peer] = {}

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    def routes(self, sender: str | None) -> Routes:
        """Where the results of an image from this peer go. A node with no peers has no named senders."""
        if sender is None:
            return {RESULTS_FOLDER: ["sc", "seg", "sr", "gsps"]}
        return {name: list(self.peers[name].results) for name in self._destinations(sender)}

    def _destinations(self, sender: str) -> tuple[str, ...]:
        results_to = self.peers[sender].results_to
        return (sender,) if results_to is None else results_to

    @model_validator(mode="after")
    def _check_peers(self) -> Self:
        if not self.peers and not self.node.loopback_only:
            raise ValueError(
                f'node.host: "{self.node.host}" would admit anyone on the network; '
                "add a [peers.NAME] table for each sender first"
            )
        for name, peer in self.peers.items():
            if not re.fullmatch(r"[\w-]{1,64}", name):
                raise ValueError(f"peers.{name!r}: a peer's name takes up to 64 letters, digits, - and _")
            if peer.host is None and peer.allow_from is None and not self.node.loopback_only:
                raise ValueError(
                    f"peers.{name}.allow_from: give the addresses that it calls from, or its host"
                )
            self._check_destinations(name)
        for (first, one), (second, other) in combinations(self.peers.items(), 2):
            if one.ae_title == other.ae_title and _overlap(one.sources, other.sources):
                raise ValueError(
                    f'peers.{second}.ae_title: peers.{first} also calls as "{one.ae_title}" from the same '
                    "address, so their images could not be told apart"
                )
        return self

    def _check_destinations(self, sender: str) -> None:
        for name in self._destinations(sender):
            if name not in self.peers:
                raise ValueError(f"peers.{sender}.results_to: there is no peer called {name!r}")
            if self.peers[name].port is None:
                raise ValueError(
                    f"peers.{sender}.results_to: its results would go to peers.{name}, which lacks a host "
                    "and port; give those, or name a peer that has them"
                )


def _overlap(these: tuple[str, ...], those: tuple[str, ...]) -> bool:
    networks = [(as_network(one), as_network(other)) for one in these for other in those]
    return bool(set(these) & set(those)) or any(a and b and a.overlaps(b) for a, b in networks)


def load_config(path: Path | None = None) -> Config:
    """The settings in `path`, or the defaults. Relative paths in them start at the file's folder."""
    content = _read(path) if path else {}
    try:
        config = Config(**content)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise ConfigError(_describe(first)) from error
    folder = path.absolute().parent if path else Path.cwd()
    node = config.node.model_copy(update={"data_dir": folder / config.node.data_dir})
    bundle = config.model.kub and folder / config.model.kub
    return config.model_copy(update={"node": node, "model": config.model.model_copy(update={"kub": bundle})})


def _read(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from error
    # BaseSettings would take a key such as `_env_file` for an instruction to itself.
    for key in content.keys() - Config.model_fields.keys():
        raise ConfigError(_unknown_key((key,)))
    # The environment knows no case, so neither do the peers' names.
    if isinstance(peers := content.get("peers"), dict):
        content["peers"] = {name.lower(): peer for name, peer in peers.items()}
        if len(content["peers"]) < len(peers):
            raise ConfigError("peers: two of the names differ only in case; rename one")
    return content


def _describe(error: ErrorDetails) -> str:
    key = tuple(part for part in error["loc"] if isinstance(part, str))
    match error["type"]:
        case "extra_forbidden":
            return _unknown_key(key)
        case "value_error":
            problem = str(error["ctx"]["error"])
        case "missing":
            problem = "this key is required"
        case "tuple_type":
            problem = 'should be a list, such as ["a", "b"]'
        case "model_type" | "dict_type":
            problem = f"should be a table, under the heading [{'.'.join(key)}]"
        case _:
            problem = f"{error['msg'].removeprefix('Input ')}, not {error['input']!r}"
    return f"{'.'.join(key)}: {problem}" if key else problem


def _unknown_key(key: tuple[str, ...]) -> str:
    tables: dict[str, type[BaseModel]] = {
        "node": NodeSettings,
        "model": ModelSettings,
        "console": ConsoleSettings,
        "peers": Peer,
    }
    known = list(tables[key[0]].model_fields if len(key) > 1 else tables)
    close = difflib.get_close_matches(key[-1].lower(), known, n=1)
    advice = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"
    return f"{'.'.join(key)}: unknown key; {advice}"
