"""Writes and edits the settings file, and keeps its comments.

A change is checked as a whole file before it is written, and each function returns the new settings.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from difflib import SequenceMatcher
from importlib.resources import files
from operator import attrgetter
from pathlib import Path
from string import Template
from typing import Any
from uuid import uuid4

import tomlkit
from tomlkit import TOMLDocument
from tomlkit.items import Array, InlineTable, Item, Table

from kubnode.config.file import ConfigError, locked, read_text, why_read_only, write_text
from kubnode.config.load import environment_under, parse_config
from kubnode.config.peer import Peer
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
            peers[name] = _inline(values)
            return document.as_string()
        return f"{document.as_string().rstrip()}\n\n{_peer_table(name, values)}".lstrip()

    return _edit(file, add)


def has_peer(file: Path | None, name: str, values: Values) -> bool:
    """Whether the file has just what `add_peer` would write."""
    return file is not None and read_text(file).replace("\r\n", "\n").endswith(_peer_table(name, values))


def update_peer(
    file: Path | None, name: str, values: Values, *, check: Callable[[Peer], None] = lambda peer: None
) -> Config:
    """Keys that `values` does not name stay as they are. A rule's key is dotted: `skip.station`.

    `check` sees the peer as the file has it, while other editors are kept out, and may raise ConfigError.
    """

    def update(document: TOMLDocument, config: Config) -> str:
        spelt, before = _spelling(document, name), document.as_string()
        check(in_force := config.peers[name.lower()])
        for key, value in values.items():
            group, _, last = key.rpartition(".")
            peer = document.get("peers", {})[spelt]
            written = (peer.get(group, {}) if group else peer).get(last)
            if _plain(value) != (written if value is None else _plain(attrgetter(key)(in_force))):
                _refuse_if_overridden("peers", name, *key.split("."))
                _set(peer, key, value)
                document = tomlkit.parse(document.as_string())  # tomlkit loses track of dotted keys
        return _with_lost_comments(before, document.as_string())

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
        _empty(peer, heading := uuid4().hex)
        return "".join(line for line in document.as_string().splitlines(True) if heading not in line)

    _refuse_if_overridden("peers", name)
    return _edit(file, remove)


def why_needed(config: Config, name: str) -> str | None:
    """Why this peer cannot be removed, or None if it can."""
    for other, peer in config.peers.items():
        if other != name and name in (peer.results_to or ()):
            return f"peers.{name}: the results of {other} go to it; change peers.{other}.results_to first"
        if other != name and name in (peer.results_from or ()):
            return f"peers.{name}: its results go to {other}; change peers.{other}.results_from first"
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
    table = tomlkit.table()
    for key, value in values.items():
        if value is not None:
            _set(table, key, value)
    return tomlkit.dumps({"peers": {name: table}})


def _empty(table: Table, mark: str) -> None:
    """Deletes its keys, and puts a comment on its heading and on those of the tables inside it."""
    for key, item in list(table.value.body):
        if isinstance(item, Table) and not item.is_super_table():
            _empty(item, mark)
        elif key is not None and key.key in table:
            del table[key.key]
    table.comment(mark)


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


def _set(table: Any, key: str, value: object) -> None:
    group, _, last = key.rpartition(".")
    if group in table and (last in table[group] or not _is_dotted(table[group])):
        _set(table[group], last, value)
    elif key in table:
        _replace(table, key, value)
    elif group and not isinstance(table, Table):
        table[group] = _inline({**table.get(group, {}), last: _plain(value)})
    else:
        # A new key goes after the table's last one, and not under the comments that head the next table.
        body = table.value.body if isinstance(table, Table) else []
        trailing = []
        while body and body[-1][0] is None:
            trailing.append(body.pop())
        if group:
            table.append(tomlkit.key([group, last]), _plain(value))
        else:
            table[key] = _plain(value)
        body.extend(reversed(trailing))


def _replace(table: Any, key: str, value: object) -> None:
    """A comment stays beside its key, or beside its entry in a list."""
    old = table[key]
    if value is None and old is True and isinstance(table, Table) and _has_comment(table.item(key)):
        table[key] = False
    elif value is None:
        del table[key]
    elif isinstance(old, Array) and isinstance(value, list | tuple):
        for entry in [entry for entry in old if entry not in value]:
            old.remove(entry)
        old.extend([entry for entry in value if entry not in old])
    else:
        table[key] = _plain(value)


def _with_lost_comments(before: str, after: str) -> str:
    """The comment of a key or an entry that is gone stays, on a line of its own."""
    old, new = before.splitlines(True), after.splitlines(True)
    lost = Counter(map(_comment, old)) - Counter(map(_comment, new))
    lines = []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        for comment in map(_comment, old[start:end] if change != "equal" else ()):
            if comment and lost[comment]:
                lost[comment] -= 1
                lines.append(f"{comment}\n")
        lines += new[new_start:new_end]
    return "".join(lines)


def _comment(line: str) -> str | None:
    found = re.match(r"""(?:[^#"']|"(?:\\.|[^"\\])*"|'[^']*')*(#.*)""", line)
    return found[1] if found else None


def _has_comment(item: object) -> bool:
    return isinstance(item, Item) and bool(item.trivia.comment)


def _is_dotted(table: object) -> bool:
    return not isinstance(table, InlineTable) and (not isinstance(table, Table) or table.is_super_table())


def _inline(values: Values) -> InlineTable:
    table = tomlkit.inline_table()
    for key, value in values.items():
        if value is not None:
            _set(table, key, value)
    return table


def _plain(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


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
