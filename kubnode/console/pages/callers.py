"""The callers that were turned away, with the titles and the address that they used."""

from difflib import get_close_matches

from fastapi import APIRouter, Response
from sqlalchemy import delete, select

from kubnode.admin.checks.peers import now_admitted
from kubnode.config import Config
from kubnode.console.user import LoggedIn
from kubnode.store import audit
from kubnode.store.tables import rejections

router = APIRouter(prefix="/callers")


@router.get("")
def callers(viewer: LoggedIn) -> Response:
    with viewer.store.reading() as connection:
        rows = connection.execute(select(rejections).order_by(rejections.c.last_at.desc())).mappings().all()
    config = viewer.config
    advised = [(row, _nearest_peer(config, row["calling_ae"]), now_admitted(config, row)) for row in rows]
    return viewer.show("callers.html", callers=advised)


@router.post("/clear")
def clear(viewer: LoggedIn) -> Response:
    with viewer.store.engine.begin() as connection:
        connection.execute(delete(rejections))
        audit.record(connection, "rejected callers cleared", viewer.actor)
    return viewer.send_to(
        "/callers", "The list is cleared. A caller that is rejected again comes back to it."
    )


def _nearest_peer(config: Config, title: str) -> str | None:
    """The peer with that AE title, or with one that it may be a slip for."""
    names = {peer.ae_title.upper(): name for name, peer in config.peers.items()}
    return next((names[near] for near in get_close_matches(title.upper(), names, n=1, cutoff=0.7)), None)
