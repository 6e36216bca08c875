"""`kubnode demo`"""

from pathlib import Path
from typing import Annotated

import typer

from kubnode.cli.common import fail


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the phantoms and their results go.")] = Path(
        "kubnode-demo"
    ),
) -> None:
    """Send a KUB phantom, its follow-up and a CT phantom through a real node to a stand-in PACS."""
    from kubnode.demo.run import run_demo
    from kubnode.demo.servers import DemoError

    try:
        run_demo(out, typer.echo)
    except DemoError as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename or out}: {error.strerror}")
