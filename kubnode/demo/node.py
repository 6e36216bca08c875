"""`kubnode serve` as a process of its own, with a spool that lasts as long as it does."""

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

from kubnode.config import NodeSettings
from kubnode.demo import pacs
from kubnode.jobs.records import Job
from kubnode.jobs.search import Filters, search
from kubnode.jobs.store import open_store
from kubnode.network.sender import Sender, Verdict

PATIENCE_S = 180
QUIET_S = 1  # enough for a sender that never pauses within a series

_AT_ONCE = 200  # files on one association, all of which the sender holds in memory


class DemoError(Exception):
    """The demo could not finish. The message says why."""


@dataclass(frozen=True)
class Node:
    settings: NodeSettings
    process: subprocess.Popen[bytes]
    log: Path
    _reported: set[int] = field(default_factory=set)

    @property
    def sender(self) -> Sender:
        to = self.settings
        return Sender(calling_ae=pacs.AE_TITLE, called_ae=to.ae_title, host=to.host, port=to.port)

    def send(self, files: Sequence[Path]) -> None:
        """As the PACS."""
        for first in range(0, len(files), _AT_ONCE):
            for answer in self.sender.store(files[first : first + _AT_ONCE]):
                if answer.verdict is not Verdict.STORED:
                    raise DemoError(f"the node did not take an image: {answer.detail}")

    def settled_job(self) -> Job:
        """Wait for a further job that has nothing more to send back."""
        with open_store(self.settings) as store:

            def further() -> list[Job]:
                jobs = search(store, Filters()).jobs
                return [job for job in jobs if job.settled and job.id not in self._reported]

            self.wait_until(lambda: bool(further()), "send its results")
            job = further()[-1]
        self._reported.add(job.id)
        return job

    def wait_until(self, condition: Callable[[], bool], goal: str) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if self.process.poll() is not None:
                last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise DemoError(f"the node stopped before it could {goal}; {self.log} ends: {last_words}")
            if time.monotonic() > deadline:
                raise DemoError(f"the node did not {goal} within {PATIENCE_S} s; see {self.log}")
            time.sleep(0.05)


@contextmanager
def running_node(pacs_port: int, log: Path) -> Iterator[Node]:
    # A site's own KUBNODE_ settings would point the demo at its database and its peers.
    environment = {name: value for name, value in os.environ.items() if name[:8].upper() != "KUBNODE_"}
    with TemporaryDirectory(prefix="kubnode-demo-") as folder, log.open("wb") as output:
        settings = NodeSettings(port=_free_port(), data_dir=Path(folder) / "data")
        config = Path(folder) / "kubnode.toml"
        config.write_text(
            f'[node]\nport = {settings.port}\ndata_dir = "data"\nquiet_s = {QUIET_S}\n\n'
            "[console]\nport = 0\nprint_password = false\n\n"
            f'[peers.pacs]\nae_title = "{pacs.AE_TITLE}"\nhost = "{pacs.HOST}"\nport = {pacs_port}\n'
            f"results = {json.dumps(list(pacs.KINDS.values()))}\n"
        )
        command = [sys.executable, "-m", "kubnode", "serve", "--config", str(config)]
        with subprocess.Popen(command, stdout=output, stderr=output, env=environment, cwd=folder) as process:
            try:
                node = Node(settings, process, log)
                node.wait_until(node.sender.echo, "answer a C-ECHO")
                yield node
            finally:
                process.terminate()


def _free_port() -> int:
    with socket.create_server((pacs.HOST, 0)) as listener:
        return int(listener.getsockname()[1])
