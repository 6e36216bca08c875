from concurrent.futures import ThreadPoolExecutor

import pytest

from kubnode.config import ConfigError, load_config, why_read_only
from kubnode.config.edit import add_peer, remove_peer, set_silent, update_peer

SETTINGS = """\
# Ward 3's node.
[node]
host = "0.0.0.0"  # every address

# The main archive.
[peers.PACS]
ae_title = "PACS"
host = "192.0.2.1"
port = 104  # ask Röntgen IT

# The old archive.
[peers.old]  # until March
ae_title = "OLD"
host = "192.0.2.2"
port = 104

# Ours.
[model]
threshold = 0.5
"""
VNA = {"ae_title": "VNA", "host": "192.0.2.3", "port": 104, "results": ("sc",), "allow_from": None}
A, B = (f'ae_title = "{title}", host = "{title}.example", port = 104' for title in "AB")
SPELLINGS = {
    "inline peers": f"[peers]\na = {{ {A} }}\nb = {{ {B} }}\n",
    "all inline": f"node = {{ port = 104 }}\npeers = {{ a = {{ {A} }}, b = {{ {B} }} }}\n",
    "dotted": "node.port = 104\n"
    + "".join(f"peers.{name}.{pair}\n" for name, keys in (("a", A), ("b", B)) for pair in keys.split(", ")),
    "apart, no last newline": f"[peers.a]\n{A}\n[node]\nport = 104\n[peers.b]\n{B}".replace(", ", "\n"),
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "kubnode.toml").write_text(SETTINGS)
    return tmp_path / "kubnode.toml"


def test_a_new_peer_is_added_and_nothing_else_changes(file):
    assert add_peer(file, "vna", VNA) == load_config(file)
    added = '\n[peers.vna]\nae_title = "VNA"\nhost = "192.0.2.3"\nport = 104\nresults = ["sc"]\n'
    assert file.read_text() == SETTINGS + added


def test_an_edit_keeps_each_comment_in_its_place(file):
    update_peer(file, "pacs", {"port": 4242, "paused": True, "tls": None})
    set_silent(file, True)
    expected = SETTINGS.replace("104  # ask Röntgen IT\n", "4242  # ask Röntgen IT\npaused = true\n")
    assert file.read_text() == expected.replace("address\n", "address\nsilent = true\n")
    assert not update_peer(file, "pacs", {"paused": None}).peers["pacs"].paused


COMMENTED = """\
[peers.a]
ae_title = "A#1"
host = "192.0.2.1"
port = 104
allow_from = [  # its nodes
  "192.0.2.1",  # first
  # The standby:
  "192.0.2.2",  # second
]  # ask IT
paused = false  # for upgrades
"""


def test_the_comments_of_a_list_and_a_pause_are_kept(file):
    file.write_text(COMMENTED)
    for paused in (True, None):
        update_peer(file, "a", {"paused": paused})
    assert file.read_text() == COMMENTED
    for sources in (["192.0.2.1", "192.0.2.2", "192.0.2.3"], ["192.0.2.1", "192.0.2.3"], ["192.0.2.9"], None):
        assert update_peer(file, "a", {"allow_from": sources}).peers["a"].sources == tuple(
            sources or ["192.0.2.1"]
        )
        for comment in ("# its nodes", "# first", "# The standby:", "# second", "# ask IT"):
            assert file.read_text().count(comment) == 1, file.read_text()
        assert "192.0.2.1" not in (sources or ()) or '"192.0.2.1",  # first' in file.read_text()


@pytest.mark.parametrize(
    "rules",
    [
        "",
        'skip.station = ["X"]  # why\nskip.description = ["D"]\n',
        'skip.station = ["X"]  # why\n',
        'skip = { station = ["X"] }  # why\n',
        '[peers.old.skip]\nstation = ["X"]  # why\n',
    ],
)
def test_rules_are_edited_however_they_are_written(file, rules):
    file.write_text(SETTINGS.replace("\n# Ours.", f"{rules}\n# Ours."))
    update_peer(file, "old", {"skip.station": None, "skip.description": None})
    changes = {
        "skip.body_part": ["HIP"],
        "skip.description": ["*hip*"],
        "only.station": ["A"],
        "paused": True,
    }
    old = update_peer(file, "old", changes).peers["old"]
    assert old.skip.model_dump() == {"description": ("*hip*",), "body_part": ("HIP",), "station": ()}
    assert old.only.station == ("A",) and old.paused
    assert "# Ours.\n[model]" in file.read_text() and ("# why" in file.read_text()) == bool(rules)
    assert list(remove_peer(file, "old").peers) == ["pacs"] and "# Ours.\n[model]" in file.read_text()


