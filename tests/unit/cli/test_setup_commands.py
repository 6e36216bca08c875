"""`kubnode init` and `kubnode peers`."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kubnode.config import load_config

FILE = Path("kubnode.toml")
PACS = "--ae-title PACS --host 192.0.2.10 --port 104"


def test_with_no_answers_the_node_is_local_and_its_file_private(kubnode):
    assert "kubnode peers add" in kubnode("init")
    config = load_config(FILE)
    assert config.node == load_config().node.model_copy(
        update={"max_study_age_days": 30, "keep_trial_days": 90}
    )
    assert FILE.stat().st_mode & 0o777 == 0o600


def test_the_keys_in_comments_are_real_and_show_their_defaults(kubnode):
    kubnode("init")
    before = load_config(FILE).model_dump()
    text, count = re.subn(r"^# (?!database)(\w+ = )", r"\1", FILE.read_text(), flags=re.MULTILINE)
    FILE.write_text(text)
    assert count == 5 and load_config(FILE).model_dump() == before


def test_options_set_everything(kubnode):
    pacs = PACS.replace("--", "--pacs-")
    printed = kubnode(f"""init --config 'my site.toml' --ae-title 'A"$x' --data-dir Dätä {pacs} --silent""")
    config = load_config(Path("my site.toml"))
    node = config.node
    assert (node.ae_title, node.host, node.silent, node.data_dir.name) == ('A"$x', "0.0.0.0", True, "Dätä")
    assert config.routes("pacs") == {"pacs": ["sc", "seg", "sr"]}
    assert "kubnode check --config 'my site.toml'" in printed


def test_a_typed_folder_starts_where_the_command_is_run(kubnode, tmp_path):
    Path("etc").mkdir()
    kubnode("init --config etc/kubnode.toml --data-dir data")
    assert load_config(Path("etc/kubnode.toml")).node.data_dir == tmp_path / "data"


def test_at_a_terminal_it_asks_and_asks_again_after_a_mistake(tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"RADIOLOGY-ARCHIVE-01\nSTONES\n\n\ny\nPACS\npacs:104\nlocalhost\nten\n 104 \ny\n")
    command = [sys.executable, "-m", "kubnode", "init"]
    done = subprocess.run(command, stdin=terminal, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    os.close(keyboard)
    os.close(terminal)
    assert "has 20 characters; DICOM allows 16" in done.stdout and "kept for 90 days" in done.stdout
    config = load_config(tmp_path / FILE)
    node = config.node
    assert (node.ae_title, node.host, node.port, node.silent) == ("STONES", "127.0.0.1", 11112, True)
    assert (config.peers["pacs"].host, config.peers["pacs"].port) == ("localhost", 104)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ae-title RADIOLOGY-ARCHIVE-01", 'node.ae_title: "RADIOLOGY-ARCHIVE-01" has 20 characters'),
        ("--port 70000", "node.port: should be less"),
        ("--host 0.0.0.0", "would admit anyone"),
        ("--pacs-host pacs", "the PACS also needs --pacs-ae-title and --pacs-port"),
        ("--config absent/kubnode.toml", "absent/kubnode.toml cannot be written: No such file"),
    ],
)
def test_a_mistake_gets_one_line_and_no_file(kubnode, tmp_path, options, message):
    [line] = kubnode(f"init {options}", 1).splitlines()
    assert message in line and not list(tmp_path.iterdir())


def test_a_file_is_replaced_only_when_forced(kubnode):
    FILE.write_text("# mine")
    assert "--force" in kubnode("init", 1) and FILE.read_text() == "# mine"
    kubnode("init --force")
    assert load_config(FILE).node.max_study_age_days == 30


def test_peers_are_added_listed_and_removed(kubnode, tmp_path):
    assert "kubnode init" in kubnode(f"peers add pacs {PACS}", 1)
    kubnode("init")
    first = FILE.read_text()
    assert "pacs cannot send to it from another machine" in kubnode(f"peers add pacs {PACS} --results sc,sr")
    room = "--ae-title CR1 --allow-from 192.0.2.0/28 --allow-from ::1 --results-to pacs"
    assert "will listen on 0.0.0.0" in kubnode(f"peers add Room1 {room} --listen 0.0.0.0")

    assert [line.split() for line in kubnode("peers list").splitlines()[1:]] == [
        ["pacs", "PACS", "192.0.2.10:104", "sc,sr", "192.0.2.10", "pacs"],
        ["room1", "CR1", "-", "-", "192.0.2.0/28,::1", "pacs"],
    ]
    assert "only sends" in kubnode("peers echo room1", 1)
    assert "the peers are: pacs, room1" in kubnode("peers echo vna", 1)
    assert "the results of room1 go to it" in kubnode("peers remove pacs", 1)
    kubnode("peers remove room1")
    assert [peer["name"] for peer in json.loads(kubnode("peers list --json"))] == ["pacs"]
    assert FILE.read_text().startswith(first.replace('\nhost = "127.0.0.1"', '\nhost = "0.0.0.0"'))
    assert list(tmp_path.iterdir()) == [tmp_path / FILE]
