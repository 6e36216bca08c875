"""The `Archive` of a peer with a `url`: it is searched by QIDO-RS, and fetched from by WADO-RS."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.client import HTTPResponse
from urllib.parse import quote, urlencode, urlsplit
from uuid import uuid4

from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from kubnode.config import Config
from kubnode.dicom.net.ingest import AssociationInfo, BadObject, Caller, ReceivedInstance
from kubnode.dicom.net.query import (
    SMALLEST_CAP,
    ArchiveError,
    ArchiveUnavailable,
    Level,
    Matches,
    Retrieval,
    Series,
)
from kubnode.dicom.net.requestor import Unreachable
from kubnode.dicom.net.scp.acceptor import MIB, failure_status, hand_over
from kubnode.dicom.net.scp.negotiation import STORED_CLASSES
from kubnode.dicom.net.web.client import DICOM_JSON, ConnectionLost, WebClient, answered, read, read_json
from kubnode.dicom.net.web.parts import (
    MULTIPART_DICOM,
    BadMultipart,
    Part,
    UnsupportedSyntax,
    boundary_of,
    split_parts,
)
from kubnode.dicom.net.web.sender import json_values

PAGE = 200
MAX_ANSWERS = 5000  # past this an answer counts as capped, and the search splits its query
RESOURCES = {
    "STUDY": "studies",
    "SERIES": "studies/{StudyInstanceUID}/series",
    "IMAGE": "studies/{StudyInstanceUID}/series/{SeriesInstanceUID}/instances",
}
NOT_QIDO = "Check that url is the root of a DICOMweb service that answers QIDO-RS."


class WebArchive:
    def __init__(self, config: Config, name: str) -> None:
        peer = config.peers[name]
        self._client, self._limits = WebClient(peer), config.limits
        self._caller = Caller(name, peer.title, urlsplit(peer.url or "").hostname or "")

    def find(self, level: Level, keys: Mapping[str, str]) -> Matches:
        """Some builds of Orthanc do not decode %20 and the like. A second search uses wildcards instead."""
        matches = self._find(level, keys)
        widened = {key: re.sub(r"[^\w./:*?~-]+", "*", value, flags=re.ASCII) for key, value in keys.items()}
        return matches if matches.answers or widened == keys else self._find(level, widened)

    def _find(self, level: Level, keys: Mapping[str, str]) -> Matches:
        """An archive may send a shorter page than was asked for, or ignore the offset."""
        resource = RESOURCES[level].format_map({key: quote(value, safe="") for key, value in keys.items()})
        query = [
            (key, value) if value else ("includefield", _json_tag(key))
            for key, value in keys.items()
            if key not in RESOURCES[level]
        ]
        found: dict[str, object] = {}
        offset, has_more = 0, False
        while offset < MAX_ANSWERS:
            parameters = urlencode(
                [*query, ("limit", PAGE), ("offset", offset)], safe="/:*?", quote_via=quote
            )
            page, says_more = self._page(f"{resource}?{parameters}")
            count_before, offset = len(found), offset + len(page)
            found |= {json.dumps(each, sort_keys=True): each for each in page}
            if len(found) == count_before:
                has_more = has_more or says_more or len(page) >= PAGE
                break
            if not (has_more := says_more) and len(page) < SMALLEST_CAP:
                break
        return Matches([_dataset(each, keys) for each in found.values()], has_more or offset >= MAX_ANSWERS)

    def fetch(self, series: Series, retrieval: Retrieval) -> None:
        """As the images are stored, if the node can decode that; otherwise uncompressed."""
        try:
            try:
                self._fetch(series, retrieval, "*")
            except UnsupportedSyntax:
                self._fetch(series, retrieval, ExplicitVRLittleEndian)
        except BadMultipart as error:
            raise ArchiveError(f"The archive's answer to WADO-RS is not whole. {error}.") from error
        except (OSError, BadObject) as error:
            raise ArchiveError(f"This node refused an image: {failure_status(error)[1]}.") from error

    def probe(self) -> str | None:
        try:
            self._page(f"studies?StudyInstanceUID={generate_uid(None)}&limit=1")
        except ArchiveError as error:
            return str(error)
        return None

    def interrupt(self) -> None:
        self._client.interrupt()

    def _page(self, path: str) -> tuple[list[object], bool]:
        """The answers, and whether the archive warns that it has more: PS3.18 8.3.4.4."""
        with self._get(path, DICOM_JSON) as response:
            page = read_json(response)
        if response.status not in (HTTPStatus.OK, HTTPStatus.NO_CONTENT) or not isinstance(page, list):
            raise ArchiveError(f"{answered(response.status)} {NOT_QIDO}")
        return page, bool(re.search("additional results|exceeded", response.getheader("Warning", "")))

    def _fetch(self, series: Series, retrieval: Retrieval, syntax: str) -> None:
        path = f"studies/{quote(series.study_uid, safe='')}/series/{quote(series.uid, safe='')}"
        association = AssociationInfo(uuid4().hex, self._caller)
        with self._get(path, f"{MULTIPART_DICOM}; transfer-syntax={syntax}") as response:
            if response.status == HTTPStatus.NOT_ACCEPTABLE and syntax == "*":
                raise UnsupportedSyntax
            boundary = boundary_of(response.getheader("Content-Type", ""))
            if response.status != HTTPStatus.OK or not boundary:
                raise ArchiveError(f"{answered(response.status)} It did not send the whole series.")
            for pieces in split_parts(iter(partial(read, response, MIB), b""), boundary):
                if (part := Part.read(pieces)).sop_class in STORED_CLASSES:
                    file = part.write(retrieval.ingest, self._limits)
                    uids = part.sop_class, part.sop_instance
                    hand_over(retrieval.ingest, ReceivedInstance(file, association, *uids, retrieval.number))

    @contextmanager
    def _get(self, path: str, accept: str) -> Iterator[HTTPResponse]:
        try:
            with self._client.request(path, {"Accept": accept}) as response:
                yield response
        except Unreachable as error:
            raise ArchiveUnavailable(str(error)) from error
        except ConnectionLost as error:
            raise ArchiveError(str(error)) from error


def _dataset(answer: object, keys: Mapping[str, str]) -> Dataset:
    """Only the keys that were asked for. pydicom's own reader would quote an invalid value in a warning."""
    dataset = Dataset()
    dataset.SpecificCharacterSet = "ISO_IR 192"
    for keyword in keys:
        text = "\\".join(map(_text, json_values(answer, _json_tag(keyword))))
        vr = dictionary_VR(keyword)
        if text and (vr != "IS" or text.isdecimal()):
            dataset.add(DataElement(keyword, vr, text, validation_mode=IGNORE))
    return dataset


def _text(value: object) -> str:
    if isinstance(value, dict):  # a person's name: PS3.18 F.2.2
        groups = (_text(value.get(each)) for each in ("Alphabetic", "Ideographic", "Phonetic"))
        return "=".join(groups).rstrip("=")
    return "" if value is None else str(value)


def _json_tag(keyword: str) -> str:
    return f"{Tag(keyword):08X}"
