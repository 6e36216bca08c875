"""The demo's two servers: `kubnode serve` as a process of its own, and a stand-in PACS."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind  # type: ignore[attr-defined]

from kubnode.admin.records import Job
from kubnode.admin.search import Filters, search
from kubnode.config import NodeSettings
from kubnode.dicom.net.scu import RESULT_CLASSES, StorageScu, StoreOutcome
from kubnode.store.database import open_store

TIMEOUT_S = 180
QUIET_S = 1  # enough for a sender that never pauses within a series

_FILES_PER_ASSOCIATION = 200  # the sender holds them all in memory

AE_TITLE = "DEMO-PACS"
HOST = "127.0.0.1"
KINDS = {sop_class: kind for kind, sop_class in RESULT_CLASSES.items()}


class DemoError(Exception):
    """The demo could not finish. The message says why."""


@dataclass(frozen=True)
class DemoNode:
    settings: NodeSettings
    process: subprocess.Popen[bytes]
    log: Path
    config_file: Path
    _reported: set[int] = field(default_factory=set)

    @property
    def sender(self) -> StorageScu:
        to = self.settings
        return StorageScu(calling_ae=AE_TITLE, called_ae=to.ae_title, host=to.host, port=to.port)

    def send(self, files: Sequence[Path]) -> None:
        """Sends the files with the PACS's AE title."""
        for first in range(0, len(files), _FILES_PER_ASSOCIATION):
            for answer in self.sender.store(files[first : first + _FILES_PER_ASSOCIATION]):
                if answer.outcome is not StoreOutcome.STORED:
                    raise DemoError(f"the node did not accept an image: {answer.detail}")

    def settled_job(self) -> Job:
        """Waits for the next job that has finished and has nothing left to send."""
        with open_store(self.settings) as store:

            def new_jobs() -> list[Job]:
                jobs = search(store, Filters()).jobs
                return [job for job in jobs if job.settled and job.id not in self._reported]

            self.wait_until(lambda: bool(new_jobs()), "send its results")
            job = new_jobs()[-1]
        self._reported.add(job.id)
        return job

    def wait_until(self, condition: Callable[[], bool], goal: str) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            if self.process.poll() is not None:
                last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise DemoError(f"the node stopped before it could {goal}; {self.log} ends: {last_line}")
            if time.monotonic() > deadline:
                raise DemoError(f"the node did not {goal} within {TIMEOUT_S} s; see {self.log}")
            time.sleep(0.05)


@contextmanager
def running_node(pacs_port: int, log: Path, priors: bool = False, more: str = "") -> Iterator[DemoNode]:
    """`more` is added to its settings file."""
    # A site's own KUBNODE_ settings would point the demo at its database and its peers.
    environment = {name: value for name, value in os.environ.items() if name[:8].upper() != "KUBNODE_"}
    with TemporaryDirectory(prefix="kubnode-demo-") as folder, log.open("wb") as output:
        settings = NodeSettings(port=_free_port(), data_dir=Path(folder) / "data")
        config = Path(folder) / "kubnode.toml"
        config.write_text(
            f'[node]\nport = {settings.port}\ndata_dir = "data"\nquiet_s = {QUIET_S}\n\n'
            "[console]\nport = 0\nprint_password = false\n\n"
            f'[peers.pacs]\nae_title = "{AE_TITLE}"\nhost = "{HOST}"\nport = {pacs_port}\n'
            f"priors = {json.dumps(priors)}\n"
            f"results = {json.dumps(list(KINDS.values()))}\n\n{more}"
        )
        command = [sys.executable, "-m", "kubnode", "serve", "--config", str(config)]
        with subprocess.Popen(command, stdout=output, stderr=output, env=environment, cwd=folder) as process:
            try:
                node = DemoNode(settings, process, log, config)
                node.wait_until(node.sender.echo, "answer a C-ECHO")
                yield node
            finally:
                process.terminate()


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class DemoPacs:
    port: int
    received: dict[str, list[Dataset]]  # by kind


@contextmanager
def running_pacs() -> Iterator[DemoPacs]:
    received: dict[str, list[Dataset]] = {}

    def keep(event: evt.Event) -> int:
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        received.setdefault(KINDS[dataset.SOPClassUID], []).append(dataset)
        return 0

    entity = AE(AE_TITLE)
    entity.maximum_pdu_size = 0  # unlimited
    for sop_class in KINDS:
        entity.add_supported_context(sop_class, uid.ExplicitVRLittleEndian)
    # It keeps no images, so it lists no study, and the node takes a prior from its own spool.
    entity.add_supported_context(StudyRootQueryRetrieveInformationModelFind)
    server = entity.start_server(
        (HOST, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, keep), (evt.EVT_C_FIND, lambda _: iter(()))]
    )
    assert server is not None
    try:
        yield DemoPacs(server.server_address[1], received)
    finally:
        entity.shutdown()
