"""The peers: listed, added, edited, paused, tested and removed. Each change goes to the config file."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Response

from kubnode.checks.peers import judge
from kubnode.checks.verdict import Grade
from kubnode.config import ConfigError, Peer
from kubnode.config.edit import add_peer, after_removal, update_peer, why_needed
from kubnode.console.overview import read_peers
from kubnode.console.pages.peer_form import ITSELF, PeerForm
from kubnode.console.render import link
from kubnode.console.viewer import LoggedIn, Viewer
from kubnode.jobs import actions, stats
from kubnode.jobs.contacts import note_call
from kubnode.jobs.parcels import hasten
from kubnode.jobs.wording import counted
from kubnode.network.sender import Sender

router = APIRouter(prefix="/peers")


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
            "peers.html", peers=read_peers(connection, viewer.config), now=stats.clock(connection)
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
        probe = Sender.for_peer(viewer.config, name).probe()
    except ConfigError as error:
        return viewer.send_to("/peers", str(error), good=False)
    with viewer.store.engine.begin() as connection:
        note_call(connection, name, probe.obstacle)
    if probe.obstacle is None:
        hasten(viewer.store, name)
    verdict = judge(viewer.config, name, probe)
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
        count = actions.remove_peer(viewer.store, viewer.config, name, viewer.actor)
    except ConfigError as error:
        return viewer.send_to("/peers", str(error), good=False)
    where = link("/jobs", peer=name, delivery="cancelled") if count else "/peers"
    done = f"Peer {name} is removed, and {counted(count, 'waiting object')} cancelled."
    return viewer.send_to(where, done + after_removal(viewer.config, name))


def _waiting(viewer: Viewer, name: str) -> int:
    """A peer that was taken out of the file by hand is still known by what waits for it."""
    with viewer.store.reading() as connection:
        for peer in read_peers(connection, viewer.config):
            if peer.name == name:
                return peer.unsent.count
    raise HTTPException(404, f"There is no peer called {name}.")


def _show_form(viewer: Viewer, form: PeerForm, *, is_new: bool, error: str | None = None) -> Response:
    key = re.match(r"peers\.[\w-]+\.(\w+): ", error or "")
    wrong = key[1] if key else "name" if error and is_new and error.startswith("peers.") else None
    context = {"form": form, "is_new": is_new, "error": error, "wrong": wrong, "itself": ITSELF}
    return viewer.show("peer_form.html", 400 if error else 200, **context)
