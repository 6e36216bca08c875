"""The peers: listed, added, edited, paused, tested and removed. Each change goes to the config file."""

import re
from typing import Annotated, Self

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict

from kubnode.admin import jobs, status
from kubnode.admin.checks.peers import check_probe
from kubnode.admin.checks.result import Grade
from kubnode.admin.status import read_peers
from kubnode.admin.wording import counted
from kubnode.config import ConfigError, Peer
from kubnode.config.edit import add_peer, after_removal, update_peer, why_needed
from kubnode.config.tables import split
from kubnode.console.render import link
from kubnode.console.user import LoggedIn, User
from kubnode.dicom.net.scu import StorageScu
from kubnode.queue.deliveries import make_due
from kubnode.store.contacts import note_call

ITSELF = "."  # in `results_to`, since a new peer has no name yet

router = APIRouter(prefix="/peers")


class PeerForm(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    name: str = ""
    ae_title: str = ""
    host: str = ""
    port: str = ""
    allow_from: str = ""
    results: list[str] = []
    results_to: list[str] = []
    tls: bool = False
    tls_name: str = ""

    @classmethod
    async def read(cls, request: Request) -> Self:
        form = await request.form()
        lists = {name: list(map(str, form.getlist(name))) for name in ("results", "results_to")}
        texts = {name: str(value) for name, value in form.items()}
        return cls.model_validate({**texts, **lists, "tls": "tls" in form})

    @classmethod
    def of(cls, name: str, peer: Peer) -> Self:
        destinations = (name,) if peer.results_to is None else peer.results_to
        return cls(
            name=name,
            ae_title=peer.ae_title,
            host=peer.host or "",
            port=str(peer.port or ""),
            # An empty list admits nobody, and an empty field admits its host.
            allow_from="[]" if peer.allow_from == () else ", ".join(peer.allow_from or ()),
            results=list(peer.results),
            results_to=[ITSELF if each == name else each for each in destinations],
            tls=peer.tls,
            tls_name=peer.tls_name or "",
        )

    def values(self) -> dict[str, object]:
        """The keys of its table. None leaves one out, so that its default holds."""
        destinations = [self.name.lower() if each == ITSELF else each for each in self.results_to]
        return {
            "ae_title": self.ae_title,
            "host": self.host or None,
            "port": int(self.port) if self.port.isdecimal() and len(self.port) < 10 else self.port or None,
            "results": self.results,
            "allow_from": split(self.allow_from) if self.allow_from else None,
            "results_to": None if self.results_to == [ITSELF] else destinations,
            "tls": self.tls or None,
            "tls_name": self.tls_name or None,
        }

    def changes(self, peer: Peer) -> dict[str, object]:
        """Only the keys that were edited, so that the others stay as their owner wrote them."""
        before = self.of(self.name, peer).values()
        return {
            key: value for key, value in self.values().items() if _unordered(value) != _unordered(before[key])
        }


def _unordered(value: object) -> object:
    return sorted(value) if isinstance(value, list) else value


def _peer(viewer: LoggedIn, name: str) -> Peer:
    if name not in viewer.config.peers:
        raise HTTPException(404, f"There is no peer called {name}.")
    return viewer.config.peers[name]


ThePeer = Annotated[Peer, Depends(_peer)]
Typed = Annotated[PeerForm, Depends(PeerForm.read)]


@router.get("")
def peers(viewer: LoggedIn) -> Response:
    with viewer.store.reading() as connection:
        return viewer.show(
            "peers.html", peers=read_peers(connection, viewer.config), now=status.clock(connection)
        )


@router.get("/new")
def new(viewer: LoggedIn, ae_title: str = "", host: str = "") -> Response:
    """A rejected caller's link fills in what it used."""
    name = re.sub(r"[^\w-]+", "-", ae_title.lower()).strip("-")
    results = list(Peer.model_fields["results"].default)
    form = PeerForm(name=name, ae_title=ae_title, host=host, results=results, results_to=[ITSELF])
    return _show_form(viewer, form, is_new=True)


@router.post("/new")
def add(viewer: LoggedIn, form: Typed) -> Response:
    try:
        add_peer(viewer.config.file, form.name, form.values())
    except ConfigError as error:
        return _show_form(viewer, form, is_new=True, error=str(error))
    viewer.audit("peer added", peer=form.name.lower())
    return viewer.send_to("/peers", f"Peer {form.name.lower()} is added, and in force now.")


@router.get("/{name}/edit")
def edit(viewer: LoggedIn, name: str, peer: ThePeer) -> Response:
    return _show_form(viewer, PeerForm.of(name, peer), is_new=False)


@router.post("/{name}/edit")
def save(viewer: LoggedIn, name: str, peer: ThePeer, form: Typed) -> Response:
    form.name = name
    changes = form.changes(peer)
    if len(changes.keys() & {"ae_title", "host", "port"}) > 1 and (waiting := _waiting(viewer, name)):
        error = (
            f"This looks like another system, and it would get what waits for {name}: "
            f"{counted(waiting, 'object')}. Add it as a new peer. If it is the same system, "
            "change its AE title, host and port one at a time."
        )
        return _show_form(viewer, form, is_new=False, error=error)
    try:
        update_peer(viewer.config.file, name, changes)
    except ConfigError as error:
        return _show_form(viewer, form, is_new=False, error=str(error))
    viewer.audit("peer edited", peer=name)
    return viewer.send_to("/peers", f"Peer {name} is saved, and in force now.")


@router.post("/{name}/pause")
def pause(viewer: LoggedIn, name: str, peer: ThePeer, paused: Annotated[bool, Form()]) -> Response:
    try:
        update_peer(viewer.config.file, name, {"paused": paused or None})
    except ConfigError as error:
        return viewer.send_to("/peers", str(error), good=False)
    viewer.audit("peer paused" if paused else "peer resumed", peer=name)
    now = (
        "paused. Its results wait, and it may still send" if paused else "resumed. What waited for it is sent"
    )
    return viewer.send_to("/peers", f"Peer {name} is {now}.")


@router.post("/{name}/echo")
def echo(viewer: LoggedIn, name: str, peer: ThePeer) -> Response:
    try:
        probe = StorageScu.for_peer(viewer.config, name).probe()
    except ConfigError as error:
        return viewer.send_to("/peers", str(error), good=False)
    with viewer.store.engine.begin() as connection:
        note_call(connection, name, probe.obstacle)
    if probe.obstacle is None:
        make_due(viewer.store, name)
    verdict = check_probe(viewer.config, name, probe)
    return viewer.send_to("/peers", f"C-ECHO to {name}: {verdict.text}", good=verdict.grade is not Grade.FAIL)


@router.get("/{name}/remove")
def ask_to_remove(viewer: LoggedIn, name: str) -> Response:
    waiting = _waiting(viewer, name)
    if name in viewer.config.peers and (reason := why_needed(viewer.config, name)):
        return viewer.send_to("/peers", reason, good=False)
    consequences = [
        f"The results that wait for it are cancelled: {counted(waiting, 'object')} at present. "
        "So are those of the images that are still to be analysed.",
        "It can no longer send to this node. To hold its results for a while instead, pause it.",
    ]
    return viewer.confirm(f"Remove peer {name}?", consequences, "Remove the peer", back="/peers")


@router.post("/{name}/remove")
def remove(viewer: LoggedIn, name: str) -> Response:
    _waiting(viewer, name)
    try:
        count = jobs.remove_peer(viewer.store, viewer.config, name, viewer.actor)
    except ConfigError as error:
        return viewer.send_to("/peers", str(error), good=False)
    where = link("/jobs", peer=name, delivery="cancelled") if count else "/peers"
    done = f"Peer {name} is removed, and {counted(count, 'waiting object')} cancelled."
    return viewer.send_to(where, done + after_removal(viewer.config, name))


def _waiting(viewer: User, name: str) -> int:
    """A peer that was taken out of the file by hand is still known by what waits for it."""
    with viewer.store.reading() as connection:
        for peer in read_peers(connection, viewer.config):
            if peer.name == name:
                return peer.unsent.count
    raise HTTPException(404, f"There is no peer called {name}.")


def _show_form(viewer: User, form: PeerForm, *, is_new: bool, error: str | None = None) -> Response:
    key = re.match(r"peers\.[\w-]+\.(\w+): ", error or "")
    wrong = key[1] if key else "name" if error and is_new and error.startswith("peers.") else None
    context = {"form": form, "is_new": is_new, "error": error, "wrong": wrong, "itself": ITSELF}
    return viewer.show("peer_form.html", 400 if error else 200, **context)
