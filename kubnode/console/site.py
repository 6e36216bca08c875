"""What every request may reach of the running node."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from kubnode.config import Config
from kubnode.console.guesses import Guesses
from kubnode.jobs.store import Store


@dataclass(frozen=True)
class Site:
    config: Callable[[], Config]  # the settings in force now
    store: Store
    faults: Callable[[], list[str]]  # why this process is not ready
    password_guesses: Guesses = field(default_factory=Guesses)
    token_guesses: Guesses = field(default_factory=Guesses)


async def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


CurrentSite = Annotated[Site, Depends(site_of)]
