"""What release 0.2.0 wrote still opens, and what its docs show still exists. The release comes from git."""

import ast
import json
import os
import re
import subprocess
import sys
from importlib import import_module
from operator import itemgetter
from pathlib import Path
from typing import get_args
from urllib.request import urlopen

import pydicom
import pytest
import typer
from sqlalchemy import select
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.config import Config, load_config
from kubnode.report.dictation import report_text
from kubnode.service.roles import Role
from kubnode.store import tables
from tests.support.node import Archive, Node
from tests.support.programs import free_port

RELEASE = "e275f4a"
ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.xdist_group("released")  # so that 0.2.0 runs only once


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's files, with `training` and `models` where they are installed."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASE} (release 0.2.0) in the clone: run git fetch --unshallow")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    for name in ("training", "models"):
        (folder / name).rename(folder / "kubnode" / name)
    return folder


@pytest.fixture(scope="module")
def node(release, tmp_path_factory):
    """Today's node on 0.2.0's folder, once it has had the rest of the CT and finished all work."""
    folder, pacs = tmp_path_factory.mktemp("site"), Archive()
    node = Node(folder, port=free_port(), pacs=pacs.peer)
    node.file.unlink()
    script = Path(__file__).with_name("run_as_0_2_0.py")
    command = [sys.executable, "-P", script, str(node.port), str(pacs.port)]
    env = os.environ | {"PYTHONPATH": str(release)}
    old = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert old.returncode == 0, old.stdout + old.stderr

    images = sorted((folder / "inputs/ct").iterdir())
    with node.scripted(Role.RECEIVER):
        node.found = node.jobs()
        node.sender().store(images[len(images) // 2 :])
    with pacs, node.process(env=os.environ | {"KUBNODE_CONSOLE__PORT": "0"}):
        node.pacs, node.finished = pacs, {job.accession_number: job for job in node.settled(6)}
        with urlopen(re.search(r"http://[\d.:]+", node.log())[0] + "/metrics") as response:
            node.metrics = response.read().decode()
        yield node


@pytest.fixture(scope="module")
def analysed(release, node):
    """The folders that 0.2.0's and today's `kubnode analyze` wrote, both with 0.2.0's bundles."""
    found = []
    for source, bundle in ("inputs/queued.dcm", "site-model"), ("inputs/ct", release / "kubnode/models/ct"):
        command = ["-m", "kubnode", "analyze", source, "--model", bundle, "--out", "today"]
        subprocess.run([sys.executable, *command], cwd=node.folder, check=True)
        found += entries(node.folder / "today")
    (node.folder / "today/findings.json").write_text(json.dumps(found))
    return node.folder / "analysed", node.folder / "today"


def entries(folder):
    return json.loads((folder / "findings.json").read_text())


def result_uids(folder):
    return {file.name: pydicom.dcmread(file).SOPInstanceUID for file in folder.glob("*.dcm")}


def with_the_keys_of(old, new):
    """A later release may add keys."""
    if isinstance(old, dict):
        return {key: with_the_keys_of(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [with_the_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_its_config_opens(node):
    config = load_config(node.file)
    assert (config.node.port, config.peers["pacs"].port) == (node.port, node.pacs.port)
    assert config.model.kub == node.folder / "site-model"


def test_its_jobs_are_found_as_it_left_them(node):
    found = [(job.accession_number, job.state, {each.state for each in job.deliveries}) for job in node.found]
    assert found == [
        ("reviewed", "done", set()),
        ("sent", "done", {"sent"}),
        ("failed", "failed", {"sent"}),
        ("undelivered", "done", {"pending"}),
        ("queued", "queued", set()),
    ]


def test_its_waiting_work_is_finished_and_nothing_is_sent_twice(node):
    stored = sorted(each.SOPInstanceUID for each in node.pacs.stored)
    jobs = [node.finished[name] for name in ("undelivered", "queued", "arriving")]
    assert [(job.state, {each.state for each in job.deliveries}) for job in jobs] == [("done", {"sent"})] * 3
    assert stored == sorted(each.sop_instance_uid for job in jobs for each in job.deliveries)
    assert jobs[2].summary["slices"] == len(list((node.folder / "inputs/ct").iterdir()))


def test_its_finished_work_and_its_review_are_listed(node):
    result = CliRunner().invoke(app, ["jobs", "list", "--json", "--config", str(node.file)])
    listed = {job["accession_number"]: job for job in json.loads(result.stdout)}
    assert listed.keys() == {"reviewed", "sent", "failed", "undelivered", "queued", "arriving"}
    assert listed["sent"]["findings"]["model"]["name"] == "kub-site"
    assert listed["failed"]["state"] == "failed" and listed["failed"]["reason"]
    with node.store.reading() as connection:
        review = select(tables.jobs.c.review, tables.jobs.c.review_note).where(tables.jobs.c.id == 1)
        assert connection.execute(review).one() == ("missed_stone", "One more on the left.")


def findings(folder):
    """Without the stones' numbers, as ureteric stones now come first, or the result's key in file names."""
    return [
        entry
        | {
            "stones": sorted(
                ({**stone, "number": 0} for stone in entry["stones"]), key=itemgetter("row", "column")
            ),
            "outputs": [name.partition(".")[2] for name in entry["outputs"]],
        }
        for entry in entries(folder)
    ]


def test_its_bundles_give_the_same_findings(analysed):
    old, new = map(findings, analysed)
    assert all(entry["stones"] for entry in old)
    assert with_the_keys_of(old, new) == old


def test_todays_objects_reuse_none_of_its_uids(node, analysed):
    old, new = (set(result_uids(folder).values()) for folder in analysed)
    assert len(old) == len(new) and not old & new
    delivered = {each.sop_instance_uid for each in node.finished["queued"].deliveries}
    assert delivered and delivered <= new


def test_its_entries_give_a_report(analysed):
    for entry in entries(analysed[0]):
        assert " mm stone " in report_text(entry).partition("IMPRESSION")[0]


def doc(release, name):
    return (release / "docs" / f"{name}.md").read_text()


def all_docs(release):
    return "\n".join(file.read_text() for file in [release / "README.md", *release.glob("docs/*.md")])


def section(text, heading):
    return text.partition(f"\n## {heading}")[2].partition("\n## ")[0]


def first_column(text):
    """The names in backticks in the first column of its tables."""
    cells = re.findall(r"^\|([^|]*)\|.*\n(?!\|-)", text + "\n", re.MULTILINE)
    names = {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)}
    assert names
    return names


def options_by_command(command=None, path=()):
    command = command or typer.main.get_command(app)
    context = typer.Context(command)
    found = {path: {"--help", *(name for each in command.params for name in each.opts + each.secondary_opts)}}
    if hasattr(command, "list_commands"):
        for name in command.list_commands(context):
            found |= options_by_command(command.get_command(context, name), (*path, name))
    return found


def test_its_commands_and_options_exist(release):
    text, options = all_docs(release).replace("\\\n", " "), options_by_command()
    blocks = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    lines = re.findall(r"`kubnode ([^`]+)`", text) + re.findall(r"(?:^|/bin/)kubnode ([^#\n]+)", blocks, re.M)
    lines += [f"jobs {name}" for name in ("list", "show", "retry", "resend", "audit")]  # shown in a table
    lines = [line for line in lines if line != "stone finder"]  # a series description
    assert len(lines) > 80
    groups = {path[:-1] for path in options if path}
    for line in lines:
        path = ()
        for word in line.split():
            if path in groups and word[0] != "-":
                path = (*path, word)
        assert path in options and set(re.findall(r"(?<!\S)--[\w-]+", line)) <= options[path], line
    alone = set(re.findall(r"`(--[a-z-]+[a-z])[` ]", text)) - {
        "--basetemp",
        "--gpus",
        "--database",
    }  # not ours
    assert alone - set().union(*options.values()) == set()


@pytest.mark.parametrize("table", ["node", "peers.NAME", "model", "console", "tls", "limits"])
def test_its_config_keys_exist(release, table):
    settings = Config.model_fields[table.partition(".")[0]].annotation
    settings = get_args(settings)[-1] if table == "peers.NAME" else settings
    keys = first_column(section(doc(release, "configuration"), f"`[{table}]`"))
    assert keys - settings.model_fields.keys() == set()


def test_its_log_events_are_in_the_source(release):
    """The docs give some by their first words, up to a semicolon."""
    trees = [ast.parse(file.read_text()) for file in (ROOT / "kubnode").rglob("*.py")]
    texts = {str(each.value) for tree in trees for each in ast.walk(tree) if isinstance(each, ast.Constant)}
    texts |= {f"job {state}" for state in tables.JobState if "job " in texts}  # the worker's f-string
    texts |= {f"dropped: {what}" for what in texts if "dropped: " in texts}  # and ingest's
    events = first_column(section(doc(release, "operations"), "The log"))
    assert events - texts - {text.partition(";")[0] for text in texts} == set()


def test_its_metrics_are_served(release, node):
    documented = first_column(section(doc(release, "monitoring"), "Metrics")) - {"process_*"}
    served = set(re.findall(r"^# TYPE (\w+)", node.metrics, re.MULTILINE))
    assert (documented | {"process_resident_memory_bytes"}) - served == set()


def test_its_findings_keys_are_written(release, analysed):
    of_entry, _, of_stone = section(doc(release, "analyze"), "An entry").partition("| Key of a stone")
    written = entries(analysed[1])
    assert first_column(of_entry) - {key for entry in written for key in entry} == set()
    stones = [stone for entry in written for stone in entry["stones"]]
    assert first_column(of_stone) - {key for stone in stones for key in stone} == set()


def test_its_python_examples_run(release, node, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", all_docs(release), re.DOTALL)
    assert len(examples) == 2
    monkeypatch.chdir(node.folder)
    for file in Path("films").glob("*/p*.png"):  # the example's patient pattern wants a number first
        file.rename(file.with_name(file.name[1:]))
    for example in examples:
        exec(example, {})
    assert callable(import_module("kubnode.datasets").read_ct_dataset)
