"""All the tables together: the rules that span them, and where results go."""

from __future__ import annotations

import re
from itertools import combinations
from pathlib import Path
from typing import Self

from pydantic import model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from kubnode.config.peer import Peer
from kubnode.config.tables import (
    ConsoleSettings,
    DicomwebSettings,
    LimitSettings,
    ModelSettings,
    NodeSettings,
    ReviewSettings,
    Table,
    TlsSettings,
    as_network,
    is_loopback,
)

RESULTS_FOLDER = "(folder)"  # stands for a peer's name where results go to data_dir/results

Routes = dict[str, list[str]]  # for each destination, the kinds of result that it is sent


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        frozen=True, env_prefix="KUBNODE_", env_nested_delimiter="__", enable_decoding=False
    )

    node: NodeSettings = NodeSettings()
    model: ModelSettings = ModelSettings()
    review: ReviewSettings = ReviewSettings()
    limits: LimitSettings = LimitSettings()
    tls: TlsSettings = TlsSettings()
    console: ConsoleSettings = ConsoleSettings()
    dicomweb: DicomwebSettings = DicomwebSettings()
    peers: dict[str, Peer] = {}

    _file: Path | None = None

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

    @property
    def file(self) -> Path | None:
        """The file that these settings came from, if there is one."""
        return self._file

    def coming_from(self, file: Path | None) -> Config:
        """The same settings, with relative paths starting at the file's folder."""
        folder = file.absolute().parent if file else Path.cwd()
        tables = {name: table.starting_at(folder) for name, table in self if isinstance(table, Table)}
        peers = {name: peer.starting_at(folder) for name, peer in self.peers.items()}
        config = self.model_copy(update={**tables, "peers": peers})
        config._file = file and file.absolute()
        return config

    def routes(self, sender: str | None) -> Routes:
        """Where the results of an image from this peer go. A node with no peers has no named senders."""
        if sender is None:
            return {RESULTS_FOLDER: ["sc", "seg", "sr", "gsps"]}
        names = list(self._destinations(sender))
        by_default = [sender] if names else []  # `results_to = []` keeps them from a RIS too
        for name, peer in self.peers.items():
            if peer.hl7 and sender in (by_default if peer.results_from is None else peer.results_from):
                names.append(name)
        return {name: self.peers[name].kinds for name in names}

    def senders_to(self, name: str) -> list[str]:
        """The peers whose images' results go to this one."""
        return [sender for sender in self.peers if name in self.routes(sender)]

    def why_it_cannot_call(self, name: str) -> str | None:
        """Advice for a peer on another machine, if the node listens on loopback only."""
        sources = self.peers[name].sources
        if not self.node.loopback_only or not sources or any(map(is_loopback, sources)):
            return None
        return (
            f"The node listens on {self.node.host} only, so {name} cannot send to it from another machine. "
            'Set host = "0.0.0.0" under [node], and restart the node.'
        )

    def _destinations(self, sender: str) -> tuple[str, ...]:
        results_to = () if self.peers[sender].hl7 else self.peers[sender].results_to
        return (sender,) if results_to is None else results_to

    @model_validator(mode="after")
    def _check_peers(self) -> Self:
        if not self.peers and not self.node.loopback_only:
            raise ValueError(
                f'node.host: "{self.node.host}" would admit anyone on the network; '
                'use "127.0.0.1" until there is a peer, or add a [peers.NAME] table for each sender'
            )
        for name, peer in self.peers.items():
            if not re.fullmatch(r"[\w-]{1,64}", name):
                raise ValueError(f"peers.{name!r}: a peer's name takes up to 64 letters, digits, - and _")
            if peer.ae_title is None and (peer.host or not (peer.url or peer.sender_token or peer.hl7)):
                raise ValueError(
                    f"peers.{name}.ae_title: this key is required; for DICOMweb, give a url or a sender_token"
                )
            if (
                peer.ae_title
                and peer.host is None
                and peer.allow_from is None
                and not self.node.loopback_only
            ):
                raise ValueError(
                    f"peers.{name}.allow_from: give the addresses that it calls from, or its host"
                )
            if peer.tls and self.tls.certificate is None:
                raise ValueError(
                    f"peers.{name}.tls: first give the node its certificate, key and ca, under [tls]"
                )
            if peer.sender_token and self.dicomweb.port is None:
                raise ValueError(f"peers.{name}.sender_token: first give the node a port, under [dicomweb]")
            self._check_destinations(name)
        for (first, one), (second, other) in combinations(self.peers.items(), 2):
            if one.ae_title == other.ae_title and _overlap(one.sources, other.sources):
                raise ValueError(
                    f'peers.{second}.ae_title: peers.{first} also calls as "{one.ae_title}" from the same '
                    "address, so their images could not be told apart"
                )
            if one.sender_token and one.sender_token == other.sender_token:
                raise ValueError(
                    f"peers.{second}.sender_token: peers.{first} has the same; give each its own"
                )
        return self

    def _check_destinations(self, sender: str) -> None:
        for name in self.peers[sender].results_from or ():
            if name not in self.peers:
                raise ValueError(f"peers.{sender}.results_from: there is no peer called {name!r}")
        for name in self._destinations(sender):
            if name not in self.peers:
                raise ValueError(f"peers.{sender}.results_to: there is no peer called {name!r}")
            if not self.peers[name].can_receive:
                whom = "this peer itself" if name == sender else f"peers.{name}"
                raise ValueError(
                    f"peers.{sender}.results_to: the results of its images would go to {whom}, which lacks a "
                    "host and port; give both or a url, or send them to another peer"
                )


def _overlap(these: tuple[str, ...], those: tuple[str, ...]) -> bool:
    networks = [(as_network(one), as_network(other)) for one in these for other in those]
    return bool(set(these) & set(those)) or any(a and b and a.overlaps(b) for a, b in networks)
