"""`kubnode users`"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kubnode.cli.common import (
    ConfigOption,
    JsonOption,
    actor,
    fail,
    load_settings,
    opened_store,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from kubnode.store.database import Store

users = typer.Typer(help="Manage the console's users. The node may be running.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]
RoleName = Literal["admin", "reader"]


@users.command()
def add(
    name: Name,
    role: Annotated[
        RoleName, typer.Option(help="A reader sees and reviews results, and no more.")
    ] = "reader",
    password: Annotated[bool, typer.Option(help="A user of single sign-on needs none.")] = True,
    config: ConfigOption = None,
) -> None:
    """Add a user, and print their password once."""
    from kubnode.admin.users import UserRole, add_user

    with store_of_users(config) as store:
        made = add_user(store, name, UserRole(role), actor(), with_password=password)
    typer.echo(f"Added the {role} {name.strip().lower()}.", err=True)
    if made:
        print_password(made)


@users.command("list")
def list_all(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the users and their roles."""
    from kubnode.admin.users import list_users

    with store_of_users(config) as store:
        found = [(each.name, each.role, each.password_hash is not None) for each in list_users(store)]
    if as_json:
        print_json([dict(zip(("name", "role", "has_password"), row, strict=True)) for row in found])
    else:
        rows = [(name, role, "yes" if has_password else "no") for name, role, has_password in found]
        print_table([("NAME", "ROLE", "PASSWORD"), *rows])


@users.command()
def remove(name: Name, config: ConfigOption = None) -> None:
    """Remove a user, and log them out. The last admin cannot be removed."""
    from kubnode.admin.users import remove_user

    with store_of_users(config) as store:
        typer.echo(remove_user(store, name, actor()))


@users.command("set-role")
def change_role(
    name: Name, role: Annotated[RoleName, typer.Argument(metavar="admin|reader")], config: ConfigOption = None
) -> None:
    """Change a user's role, in their open sessions too."""
    from kubnode.admin.users import UserRole, set_role

    with store_of_users(config) as store:
        typer.echo(set_role(store, name, UserRole(role), actor()))


@users.command("reset-password")
def reset(name: Name, config: ConfigOption = None) -> None:
    """Make a new password for a user, print it once, and log them out."""
    from kubnode.admin.users import reset_password

    with store_of_users(config) as store:
        password = reset_password(store, name, actor())
    print_password(password)


@contextmanager
def store_of_users(config: Path | None) -> Iterator["Store"]:
    """Never a new database, whose passwords the node that was meant would not know."""
    from kubnode.admin.jobs import ActionError
    from kubnode.store.database import has_served

    settings = load_settings(config)
    if settings.node.database is None and not has_served(settings.node):
        fail(f"no node has run in {settings.node.data_dir}; start it first, or name its file with --config")
    try:
        with opened_store(settings) as store:
            yield store
    except ActionError as error:
        fail(str(error))


def print_password(password: str) -> None:
    """Alone on standard output, for a script to read."""
    typer.echo("The new password, shown only this once:", err=True)
    typer.echo(password)
