"""`kubnode console`"""

import typer

from kubnode.cli.common import ConfigOption, actor, fail, load_settings, opened_store

console = typer.Typer(help="Manage the web console's login.", no_args_is_help=True)


@console.command("reset-password")
def reset(config: ConfigOption = None) -> None:
    """Make a new password, print it once, and log everyone out. The node may be running."""
    from kubnode.admin.password import reset_password
    from kubnode.store.database import has_served

    settings = load_settings(config)
    if settings.node.database is None and not has_served(settings.node):
        fail(f"no node has run in {settings.node.data_dir}; start it first, or name its file with --config")
    with opened_store(settings) as store:
        password = reset_password(store, actor())
    typer.echo("The console's new password, shown only this once:", err=True)
    typer.echo(password)
