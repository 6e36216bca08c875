"""`kubnode peers`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from kubnode.cli.common import (
    ConfigOption,
    JsonOption,
    actor,
    config_errors,
    fail,
    load_settings,
    opened_store,
    print_json,
    print_table,
)

peers = typer.Typer(
    help="Add, list, remove and test the systems that the node talks to.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="Your own name for it, such as pacs.")]
WEB = "DICOMweb"


def _web(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=WEB)


def _rule(text: str) -> Any:
    return typer.Option(metavar="KEY=PATTERN", help=f"{text} KEY is description, body_part or station.")


@peers.command()
def add(
    name: Name,
    ae_title: Annotated[str | None, typer.Option(metavar="TITLE", help="Its AE title.")] = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Its address or host name.")] = None,
    port: Annotated[int | None, typer.Option("--port", metavar="PORT", help="Its DICOM port.")] = None,
    results: Annotated[
        list[str] | None,
        typer.Option(metavar="TYPES", help="Result types to send it: sc, seg, sr, gsps. Default: sc,seg,sr."),
    ] = None,
    allow_from: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESSES", help="The addresses or networks it calls from. Default: its host."),
    ] = None,
    results_to: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="The peers that get the results of its images. Default: itself."),
    ] = None,
    tls: Annotated[bool, typer.Option("--tls", help="Use TLS with it, in both directions.")] = False,
    retrieve: Annotated[
        str | None, typer.Option(metavar="move|get", help="C-MOVE (default) or C-GET.")
    ] = None,
    send: Annotated[
        str | None, typer.Option(metavar="all|positive", help="Which results to send it. Default: all.")
    ] = None,
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="Send it a rejection note for a replaced result.")
    ] = False,
    priors: Annotated[
        bool, typer.Option("--priors", help="Compare each of its studies with the patient's last.")
    ] = False,
    hl7: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Its MLLP address.", rich_help_panel="HL7")
    ] = None,
    results_from: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Whose results it gets. Default: all.", rich_help_panel="HL7"),
    ] = None,
    skip: Annotated[list[str] | None, _rule("Skip its images that match.")] = None,
    only: Annotated[list[str] | None, _rule("Take only its images that match.")] = None,
    url: Annotated[str | None, _web("URL", "Its address, in place of an AE title, host and port.")] = None,
    ca: Annotated[Path | None, _web("FILE", "The authority of its certificate.")] = None,
    token_file: Annotated[Path | None, _web("FILE", "Log in with the bearer token in this file.")] = None,
    user: Annotated[str | None, _web("NAME", "Log in as this user. Asks for the password.")] = None,
    oauth_url: Annotated[str | None, _web("URL", "Log in by OAuth, at this token endpoint.")] = None,
    client_id: Annotated[str | None, _web("ID", "For OAuth. Asks for the client secret.")] = None,
    scope: Annotated[str | None, _web("SCOPES", "For OAuth.")] = None,
    sender_token: Annotated[
        bool,
        typer.Option("--sender-token", help="It sends by STOW-RS. Asks for its token.", rich_help_panel=WEB),
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Also set where the node listens: 0.0.0.0 for the network."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Add a PACS, a modality or a RIS. A running node accepts it with no restart."""
    from kubnode.admin import peers as actions
    from kubnode.config.tables import split

    lists = {
        "results": results,
        "allow_from": allow_from,
        "results_to": results_to,
        "results_from": results_from,
    }
    values: dict[str, object] = {"ae_title": ae_title, "host": host, "port": port, "tls": tls or None}
    values |= {key: split(",".join(items)) for key, items in lists.items() if items is not None}
    values |= {"retrieve": retrieve, "send": send, "withdraw": withdraw or None}
    values |= {"priors": priors or None, "hl7": hl7}
    values |= {**_rules("skip", skip), **_rules("only", only)}
    values |= {"url": url, "user": user, "oauth_url": oauth_url, "client_id": client_id, "scope": scope}
    values |= {key: str(file.absolute()) for key, file in (("ca", ca), ("token_file", token_file)) if file}
    settings = load_settings(config)
    # Asked for, as a command line is seen by other users and kept in the shell's history.
    for key, is_needed in (("password", user), ("client_secret", client_id), ("sender_token", sender_token)):
        if is_needed:
            values[key] = typer.prompt(key.replace("_", " ").capitalize(), hide_input=True)
    with opened_store(settings) as store:
        typer.echo(actions.add(store, settings, name, values, actor(), listen=listen))
    if advice := load_settings(config).why_it_cannot_call(name.lower()):
        typer.echo(advice)


def _rules(rule: str, options: list[str] | None) -> dict[str, list[str]]:
    from kubnode.admin.peers import RULE_KEYS

    rules: dict[str, list[str]] = {}
    for option in options or ():
        key, _, pattern = option.partition("=")
        if (key := f"{rule}.{key.replace('-', '_')}") not in RULE_KEYS or not pattern:
            fail(
                f"--{rule}: give description, body_part or station, and a pattern, as in 'description=*hip*'"
            )
        rules.setdefault(key, []).append(pattern)
    return rules


@peers.command("list")
def list_peers(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the peers, their allowed addresses, their rules, and where their results go."""
    from kubnode.admin.peers import SECRET_KEYS, rules_in_words

    settings = load_settings(config)
    entries = [
        {
            "name": name,
            **peer.model_dump(mode="json", exclude=set(SECRET_KEYS)),
            "results": peer.kinds,
            "allow_from": peer.sources,
            "results_to": list(settings.routes(name)),
        }
        for name, peer in settings.peers.items()
    ]
    if as_json:
        print_json(entries)
    elif not entries:
        typer.echo("There are no peers. Add one with `kubnode peers add`.")
    else:
        heading = ("NAME", "AE TITLE", "ADDRESS", "IS SENT", "CALLS FROM", "ITS RESULTS GO TO", "")
        rows = [
            (
                name,
                peer.title if peer.hl7 else peer.ae_title,
                peer.address,
                (peer.can_receive and ",".join(peer.kinds)) or None,
                ",".join(peer.sources) or None,
                ",".join(settings.routes(name)) or None,
                ", ".join(["TLS"] * peer.tls + ["paused"] * peer.paused + rules_in_words(peer)),
            )
            for name, peer in settings.peers.items()
        ]
        print_table([heading, *rows])


@peers.command()
def remove(name: Name, config: ConfigOption = None) -> None:
    """Remove a peer, and cancel the results that wait for it."""
    from kubnode.admin import peers as actions

    settings = load_settings(config)
    with opened_store(settings) as store:
        typer.echo(actions.remove(store, settings, name, actor()).message)


@peers.command()
def echo(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Default: every peer.")] = None,
    config: ConfigOption = None,
) -> None:
    """Test that a peer answers, accepts results, and can be searched. Nothing is stored."""
    from kubnode.admin import peers as actions
    from kubnode.cli.check import report

    with config_errors():
        results = actions.echo(load_settings(config), name)
    report(results)
