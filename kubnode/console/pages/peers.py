"""The list of peers, and the forms that change them."""

import re
from itertools import chain, count
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Response

from kubnode.admin import peers, status
from kubnode.admin.checks import Grade
from kubnode.config import ConfigError, Peer
from kubnode.console.peer_form import BY_PORT, ITSELF, LABELS, PeerForm
from kubnode.console.render import link
from kubnode.console.user import LoggedIn, User

router = APIRouter(prefix="/peers")


def _peer(user: LoggedIn, name: str) -> Peer:
    if name not in user.config.peers:
        raise HTTPException(404, f"There is no peer called {name}.")
    return user.config.peers[name]


def _removable(user: LoggedIn, name: str) -> None:
    """A peer that was deleted from the file by hand is still listed while results wait for it."""
    with user.store.reading() as connection:
        if all(peer.name != name for peer in status.read_peers(connection, user.config)):
            raise HTTPException(404, f"There is no peer called {name}.")


FoundPeer = Annotated[Peer, Depends(_peer)]
PostedForm = Annotated[PeerForm, Depends(PeerForm.read)]


@router.get("")
def list_peers(user: LoggedIn) -> Response:
    with user.store.reading() as connection:
        found, now = status.read_peers(connection, user.config), status.clock(connection)
    return user.show("peers.html", peers=found, now=now, rules_in_words=peers.rules_in_words)


@router.get("/new")
def new(user: LoggedIn, ae_title: str = "", host: str = "", tls: bool = False) -> Response:
    """A rejected caller's link fills in what is known of it, which does not include a port."""
    form = PeerForm(results=list(Peer.model_fields["results"].default), results_to=[ITSELF])
    if ae_title:
        stem = re.sub(r"[^\w-]+", "-", ae_title.lower()).strip("-") or "peer"
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        form.name = next(name for name in names if name not in user.config.peers)
        form.texts, form.ticked = {"ae_title": ae_title, "host": host}, {"tls"} if tls else set()
        form.results_to = [BY_PORT]
    return _show_form(user, form, None)


@router.post("/new")
def add(user: LoggedIn, form: PostedForm) -> Response:
    values = form.routed(_only_archive(user)).values()
    try:
        message = peers.add(user.store, user.config, form.name, values, user.actor, clicked=True)
    except ConfigError as error:
        return _show_form(user, form, None, *form.explain(str(error)))
    return user.redirect("/peers", message)


@router.get("/{name}/edit")
def edit(user: LoggedIn, name: str, peer: FoundPeer) -> Response:
    return _show_form(user, PeerForm.of(name, peer), peer)


@router.post("/{name}/edit")
def save(user: LoggedIn, name: str, peer: FoundPeer, form: PostedForm) -> Response:
    form.name = name
    try:
        message = peers.update(
            user.store,
            user.config,
            name,
            form.changes(peer),
            user.actor,
            seen=form.version,
            same_system="same_system" in form.ticked,
        )
    except peers.EditConflict as error:
        advice = "The form now shows the present settings. Make your change again."
        return _show_form(user, PeerForm.of(name, peer), peer, None, f"{error} {advice}", code=409)
    except peers.MoveNotConfirmed as error:
        return _show_form(user, form, peer, "same_system", str(error))
    except ConfigError as error:
        return _show_form(user, form, peer, *form.explain(str(error)))
    return user.redirect("/peers", message)


@router.post("/{name}/pause")
def pause(user: LoggedIn, name: str, peer: FoundPeer, paused: Annotated[bool, Form()]) -> Response:
    return user.act("/peers", lambda: peers.set_paused(user.store, user.config, name, paused, user.actor))


@router.post("/{name}/echo")
def echo(user: LoggedIn, name: str, peer: FoundPeer) -> Response:
    try:
        results = peers.echo_and_record(user.store, user.config, name)
    except ConfigError as error:
        return user.redirect("/peers", str(error), good=False)
    good = all(result.grade is not Grade.FAIL for result in results)
    return user.redirect("/peers", f"Test of {name}: {' '.join(each.text for each in results)}", good=good)


@router.get("/{name}/remove", dependencies=[Depends(_removable)])
def ask_to_remove(user: LoggedIn, name: str) -> Response:
    try:
        effects = peers.removal_effects(user.store, user.config, name)
    except ConfigError as error:
        return user.redirect("/peers", str(error), good=False)
    return user.confirm(f"Remove peer {name}?", effects, "Remove the peer", back="/peers")


@router.post("/{name}/remove")
def remove(user: LoggedIn, name: str) -> Response:
    try:
        removal = peers.remove(user.store, user.config, name, user.actor, clicked=True)
    except ConfigError as error:
        return user.redirect("/peers", str(error), good=False)
    path = link("/jobs", peer=name, delivery="cancelled") if removal.cancelled.objects else "/peers"
    return user.redirect(path, removal.message)


def _only_archive(user: User) -> list[str]:
    """Of several, none is chosen for the user: a result must not reach the wrong one by default."""
    archives = [name for name, peer in user.config.peers.items() if peer.can_be_queried]
    return archives if len(archives) == 1 else []


def _show_form(
    user: User,
    form: PeerForm,
    saved: Peer | None,
    wrong: str | None = None,
    error: str | None = None,
    *,
    code: int = 400,
) -> Response:
    waiting = saved and saved.can_receive and peers.in_words(peers.read_waiting(user.store, form.name))
    context = {"form": form, "saved": saved, "wrong": wrong, "error": error, "waiting": waiting}
    words = {"itself": ITSELF, "by_port": BY_PORT, "labels": LABELS, "rules": peers.RULE_KEYS}
    context["otherwise"] = "".join(_only_archive(user)) or "nobody"
    return user.show("peer_form.html", code if error else 200, **context, **words)
