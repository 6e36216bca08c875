import shlex

import pytest
from typer.testing import CliRunner

from kubnode.cli import app


@pytest.fixture
def kubnode(tmp_path, monkeypatch):
    """Runs a command in an empty folder, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0, input=None):
        result = CliRunner().invoke(app, shlex.split(command), input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout if "--json" in command else result.output

    return run
