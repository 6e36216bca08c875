"""`kubnode serve` as a real process, to be killed, started again and weighed."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    memory_mib: float
    open_files: int


class Serve:
    """With no role it is a whole node. Its log goes on from one life to the next."""

    def __init__(
        self, config: Path, log: Path, role: str | None, port: int, web_port: int | None = None
    ) -> None:
        self.port, self.web_port, self._log = port, web_port, log
        self._command = [sys.executable, "-m", "kubnode", "serve", "--config", str(config)]
        self._command += ["--role", role] if role else []
        self._groups: list[int] = []
        self.start()

    def start(self) -> None:
        environment = os.environ | {"KUBNODE_NODE__PORT": str(self.port), "KUBNODE_CONSOLE__PORT": "0"}
        if self.web_port:
            environment["KUBNODE_DICOMWEB__PORT"] = str(self.web_port)
        with self._log.open("ab") as log:
            self._born_at = log.tell()
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=environment, start_new_session=True
            )
        self._groups.append(self.process.pid)

    def log(self) -> str:
        """Of this life."""
        return self._log.read_bytes()[self._born_at :].decode()

    def is_up(self) -> bool:
        return "] started" in self.log()

    def recoveries(self) -> int:
        """The batches of CT slices that it found in the spool, in all its lives."""
        return self._log.read_text().count("slices recovered from the spool")

    def child(self, *, background: bool = False) -> int | None:
        """The first inference process, or the second, if it runs."""
        loads = re.findall(r"model loaded(.*) pid=(\d+)", self.log())
        pids = [pid for fields, pid in loads if (" background=" in fields) == background]
        return int(pids[-1]) if pids and Path(f"/proc/{pids[-1]}/cwd").exists() else None

    def kill(self) -> None:
        """`kill -9` of this process alone. A child has to notice for itself."""
        self.process.kill()
        self.process.wait()

    def kill_with_children(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def orphans(self) -> list[int]:
        """What still runs of its earlier lives."""
        found = []
        for file in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, _, group = file.read_text().rpartition(")")[2].split()[:3]
                if state != "Z" and int(group) in self._groups[:-1]:
                    found.append(int(file.parent.name))
        return found

    def close(self) -> None:
        self.kill_with_children()
        for pid in self.orphans():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def usage(pid: int) -> Usage:
    folder = Path(f"/proc/{pid}")
    pages = int((folder / "statm").read_text().split()[1])
    return Usage(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, len(list((folder / "fd").iterdir())))
