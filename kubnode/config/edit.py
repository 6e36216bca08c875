"""Writes and edits the settings file, and keeps its comments.

A change is checked as a whole file before it is written, and each function returns the new settings.
"""

from collections.abc import Callable, Mapping, MutableMapping
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any
from uuid import uuid4

import tomlkit
from tomlkit import TOMLDocument
from tomlkit.items import InlineTable, Table

from kubnode.config.file import ConfigError, locked, read_text, why_read_only, write_text
from kubnode.config.load import environment_under, parse_config
from kubnode.config.root import Config
from kubnode.config.tables import NodeSettings, is_loopback

Values = Mapping[str, object]  # None stands for "leave the key out"


def write_first_config(file: Path, node: Values, pacs: Values | None) -> Config:
    """Fills in first.toml.in, with defaults for what `node` lacks. An invalid file is not written."""
    defaults = NodeSettings().model_dump(mode="json", exclude_none=True)
    if pacs and not is_loopback(str(pacs["host"])):
        defaults["host"] = "0.0.0.0"
    values = {key: tomlkit.item(value).as_string() for key, value in {**defaults, **node}.items()}
    text = Template(files(__package__).joinpath("first.toml.in").read_text(encoding="utf-8")).substitute(
        values
    )
    if pacs:
        text += f"\n{_peer_table('pacs', pacs)}"
    config = parse_config(text, file)
    write_text(file, text)
    return config


def add_peer(file: Path | None, name: str, values: Values, *, listen: str | None = None) -> Config:
    """`listen` sets node.host in the same step, which a first peer on another machine needs."""

    def add(document: TOMLDocument, config: Config) -> str:
        if name.lower() in config.peers:
            raise ConfigError(f"peers.{name}: there is already a peer of that name; edit it, or pick another")
        if listen:
            _set_node(document, "host", listen)
        if isinstance(peers := document.get("peers"), InlineTable):
            peers[name] = _given(values)
            return document.as_string()
        return f"{document.as_string().rstrip()}\n\n{_peer_table(name, values)}".lstrip()

    return _edit(file, add)


def update_peer(file: Path | None, name: str, values: Values) -> Config:
    """Keys that `values` does not name stay as they are."""

    def update(document: TOMLDocument, config: Config) -> str:
        peer = document.get("peers", {}).get(_spelling(document, name))
        in_force = dict(config.peers[name.lower()])
        for key, value in values.items():
            if _plain(value) != (peer.get(key) if value is None else _plain(in_force.get(key))):
                _refuse_if_overridden("peers", name, key)
                _set(peer, key, value)
        return document.as_string()

    return _edit(file, update)


def remove_peer(file: Path | None, name: str) -> Config:
    """Only the file is changed. `admin.peers.remove` also cancels what waits for the peer."""

    def remove(document: TOMLDocument, config: Config) -> str:
        spelt = _spelling(document, name)
        if reason := why_needed(config, name.lower()):
            raise ConfigError(reason)
        peers: Any = document["peers"]
        peer = peers[spelt]
        if not isinstance(peer, Table) or peer.is_super_table():
            del peers[spelt]
            return document.as_string()
        # To tomlkit, the comments above the next table belong to this one. So only its own lines go.
        for key in list(peer):
            del peer[key]
        heading = uuid4().hex
        peer.comment(heading)
        return "".join(line for line in document.as_string().splitlines(True) if heading not in line)

    _refuse_if_overridden("peers", name)
    return _edit(file, remove)


def why_needed(config: Config, name: str) -> str | None:
    """Why this peer cannot be removed, or None if it can."""
    for other, peer in config.peers.items():
        if other != name and name in (peer.results_to or ()):
            return f"peers.{name}: the results of {other} go to it; change peers.{other}.results_to first"
    if len(config.peers) == 1 and not config.node.loopback_only:
        return (
            f"peers.{name}: a node that listens on {config.node.host} needs a peer, and this is its last; "
            'add another first, or set node.host = "127.0.0.1"'
        )
    return None


def set_silent(file: Path | None, silent: bool) -> Config:
    def switch(document: TOMLDocument, config: Config) -> str:
        _set_node(document, "silent", silent)
        return document.as_string()

    return _edit(file, switch)


def _peer_table(name: str, values: Values) -> str:
    return tomlkit.dumps({"peers": {name: _given(values)}})


def _edit(file: Path | None, change: Callable[[TOMLDocument, Config], str]) -> Config:
    if (reason := why_read_only(file)) or file is None:
        raise ConfigError(reason)
    with locked(file):
        before = read_text(file)
        old = parse_config(before, file)
        after = change(tomlkit.parse(before.replace("\r\n", "\n")), old)
        config = parse_config(after, file)
        write_text(file, after.replace("\n", "\r\n") if "\r\n" in before else after)
    return config


def _set_node(document: TOMLDocument, key: str, value: object) -> None:
    _refuse_if_overridden("node", key)
    _set(document.setdefault("node", {}), key, value)


def _set(table: MutableMapping[str, object], key: str, value: object) -> None:
    if value is None:
        del table[key]
        return
    # A new key goes after the table's last one, and not under the comments that head the next table.
    body = table.value.body if isinstance(table, Table) else []
    trailing = []
    while body and body[-1][0] is None:
        trailing.append(body.pop())
    table[key] = _plain(value)
    body.extend(reversed(trailing))


def _plain(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


def _given(values: Values) -> dict[str, object]:
    return {key: _plain(value) for key, value in values.items() if value is not None}


def _spelling(document: TOMLDocument, name: str) -> str:
    """The peer's name as the file has it."""
    for spelt in document.get("peers", {}):
        if spelt.lower() == name.lower():
            return str(spelt)
    _refuse_if_overridden("peers", name)
    raise ConfigError(f"peers.{name}: there is no such peer")


def _refuse_if_overridden(*key: str) -> None:
    if variable := environment_under(key):
        raise ConfigError(
            f"{'.'.join(key)}: the environment sets {variable}, which overrides the file; change it there"
        )
