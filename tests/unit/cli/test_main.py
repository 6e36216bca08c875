import subprocess
import sys

from typer.testing import CliRunner

from kubnode import __version__
from kubnode.cli import app

RUN_THEN_MODULES = """
import sys
from kubnode.cli import app
app(sys.argv[1:], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""


def help_and_modules(*arguments):
    command = [sys.executable, "-c", RUN_THEN_MODULES, *arguments, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, set(done.stderr.split())


def test_help_lists_every_command_and_imports_nothing_heavy():
    text, modules = help_and_modules()
    commands = "demo init peers check serve jobs console analyze evaluate models train experiment"
    assert set(commands.split()) <= set(text.split())
    heavy = "cv2 fastapi keras numpy onnxruntime pydantic pydicom sqlalchemy tensorflow"
    assert not modules & set(heavy.split())


def test_serve_imports_no_training_code():
    assert "kubnode.training" not in help_and_modules("serve")[1]


def test_version_is_printed():
    assert CliRunner().invoke(app, ["--version"]).output == f"kubnode {__version__}\n"


def test_an_unknown_command_is_named():
    result = CliRunner().invoke(app, ["anlyze"])
    assert result.exit_code == 2
    assert "No such command 'anlyze'" in result.output


def test_a_demo_that_cannot_write_says_so_in_one_line(tmp_path):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(app, ["demo", "--out", str(tmp_path / "file" / "out")])
    assert result.exit_code == 1
    [line] = result.output.splitlines()
    assert line.startswith(f"Error: {tmp_path / 'file' / 'out'}") and line.endswith(": Not a directory")


def test_listing_jobs_imports_no_imaging_or_web_library(tmp_path):
    command = [sys.executable, "-c", RUN_THEN_MODULES, "jobs", "list"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "No job matches" in done.stdout
    assert not set(done.stderr.split()) & {"fastapi", "numpy", "pydicom", "pynetdicom"}
