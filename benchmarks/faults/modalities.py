"""Eight X-ray rooms; two use STOW-RS. Each sends a film until it is answered Success, and no more."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from benchmarks.faults.processes import Serve
from kubnode.config import Peer
from kubnode.dicom.net.scu import StorageScu, StoreOutcome
from kubnode.dicom.net.web.sender import StowSender
from kubnode.phantom.kub import make_phantom

TITLES = [f"ROOM{number}" for number in range(1, 9)]
TOKENS = {title: f"the-token-of-{title}" for title in TITLES[3::4]}


class Modalities:
    def __init__(self, folder: Path, receivers: Sequence[Serve], seed: int) -> None:
        self.patients: dict[str, str] = {}  # by Study Instance UID
        self.tries_again = 0
        self._folder, self._receivers = folder, receivers
        self._bodies = [make_phantom(seed + number, spacing_mm=0.8) for number in range(len(TITLES))]
        self._threads = [ThreadPoolExecutor(1) for _ in TITLES]
        self._sendings: list[Future[None]] = []
        self._is_closed = False

    def send(self, films: range) -> None:
        """Returns at once. Each film is another patient's."""
        for number in films:
            room = number % len(TITLES)
            film = self._bodies[room].dataset()
            self.patients[film.StudyInstanceUID] = film.PatientID = f"FAULT-RUN-{number}"
            file = self._folder / f"film-{number}.dcm"
            film.save_as(file, enforce_file_format=True)
            self._sendings.append(self._threads[room].submit(self._insist, TITLES[room], file))

    def have_finished(self) -> bool:
        return all(sending.done() and sending.result() is None for sending in self._sendings)

    def close(self) -> None:
        self._is_closed = True
        for thread in self._threads:
            thread.shutdown()

    def _insist(self, title: str, file: Path) -> None:
        """Tries each receiver in turn, as a load balancer would."""
        turn = TITLES.index(title)
        while not self._is_closed:
            (response,) = _sender(title, self._receivers[turn % len(self._receivers)]).store([file])
            if response.outcome is StoreOutcome.STORED:
                file.unlink()
                return
            if response.outcome is StoreOutcome.REFUSED:
                raise RuntimeError(f"The node refused a good film for good. {response.detail}")
            self.tries_again += 1
            turn += 1
            time.sleep(0.3)


def _sender(title: str, receiver: Serve) -> StorageScu | StowSender:
    if title in TOKENS:
        url = f"http://127.0.0.1:{receiver.web_port}/dicom-web"
        return StowSender(Peer.model_validate({"url": url, "token": TOKENS[title]}))
    return StorageScu(calling_ae=title, called_ae="KUBNODE", host="127.0.0.1", port=receiver.port)
