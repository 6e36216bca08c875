"""A site's first settings file, with a comment on each key."""

from importlib.resources import files
from pathlib import Path
from string import Template

import tomlkit

from kubnode.config.edit import Values, peer_table
from kubnode.config.file import write_text
from kubnode.config.load import parse_config
from kubnode.config.root import Config


def write_first_config(file: Path, node: Values, pacs: Values | None) -> Config:
    """`node` has a value for each blank in first.toml.in. Nothing is written unless the whole is valid."""
    template = Template(files(__package__).joinpath("first.toml.in").read_text(encoding="utf-8"))
    text = template.substitute({key: tomlkit.item(value).as_string() for key, value in node.items()})
    if pacs:
        text += f"\n{peer_table('pacs', pacs)}"
    config = parse_config(text, file)
    write_text(file, text)
    return config