def test_removing_a_peer_keeps_the_comment_above_the_next_table(file):
    assert list(remove_peer(file, "OLD").peers) == ["pacs"]
    assert (
        file.read_text()
        == SETTINGS[: SETTINGS.index("[peers.old]")] + "\n# Ours.\n[model]\nthreshold = 0.5\n"
    )


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_way_of_writing_a_table_can_be_edited(file, spelling):
    file.write_text(SPELLINGS[spelling])
    update_peer(file, "b", {"port": 105, "paused": True, "skip.station": ["X"], "skip.body_part": ["Y"]})
    add_peer(file, "vna", VNA | {"only.station": ["Z"]})
    remove_peer(file, "a")
    set_silent(file, True)
    config = load_config(file)
    assert {name: (peer.port, peer.paused) for name, peer in config.peers.items()} == {
        "b": (105, True),
        "vna": (104, False),
    }
    assert config.node.silent
    assert (config.peers["b"].skip.station, config.peers["vna"].only.station) == (("X",), ("Z",))


def test_line_endings_access_and_a_link_survive(file):
    file.write_bytes(SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"))
    file.chmod(0o640)
    link = file.with_name("link.toml")
    link.symlink_to(file)
    add_peer(link, "vna", VNA)
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o640
    assert b"[peers.vna]\r\n" in file.read_bytes() and b"\n" not in file.read_bytes().replace(b"\r\n", b"")
    assert sorted(path.name for path in file.parent.iterdir()) == ["kubnode.toml", "link.toml"]


def test_text_with_quotes_stays_text(file):
    title = "A\"]#'{x}"
    assert add_peer(file, "vna", VNA | {"ae_title": title}).peers["vna"].ae_title == title


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: add_peer(file, "Old", VNA), "peers.Old: there is already a peer"),
        (lambda file: add_peer(file, 'a"]\n[node', VNA), "a peer's name takes"),
        (lambda file: add_peer(file, "", VNA), "a peer's name takes"),
        (lambda file: add_peer(file, "vna", VNA | {"ae_title": "V" * 17}), "peers.vna.ae_title: .* has 17"),
        (lambda file: add_peer(file, "vna", VNA | {"tls": True}), r"peers.vna.tls: .* under \[tls\]"),
        (lambda file: update_peer(file, "old", {"port": 0}), "peers.old.port: should be greater"),
        (lambda file: update_peer(file, "vna", {"port": 1}), "peers.vna: there is no such peer"),
        (lambda file: remove_peer(file, "vna"), "peers.vna: there is no such peer"),
    ],
)
def test_a_bad_change_is_named_and_not_written(file, change, message):
    with pytest.raises(ConfigError, match=message):
        change(file)
    assert file.read_text() == SETTINGS


def test_a_peer_that_is_needed_is_not_removed(file):
    update_peer(file, "old", {"results_to": ["pacs"]})
    with pytest.raises(ConfigError, match=r"change peers\.old\.results_to first"):
        remove_peer(file, "pacs")
    remove_peer(file, "old")
    with pytest.raises(ConfigError, match="this is its last"):
        remove_peer(file, "pacs")


def test_a_read_only_file_is_left_alone(file):
    assert why_read_only(file) is None
    file.chmod(0o444)
    with pytest.raises(ConfigError, match="is read-only"):
        set_silent(file, True)
    with pytest.raises(ConfigError, match="kubnode init"):
        set_silent(None, True)
    assert file.read_text() == SETTINGS


def test_a_change_that_the_environment_would_undo_is_refused(file, monkeypatch):
    monkeypatch.setenv("KUBNODE_NODE__SILENT", "false")
    monkeypatch.setenv("KUBNODE_PEERS__OLD__PORT", "105")
    with pytest.raises(ConfigError, match="KUBNODE_NODE__SILENT"):
        set_silent(file, True)
    with pytest.raises(ConfigError, match="KUBNODE_PEERS__OLD__PORT"):
        update_peer(file, "old", {"port": 106})
    with pytest.raises(ConfigError, match="KUBNODE_PEERS__OLD__PORT"):
        remove_peer(file, "old")
    assert update_peer(file, "old", {"port": 105, "paused": True}).peers["old"].paused
    assert "105" not in file.read_text()


def test_changes_made_at_once_are_all_kept(file):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: add_peer(file, f"p{n}", VNA | {"ae_title": f"P{n}"}), range(8)))
    assert len(load_config(file).peers) == 10
