"""Eight X-ray rooms and two CT scanners, some on STOW-RS. Each sends an image until Success, and no more."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from benchmarks.faults.processes import Serve
from kubnode.config import Peer
from kubnode.dicom.net.scu import StorageScu, StoreOutcome
from kubnode.dicom.net.web.sender import StowSender
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import make_phantom

ROOMS, SCANNERS = [f"ROOM{number}" for number in range(1, 9)], ["CT1", "CT2"]
TITLES = ROOMS + SCANNERS
TOKENS = {title: f"the-token-of-{title}" for title in ROOMS[3::4] + SCANNERS[1:]}


class Modalities:
    def __init__(self, folder: Path, receivers: Sequence[Serve], seed: int) -> None:
        self.patients: dict[str, str] = {}  # by Study Instance UID
        self.slices: dict[str, int] = {}  # of each CT, by the same
        self.tries_again = 0
        self._folder, self._receivers = folder, receivers
        self._bodies = [make_phantom(seed + number, spacing_mm=0.8) for number in range(len(ROOMS))]
        self._ct_body = make_ct_phantom(seed, slice_mm=1.5, pixel_mm=1.6)
        self._threads = {title: ThreadPoolExecutor(1) for title in TITLES}
        self._sendings: list[Future[None]] = []
        self._is_closed = False

    def send(self, films: range) -> None:
        """Returns at once. Each film is another patient's."""
        for number in films:
            room = number % len(ROOMS)
            film = self._bodies[room].dataset()
            self.patients[film.StudyInstanceUID] = film.PatientID = f"FAULT-RUN-{number}"
            file = self._folder / f"film-{number}.dcm"
            film.save_as(file, enforce_file_format=True)
            self._start(ROOMS[room], [file], turn=room)

    def scan(self) -> None:
        """A thin series of another patient, on one association, first to the receiver that gets killed."""
        number, slices = len(self.slices), self._ct_body.datasets()
        study, patient = slices[0].StudyInstanceUID, f"FAULT-RUN-CT-{number}"
        self.patients[study], self.slices[study] = patient, len(slices)
        files = [self._folder / f"ct-{number}-{at}.dcm" for at in range(len(slices))]
        for image, file in zip(slices, files, strict=True):
            image.PatientID = patient
            image.save_as(file, enforce_file_format=True)
        self._start(SCANNERS[number % len(SCANNERS)], files, turn=0)

    def have_finished(self) -> bool:
        return all(sending.done() and sending.result() is None for sending in self._sendings)

    def close(self) -> None:
        self._is_closed = True
        for thread in self._threads.values():
            thread.shutdown()

    def _start(self, title: str, files: list[Path], turn: int) -> None:
        self._sendings.append(self._threads[title].submit(self._insist, title, files, turn))

    def _insist(self, title: str, files: list[Path], turn: int) -> None:
        """Tries each receiver in turn, as a load balancer would."""
        while not self._is_closed:
            responses = _sender(title, self._receivers[turn % len(self._receivers)]).store(files)
            for file, response in zip(files, responses, strict=True):
                if response.outcome is StoreOutcome.STORED:
                    file.unlink()
                elif response.outcome is StoreOutcome.REFUSED:
                    raise RuntimeError(f"The node refused a good image for good. {response.detail}")
            if not (files := [file for file in files if file.exists()]):
                return
            self.tries_again += 1
            turn += 1
            time.sleep(0.3)


def _sender(title: str, receiver: Serve) -> StorageScu | StowSender:
    if title in TOKENS:
        url = f"http://127.0.0.1:{receiver.web_port}/dicom-web"
        return StowSender(Peer.model_validate({"url": url, "token": TOKENS[title]}))
    return StorageScu(calling_ae=title, called_ae="KUBNODE", host="127.0.0.1", port=receiver.port)
