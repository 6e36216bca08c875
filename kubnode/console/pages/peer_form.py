"""A peer as it is typed into the form. The config's own rules judge it, when the file is changed."""

from typing import Self

from fastapi import Request
from pydantic import BaseModel, ConfigDict

from kubnode.config import Peer
from kubnode.config.values import split

ITSELF = "."  # in `results_to`, since a new peer has no name yet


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
