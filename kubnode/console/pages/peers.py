"""The list of peers, and the forms that change them."""

import re
from typing import Annotated, Self

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict

from kubnode.admin import peers, status
from kubnode.admin.checks import Grade
from kubnode.config import ConfigError, Peer
from kubnode.config.tables import split
from kubnode.console.render import link
from kubnode.console.user import LoggedIn, User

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
        """Only the keys that were edited, so that the others stay as they are in the file."""
        before = self.of(self.name, peer).values()
        return {
            key: value for key, value in self.values().items() if _unordered(value) != _unordered(before[key])
        }


def _unordered(value: object) -> object:
    return sorted(value) if isinstance(value, list) else value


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
    return user.show("peers.html", peers=found, now=now)


@router.get("/new")
def new(user: LoggedIn, ae_title: str = "", host: str = "") -> Response:
    """A rejected caller's link fills in its AE title and address."""
    name = re.sub(r"[^\w-]+", "-", ae_title.lower()).strip("-")
    results = list(Peer.model_fields["results"].default)
    form = PeerForm(name=name, ae_title=ae_title, host=host, results=results, results_to=[ITSELF])
    return _show_form(user, form, is_new=True)


@router.post("/new")
def add(user: LoggedIn, form: PostedForm) -> Response:
    try:
        message = peers.add(user.store, user.config, form.name, form.values(), user.actor)
    except ConfigError as error:
        return _show_form(user, form, is_new=True, error=str(error))
    return user.redirect("/peers", message)


@router.get("/{name}/edit")
def edit(user: LoggedIn, name: str, peer: FoundPeer) -> Response:
    return _show_form(user, PeerForm.of(name, peer), is_new=False)


@router.post("/{name}/edit")
def save(user: LoggedIn, name: str, peer: FoundPeer, form: PostedForm) -> Response:
    form.name = name
    try:
        message = peers.update(user.store, user.config, name, form.changes(peer), user.actor)
    except ConfigError as error:
        return _show_form(user, form, is_new=False, error=str(error))
    return user.redirect("/peers", message)


@router.post("/{name}/pause")
def pause(user: LoggedIn, name: str, peer: FoundPeer, paused: Annotated[bool, Form()]) -> Response:
    return user.act("/peers", lambda: peers.set_paused(user.store, user.config, name, paused, user.actor))


@router.post("/{name}/echo")
def echo(user: LoggedIn, name: str, peer: FoundPeer) -> Response:
    try:
        result = peers.echo_and_record(user.store, user.config, name)
    except ConfigError as error:
        return user.redirect("/peers", str(error), good=False)
    return user.redirect("/peers", f"C-ECHO to {name}: {result.text}", good=result.grade is not Grade.FAIL)


@router.get("/{name}/remove", dependencies=[Depends(_removable)])
def ask_to_remove(user: LoggedIn, name: str) -> Response:
    try:
        effects = peers.removal_effects(user.store, user.config, name)
    except ConfigError as error:
        return user.redirect("/peers", str(error), good=False)
    return user.confirm(f"Remove peer {name}?", effects, "Remove the peer", back="/peers")


@router.post("/{name}/remove", dependencies=[Depends(_removable)])
def remove(user: LoggedIn, name: str) -> Response:
    try:
        removal = peers.remove(user.store, user.config, name, user.actor)
    except ConfigError as error:
        return user.redirect("/peers", str(error), good=False)
    path = link("/jobs", peer=name, delivery="cancelled") if removal.cancelled else "/peers"
    return user.redirect(path, removal.message)


def _show_form(user: User, form: PeerForm, *, is_new: bool, error: str | None = None) -> Response:
    key = re.match(r"peers\.[\w-]+\.(\w+): ", error or "")
    wrong = key[1] if key else "name" if error and is_new and error.startswith("peers.") else None
    context = {"form": form, "is_new": is_new, "error": error, "wrong": wrong, "itself": ITSELF}
    return user.show("peer_form.html", 400 if error else 200, **context)
