"""`kubnode init`"""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kubnode.cli.common import DEFAULT_FILE, config_errors, fail

if TYPE_CHECKING:
    from kubnode.config import Config

Answers = dict[str, Any]


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def init(
    config: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = DEFAULT_FILE,
    ae_title: Annotated[str | None, _option("TITLE", "The node's AE title. Default: KUBNODE.")] = None,
    port: Annotated[int | None, _option("PORT", "The node's DICOM port. Default: 11112.")] = None,
    host: Annotated[
        str | None,
        _option("ADDRESS", "Address to listen on. Default: 0.0.0.0 for a remote PACS, else 127.0.0.1."),
    ] = None,
    data_dir: Annotated[str | None, _option("DIR", "The data folder. Default: kubnode-data.")] = None,
    pacs_ae_title: Annotated[str | None, _option("TITLE", "The AE title of the PACS.")] = None,
    pacs_host: Annotated[str | None, _option("ADDRESS", "The address or host name of the PACS.")] = None,
    pacs_port: Annotated[int | None, _option("PORT", "The DICOM port of the PACS.")] = None,
    silent: Annotated[
        bool | None, typer.Option(help="Start as a silent trial, which sends nothing to the PACS.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if there is one.")] = False,
) -> None:
    """Write a commented settings file.

    At a terminal it asks a few questions. If you give any setting as an option, or there is no terminal,
    it asks nothing and uses the defaults for the rest.
    """
    from kubnode.config.edit import write_first_config

    if config.exists() and not force:
        fail(f"{config} exists; edit it, name another file with --config, or replace it with --force")
    if data_dir and config.parent != Path():  # in the file, a relative path would start at its folder
        data_dir = data_dir if data_dir.startswith("~") else str(Path(data_dir).absolute())
    options = {"ae_title": ae_title, "port": port, "host": host, "data_dir": data_dir, "silent": silent}
    node = {key: value for key, value in options.items() if value is not None}
    options = {"ae_title": pacs_ae_title, "host": pacs_host, "port": pacs_port}
    pacs = {key: value for key, value in options.items() if value is not None}
    if pacs and (missing := [key for key in options if key not in pacs]):
        fail(f"the PACS also needs {' and '.join('--pacs-' + key.replace('_', '-') for key in missing)}")

    if not node and not pacs and sys.stdin.isatty():
        node, pacs = _ask_questions()
    with config_errors():
        settings = write_first_config(config, node, pacs)
    _print_next_steps(config, settings)


def _ask_questions() -> tuple[Answers, Answers]:
    from kubnode.config.tables import AeTitle, Host, NodeSettings, Port

    defaults = NodeSettings()
    typer.echo("Press Enter for the default in brackets. You can change everything later.\n")
    node = {
        "ae_title": _ask("This node's AE title", AeTitle, defaults.ae_title),
        "port": _ask("This node's DICOM port", Port, defaults.port),
        "data_dir": _ask("The folder for its queue and images", str, defaults.data_dir),
    }
    pacs = {}
    if typer.confirm("Connect a PACS now?", default=True):
        pacs = {
            "ae_title": _ask("  Its AE title", AeTitle),
            "host": _ask("  Its address or host name", Host),
            "port": _ask("  Its DICOM port", Port),
        }
    node["silent"] = typer.confirm("Start as a silent trial, with results in the console and none sent?")
    typer.echo()
    return node, pacs


def _ask(question: str, kind: Any, default: object = None) -> Any:
    """Asks again until the answer is valid."""
    from pydantic import TypeAdapter, ValidationError

    from kubnode.config.load import describe_error

    while True:
        answer = typer.prompt(question, default=default and str(default)).strip()
        try:
            return TypeAdapter(kind).validate_python(answer)
        except ValidationError as error:
            typer.echo(f"  {describe_error(error)}")


def _print_next_steps(file: Path, settings: Config) -> None:
    node = settings.node
    option = "" if file == DEFAULT_FILE else f" --config {shlex.quote(str(file))}"
    address = "this machine's address" if node.host in ("0.0.0.0", "::") else node.host
    steps = [
        f"At the PACS, add a destination with the AE title {node.ae_title}, {address} and port {node.port}.",
        f"kubnode check{option}",
        f"kubnode serve{option}",
    ]
    if not settings.peers:
        steps.insert(0, f"kubnode peers add pacs --ae-title TITLE --host ADDRESS --port PORT{option}")
    typer.echo(f"Wrote {file}. Next:")
    for number, step in enumerate(steps, 1):
        typer.echo(f"  {number}. {step}")
    if node.silent:
        kept = f"They are kept for {node.trial_days:g} days; for longer, set keep_trial_days in the file."
        typer.echo(f"In the silent trial, results are in the console and none is sent. {kept}")
