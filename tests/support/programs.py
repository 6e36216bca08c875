"""Outside programs that the tests run, and ports for them."""

import os
import shutil
import socket
import time
from pathlib import Path

import pytest


def program(name):
    """The path of an outside program. Skips the test when it is not installed."""
    for folder in [*os.get_exec_path(), "/usr/sbin"]:
        found = shutil.which(name, path=folder)
        if found and not _is_pynetdicoms(Path(found)):
            return found
    pytest.skip(f"needs the program {name}")


def _is_pynetdicoms(path):
    """pynetdicom installs scripts under DCMTK's names; DCMTK's own are never scripts."""
    if not path.name.endswith(("scu", "scp")):
        return False
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, what, timeout=60):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.05)
    return value
