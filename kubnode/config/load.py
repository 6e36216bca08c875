"""Loads the settings file. Each error is one line that names the key."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kubnode.config.file import ConfigError, read_text
from kubnode.config.peer import Peer, Rules
from kubnode.config.root import Config

# Common causes of invalid TOML, as in text copied from an email or a web page.
TOML_MISTAKES = {
    r"[^\S \t]": "it has a no-break or other odd space; type its spaces again",
    r"[\u2018\u2019\u201c\u201d]": 'it has curly quotes; use straight ones, "like these"',
    r"^\s*```": "remove the lines of backticks",
    r"^\s*\w+\s*=\s*(?![\s\d]*(#|$)|true|false)\[?[^\s\"'\[\]]": "put text and addresses in quotes",
}


def load_config(path: Path | None = None) -> Config:
    """The settings in `path`, or the defaults. Relative paths in them start at the file's folder."""
    return parse_config(read_text(path) if path else "", path)


def parse_config(text: str, path: Path | None) -> Config:
    """The settings that the file at `path` would give, if it held this text."""
    try:
        return Config(**_checked(tomllib.loads(text))).coming_from(path)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}{_likely_cause(text, error)}") from error
    except ValidationError as error:
        raise ConfigError(describe_error(error)) from error


def environment_under(key: tuple[str, ...]) -> str | None:
    """A variable that sets this key, or one inside it."""
    prefix = f"KUBNODE_{'__'.join(key)}__".upper()
    return next((name for name in os.environ if f"{name.upper()}__".startswith(prefix)), None)


def _checked(content: dict[str, Any]) -> dict[str, Any]:
    # BaseSettings would take a key such as `_env_file` for an instruction to itself.
    for key in content.keys() - Config.model_fields.keys():
        raise ConfigError(_unknown_key((key,)))
    # Environment variables are matched in any case, so peer names are too.
    if isinstance(peers := content.get("peers"), dict):
        content["peers"] = {name.lower(): peer for name, peer in peers.items()}
        if len(content["peers"]) < len(peers):
            raise ConfigError("peers: two of the names differ only in case; rename one")
    return content


def describe_error(errors: ValidationError) -> str:
    # A misspelt key also shows as a missing one, and the misspelling is the cause.
    error = min(errors.errors(), key=lambda details: details["type"] != "extra_forbidden")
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


def _likely_cause(text: str, error: tomllib.TOMLDecodeError) -> str:
    """The line itself is not quoted, since it may hold a password."""
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1 if number else -1].removesuffix("\r")
    return next((f": {advice}" for pattern, advice in TOML_MISTAKES.items() if re.search(pattern, line)), "")


def _unknown_key(key: tuple[str, ...]) -> str:
    tables = {
        name: list((Peer if name == "peers" else type(field.default)).model_fields)
        for name, field in Config.model_fields.items()
    }
    in_rules = key[0] == "peers" and len(key) > 3
    if in_rules:
        tables = {"peers": list(Rules.model_fields)}
    if headings := [f"[{name}]".replace("peers", "peers.NAME") for name in tables if key[-1] in tables[name]]:
        return f"{'.'.join(key)}: this key belongs under {' or '.join(headings)}"
    known = tables[key[0]] if len(key) > 1 else list(tables)
    close = difflib.get_close_matches(key[-1].lower(), known, n=1)
    advice = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"
    return f"{'.'.join(key)}: unknown key; {advice}"
