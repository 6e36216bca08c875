"""Stores files at a peer by STOW-RS (PS3.18 10.5), and reads each object's outcome from the answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from uuid import uuid4

from kubnode.config import Peer
from kubnode.dicom.net.requestor import Unreachable
from kubnode.dicom.net.scu import (
    DUPLICATE_SOP_INSTANCE,
    LOST,
    PIECE_BYTES,
    PROCESSING_FAILURE,
    OutgoingObject,
    StoreOutcome,
    StoreResponse,
    read_status,
    store_files,
)
from kubnode.dicom.net.web.client import DICOM_JSON, ConnectionLost, WebClient, answered, read_json
from kubnode.dicom.net.web.parts import MULTIPART_DICOM

# The tags of the response, as DICOM JSON writes them.
REFERENCED_SOPS, FAILED_SOPS = "00081199", "00081198"
SOP_CLASS, SOP_INSTANCE, FAILURE_REASON = "00081150", "00081155", "00081197"

REFUSALS = (400, 409, 413, 415, 422)  # the statuses that blame what was sent
NO_SERVICE = (404, 405, 501)
NOT_STOW = "Check that url is the root of a DICOMweb service that accepts STOW-RS."


class StowSender:
    """Not thread-safe, except for `interrupt`."""

    def __init__(self, peer: Peer) -> None:
        self._client = WebClient(peer)

    def probe(self) -> str | None:
        """Why results would not reach the peer, if so. The request holds no object."""
        try:
            status, _ = self._post([])
        except (Unreachable, ConnectionLost) as error:
            return str(error)
        return answered(status) if status >= HTTPStatus.INTERNAL_SERVER_ERROR else None

    def store(self, files: Sequence[Path]) -> list[StoreResponse]:
        """Sends them in order, in one request."""
        return store_files(files, self._store_all)

    def interrupt(self) -> None:
        self._client.interrupt()

    def _store_all(self, objects: list[OutgoingObject]) -> list[StoreResponse]:
        try:
            status, answer = self._post(objects)
        except Unreachable as error:
            return [StoreResponse(StoreOutcome.UNREACHABLE, str(error))] * len(objects)
        except ConnectionLost:
            return [LOST] * len(objects)
        listed = _listed_outcomes(answer)
        if status in REFUSALS and not listed and len(objects) > 1:  # one object may be the cause
            return [self._store_all([each])[0] for each in objects]
        unlisted = _unlisted_outcome(status, is_any_listed=bool(listed))
        return [listed.get(each.sop_instance, unlisted) for each in objects]

    def _post(self, objects: list[OutgoingObject]) -> tuple[int, object]:
        boundary = uuid4().hex
        opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        closing = f"--{boundary}--\r\n".encode()

        def body() -> Iterator[bytes]:
            for each in objects:
                yield opening
                with each.file.open("rb") as file:
                    yield from iter(partial(file.read, PIECE_BYTES), b"")
                yield b"\r\n"
            yield closing

        length = sum(len(opening) + each.file.stat().st_size + 2 for each in objects) + len(closing)
        headers = {
            "Accept": DICOM_JSON,
            "Content-Type": f"{MULTIPART_DICOM}; boundary={boundary}",
            "Content-Length": str(length),
        }
        with self._client.request("studies", headers, body) as response:
            status, answer = response.status, read_json(response)
            is_dicom = answer is not None or "dicom" in response.getheader("Content-Type", "")
        # A web server or a login page may answer 200 to anything.
        if status in NO_SERVICE or (status < 300 and not is_dicom):
            raise Unreachable(f"{answered(status)} {NOT_STOW}")
        return status, answer


def _listed_outcomes(answer: object) -> dict[str, StoreResponse]:
    """By SOP Instance UID."""
    answer = answer[0] if isinstance(answer, list) and answer else answer
    outcomes = {}
    for sequence in (REFERENCED_SOPS, FAILED_SOPS):
        for item in json_values(answer, sequence):
            for uid in json_values(item, SOP_INSTANCE):
                outcomes[str(uid)] = _failure(item) if sequence == FAILED_SOPS else read_status(0)
    return outcomes


def _failure(item: object) -> StoreResponse:
    reason = str(next(iter(json_values(item, FAILURE_REASON)), ""))
    status = (int(reason) if reason.isdecimal() else 0) or PROCESSING_FAILURE
    response = read_status(status)
    if response.outcome is StoreOutcome.STORED and status != DUPLICATE_SOP_INSTANCE:
        return StoreResponse(StoreOutcome.REFUSED, response.detail)  # a warning's code, given for a failure
    return response


def _unlisted_outcome(status: int, *, is_any_listed: bool) -> StoreResponse:
    if status == HTTPStatus.OK and not is_any_listed:
        return StoreResponse(StoreOutcome.STORED)
    if status in REFUSALS and not is_any_listed:
        return StoreResponse(StoreOutcome.REFUSED, answered(status))
    return StoreResponse(StoreOutcome.LATER, f"{answered(status)} It did not say that it stored this object.")


def json_values(data_set: object, tag: str) -> list[Any]:
    element = data_set.get(tag) if isinstance(data_set, dict) else None
    values = element.get("Value") if isinstance(element, dict) else None
    return values if isinstance(values, list) else []
