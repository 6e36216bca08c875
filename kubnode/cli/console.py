"""`kubnode console`"""

import typer

from kubnode.cli.common import ConfigOption, actor
from kubnode.cli.users import print_password, store_of_users

console = typer.Typer(help="Get back into the web console.", no_args_is_help=True)


@console.command("reset-password")
def reset(config: ConfigOption = None) -> None:
    """Make a new password for the user admin, print it once, and log everyone out.

    That user is added again if it was removed. The node may be running.
    """
    from kubnode.admin.users import restore_admin

    with store_of_users(config) as store:
        password = restore_admin(store, actor())
    print_password(password)
