"""`kubnode peers`"""

from typing import Annotated

import typer

from kubnode.cli.common import (
    ConfigOption,
    JsonOption,
    actor,
    config_errors,
    load_settings,
    opened_store,
    print_json,
    print_table,
)

peers = typer.Typer(
    help="Add, list, remove and test the systems that the node talks to.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="Your own name for it, such as pacs.")]


@peers.command()
def add(
    name: Name,
    ae_title: Annotated[str, typer.Option(metavar="TITLE", help="Its AE title.")],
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
    listen: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Also set where the node listens: 0.0.0.0 for the network."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Add a PACS or a modality. A running node accepts it with no restart."""
    from kubnode.admin import peers as actions
    from kubnode.config.tables import split

    lists = {"results": results, "allow_from": allow_from, "results_to": results_to}
    values: dict[str, object] = {"ae_title": ae_title, "host": host, "port": port, "tls": tls or None}
    values |= {key: split(",".join(items)) for key, items in lists.items() if items is not None}
    settings = load_settings(config)
    with opened_store(settings) as store:
        typer.echo(actions.add(store, settings, name, values, actor(), listen=listen))
    if advice := load_settings(config).why_it_cannot_call(name.lower()):
        typer.echo(advice)


@peers.command("list")
def list_peers(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the peers, their allowed addresses, and where their results go."""
    settings = load_settings(config)
    entries = [
        {
            "name": name,
            **peer.model_dump(),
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
                peer.ae_title,
                peer.port and f"{peer.host}:{peer.port}",
                (peer.port and ",".join(peer.results)) or None,
                ",".join(peer.sources) or None,
                ",".join(settings.routes(name)) or None,
                ", ".join(word for word, true in (("TLS", peer.tls), ("paused", peer.paused)) if true),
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
    """Send a C-ECHO, and ask which result types the peer accepts. Nothing is stored."""
    from kubnode.admin import peers as actions
    from kubnode.cli.check import report

    with config_errors():
        results = actions.echo(load_settings(config), name)
    report(results)
