"""The callers whose associations were rejected, with the AE titles and the address that they used."""

from dataclasses import dataclass
from difflib import get_close_matches

from sqlalchemy import RowMapping, delete, select

from kubnode.config import Config
from kubnode.dicom.net.scp.negotiation import AssociationRequest, NotAdmitted, admit
from kubnode.store import audit
from kubnode.store.database import Store
from kubnode.store.tables import Now, rejections


@dataclass(frozen=True)
class RejectedCaller:
    rejection: RowMapping
    nearest_peer: str | None  # the peer with that AE title, or with a similar one
    now_admitted: str | None  # a sentence, if the settings have since been fixed
    now_rejected: str | None  # a sentence, if they have changed and would reject it for other reasons


def list_rejected(
    store: Store, config: Config, *, within_s: float | None = None, limit: int | None = None
) -> list[RejectedCaller]:
    """The latest first."""
    query = select(rejections).order_by(rejections.c.last_at.desc()).limit(limit)
    if within_s is not None:
        query = query.where(rejections.c.last_at > Now() - within_s)
    with store.reading() as connection:
        rows = connection.execute(query).mappings().all()
    return [
        RejectedCaller(row, _nearest_peer(config, row["calling_ae"]), *_if_it_called_now(config, row))
        for row in rows
    ]


def clear_rejected(store: Store, actor: str) -> str:
    with store.engine.begin() as connection:
        connection.execute(delete(rejections))
        audit.record(connection, "rejected callers cleared", actor)
    return "The list is cleared. A caller is listed again if it is rejected again."


def _nearest_peer(config: Config, title: str) -> str | None:
    names = {peer.ae_title.upper(): name for name, peer in config.peers.items() if peer.ae_title}
    return next((names[near] for near in get_close_matches(title.upper(), names, n=1, cutoff=0.7)), None)


def _if_it_called_now(config: Config, rejection: RowMapping) -> tuple[str | None, str | None]:
    """A rejection keeps its old reason, which would read as if the admin's change had not worked."""
    if not rejection["by_settings"]:
        return None, None
    call = AssociationRequest(
        rejection["calling_ae"], rejection["called_ae"], rejection["address"], rejection["is_certified"]
    )
    try:
        peer = admit(config, call).peer
    except NotAdmitted as reasons:
        return None, None if str(reasons) == rejection["reason"] else f"It would still be rejected: {reasons}"
    return peer and f"The settings now admit these titles and this address, as peer {peer}.", None
