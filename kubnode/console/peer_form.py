"""The form for a peer: its fields to and from the settings, and the settings' errors in its words."""

import re
from operator import attrgetter
from typing import Self

from fastapi import Request
from pydantic import BaseModel, ConfigDict

from kubnode.admin.peers import RULE_KEYS, SECRET_KEYS, version
from kubnode.config import Peer
from kubnode.config.tables import split

ITSELF = "."  # in `results_to`, since a new peer has no name yet
BY_PORT = "?"  # likewise, for a rejected caller, which may be an archive or a modality

# The form has no `token_file`: with it, a user of the console could send any of the node's files to a URL.
LABELS = {
    "name": "Name",
    "ae_title": "AE title",
    "host": "Host",
    "port": "Port",
    "allow_from": "Calls from",
    "results": "Result types to send it",
    "results_to": "The results of its images go to",
    "tls": "TLS",
    "tls_name": "Name in its certificate",
    "send": "Positive results only",
    "withdraw": "Withdraw replaced results",
    "retrieve": "Retrieve by C-GET",
    "priors": "Compare with the last study",
    "hl7": "MLLP address",
    "results_from": "Results from",
    "skip.description": "Skip description",
    "skip.body_part": "Skip body part",
    "skip.station": "Skip station",
    "only.description": "Only description",
    "only.body_part": "Only body part",
    "only.station": "Only station",
    "url": "URL",
    "token": "Bearer token",
    "user": "User",
    "password": "Password",
    "oauth_url": "OAuth token URL",
    "client_id": "Client ID",
    "client_secret": "Client secret",
    "scope": "Scope",
    "sender_token": "Token that it sends with",
}
TEXTS = (
    "ae_title",
    "host",
    "port",
    "allow_from",
    "tls_name",
    "url",
    "user",
    "oauth_url",
    "client_id",
    "scope",
    "hl7",
    "results_from",
)
LISTS = ("allow_from", "results_from")
# With the value when ticked.
SWITCHES = {"tls": True, "withdraw": True, "priors": True, "send": "positive", "retrieve": "get"}


class PeerForm(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    name: str = ""
    texts: dict[str, str] = {}  # by the key in the settings; a saved secret is never among them
    ticked: set[str] = set()
    results: list[str] = []
    results_to: list[str] = []
    forget: list[str] = []  # the saved secrets to remove
    version: str | None = None  # of the settings that the form was filled from

    @classmethod
    async def read(cls, request: Request) -> Self:
        form = await request.form()
        lists = {key: list(map(str, form.getlist(key))) for key in ("results", "results_to", "forget")}
        texts = {key: str(form[key]) for key in (*TEXTS, *RULE_KEYS, *SECRET_KEYS) if key in form}
        ticked = {key for key in (*SWITCHES, "same_system") if key in form}
        single = {key: str(form[key]) for key in ("name", "version") if key in form}
        return cls.model_validate({"texts": texts, "ticked": ticked, **lists, **single})

    @classmethod
    def of(cls, name: str, peer: Peer) -> Self:
        texts = {key: _as_text(attrgetter(key)(peer)) for key in (*TEXTS, *RULE_KEYS)}
        # An empty list means nobody, and an empty field means the default.
        texts |= {key: "[]" for key in LISTS if getattr(peer, key) == ()}
        destinations = (name,) if peer.results_to is None else peer.results_to
        return cls(
            name=name,
            texts=texts,
            ticked={key for key, value in SWITCHES.items() if getattr(peer, key) == value},
            results=list(peer.results),
            results_to=[ITSELF if each == name else each for each in destinations],
            version=version(peer),
        )

    def routed(self, otherwise: list[str]) -> Self:
        """BY_PORT becomes the peer itself if it has a port, and `otherwise` if it only sends."""
        meant = [ITSELF] if self.texts.get("port") or self.texts.get("url") else otherwise
        names = [name for each in self.results_to for name in (meant if each == BY_PORT else [each])]
        return self.model_copy(update={"results_to": list(dict.fromkeys(names))})

    def values(self) -> dict[str, object]:
        """The keys that it has a field for. None leaves one out, so that its default holds."""
        values = {
            key: _as_value(key, text) for key, text in self.texts.items() if text or key not in SECRET_KEYS
        }
        values = {key: None for key in self.forget if key in SECRET_KEYS} | values
        destinations = [self.name.lower() if each == ITSELF else each for each in self.results_to]
        values["results"] = self.results
        values["results_to"] = None if self.results_to == [ITSELF] else destinations
        return values | {key: value if key in self.ticked else None for key, value in SWITCHES.items()}

    def changes(self, peer: Peer) -> dict[str, object]:
        """Only the keys that were edited, so that the others stay as they are in the file."""
        before = self.of(self.name, peer).values()
        before |= {key: (saved := getattr(peer, key)) and saved.get_secret_value() for key in SECRET_KEYS}
        return {
            key: value for key, value in self.values().items() if _unordered(value) != _unordered(before[key])
        }

    def explain(self, error: str) -> tuple[str | None, str]:
        """The field at fault, if one is, and the error with labels in place of the file's keys."""
        own = re.escape(self.name.lower())
        if not (
            found := re.match(rf"peers\.(?:({own})|([\w-]+)|['\"].*['\"])(?:\.([\w.]+))?: (.*)", error, re.I)
        ):
            return None, error
        _, other, key, problem = found.groups()
        if key == "results_to" and "lacks a host and port" in problem:
            if other:
                return "port", f"Port: peer {other} sends its results here. Edit {other} first."
            advice = f"Give both, or a URL, or untick “This peer itself” under “{LABELS[key]}”."
            return "port", f"Port: it lacks a host and port, so it cannot take its own results. {advice}"
        if key == "port" and problem.startswith("should be"):
            problem = "give a number from 1 to 65535"
        if key == "ae_title" and problem.startswith("this key is required"):
            problem = "give one, or for DICOMweb give a URL or the token that it sends with"
        if key is None and re.search(r"\bname\b", problem):
            key = "name"
        problem = re.sub(r"(?<![\w\"'])\w+_\w+|\burl\b", lambda word: LABELS.get(word[0], word[0]), problem)
        problem = re.sub(r"\bpeers\.(?=\w)", "peer ", problem).rstrip(".")
        place = ", ".join(filter(None, [other and f"Peer {other}", LABELS.get(key, key)]))
        return (
            None if other else key,
            f"{place}: {problem}." if place else f"{problem[0].upper()}{problem[1:]}.",
        )


def _as_text(value: object) -> str:
    return ", ".join(value) if isinstance(value, tuple) else str(value or "")


def _as_value(key: str, text: str) -> object:
    if key in RULE_KEYS:
        return [pattern.strip() for pattern in text.split(",") if pattern.strip()] or None
    if key in LISTS and text:
        return split(text)
    return int(text) if key == "port" and text.isdecimal() and len(text) < 10 else text or None


def _unordered(value: object) -> object:
    return sorted(value) if isinstance(value, list) else value
