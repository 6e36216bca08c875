"""A real Postgres of the tests' own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.programs import free_port, program


@contextmanager
def postgres():
    """Yields a function that makes an empty database and returns its URL. It has `.stop()` and `.start()`."""
    psycopg = pytest.importorskip("psycopg")
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    programs = debians[-1] if debians else Path(program("initdb")).parent
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:

        def run(name, *arguments):
            command = [programs / name, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        def new_database(name):
            with psycopg.connect(f"postgresql://test@127.0.0.1:{port}/postgres", autocommit=True) as server:
                server.execute(f'CREATE DATABASE "{name}"')
            return f"postgresql+psycopg://test@127.0.0.1:{port}/{name}"

        if user:
            shutil.chown(folder, user)
        run("initdb", "--auth=trust", "--username=test", "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-F -h 127.0.0.1 -p {port} -k {folder}"
        new_database.start = lambda: run("pg_ctl", "start", "-l", "log", "-o", options)
        new_database.stop = lambda: run("pg_ctl", "stop", "-m", "immediate")
        new_database.start()
        try:
            yield new_database
        finally:
            if Path(folder, "data", "postmaster.pid").exists():
                new_database.stop()
