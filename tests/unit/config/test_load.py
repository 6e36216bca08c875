import re
from pathlib import Path

import pytest

from kubnode.config import RESULTS_FOLDER, ConfigError, Peer, load_config

MANUAL = Path(__file__).parents[3] / "docs" / "configuration.md"
SETTINGS = """
[node]
ae_title = "KUBNODE"
host = "0.0.0.0"
data_dir = "data"

[console]
port = 8112

[model]
kub = "bundles/kub"

[peers.PACS]
ae_title = "PACS"
host = "192.0.2.1"
port = 4242
results = ["sc", "gsps"]

[peers.room1]
ae_title = "CR1"
allow_from = ["192.0.2.0/24"]
results_to = ["PACS"]
"""
PACS = '[peers.pacs]\nae_title = "PACS"\nhost = "192.0.2.1"\nport = 104\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "kubnode.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "kubnode.toml")

    return load


def test_with_no_file_the_node_is_local_and_writes_to_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config()
    assert (config.node.host, config.node.port) == ("127.0.0.1", 11112)
    assert config.node.data_dir == tmp_path / "kubnode-data"
    assert config.routes(None) == {RESULTS_FOLDER: ["sc", "seg", "sr", "gsps"]}


def test_paths_start_at_the_file(load, tmp_path):
    config = load(SETTINGS)
    assert (config.node.data_dir, config.model.kub) == (tmp_path / "data", tmp_path / "bundles/kub")


def test_results_go_back_to_the_sender_or_to_its_results_to(load):
    config = load(SETTINGS)
    assert config.routes("pacs") == config.routes("room1") == {"pacs": ["sc", "gsps"]}


def test_the_manuals_example_loads(load):
    manual = MANUAL.read_text()
    assert load(manual.split("```toml")[1].split("```")[0]).routes("room1") == {"pacs": ["sc", "seg", "sr"]}


def test_a_file_saved_by_notepad_is_the_same(load):
    assert load(SETTINGS.replace("\n", "\r\n"), "utf-8-sig") == load(SETTINGS)


def test_the_environment_overrides_single_keys(load, monkeypatch):
    monkeypatch.setenv("KUBNODE_NODE__PORT", "104")
    monkeypatch.setenv("KUBNODE_MODEL__THRESHOLD", "0.7")
    monkeypatch.setenv("KUBNODE_PEERS__PACS__RESULTS", '["sr"]')
    monkeypatch.setenv("KUBNODE_PEERS__ROOM1__AE_TITLE", "1234")
    monkeypatch.setenv("KUBNODE_PEERS__ROOM1__ALLOW_FROM", "192.0.2.7, ::1")
    config = load(SETTINGS)
    assert (config.node.port, config.node.host, config.model.threshold) == (104, "0.0.0.0", 0.7)
    assert (config.peers["pacs"].results, config.peers["pacs"].port) == (("sr",), 4242)
    assert (config.peers["room1"].ae_title, config.peers["room1"].sources) == ("1234", ("192.0.2.7", "::1"))


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("KUBNODE_NODE__PROT", "104", "node.prot: unknown key; did you mean port?"),
        ("KUBNODE_NODE__HOST", "0.0.0.0", "node.host: "),
        ("KUBNODE_PEERS__PACS__RESULTS", "sc,pdf", "peers.pacs.results: should be 'sc'"),
    ],
)
def test_a_bad_variable_is_named(load, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError) as error:
        load(PACS if "PEERS" in variable else "")
    assert str(error.value).startswith(message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            PACS.replace('"PACS"', '"RADIOLOGY-ARCHIVE-01"'),
            'peers.pacs.ae_title: "RADIOLOGY-ARCHIVE-01" has 20 characters; DICOM allows 16',
        ),
        (PACS.replace("ae_title", "aetitle"), "peers.pacs.aetitle: unknown key; did you mean ae_title?"),
        (PACS.replace('ae_title = "PACS"', ""), "peers.pacs.ae_title: this key is required"),
        (PACS.replace("192.0.2.1", "192.0.2.999"), "peers.pacs.host: '192.0.2.999' is not an IP address"),
        (PACS.replace("192.0.2.1", "pacs:104"), "peers.pacs.host: 'pacs:104' is not an IP address"),
        (PACS.replace('host = "192.0.2.1"', ""), "peers.pacs.port: a port needs a host"),
        (PACS.replace("port = 104", ""), "peers.pacs.results_to: the results of its images would go"),
        (PACS + 'results = ["pdf"]', "peers.pacs.results: should be 'sc', 'seg', 'sr' or 'gsps', not 'pdf'"),
        (PACS + 'results_to = ["vna"]', "peers.pacs.results_to: there is no peer called 'vna'"),
        (PACS + "allow_from = 192", "peers.pacs.allow_from: should be a list"),
        (PACS + PACS.replace("pacs", "twin"), 'peers.twin.ae_title: peers.pacs also calls as "PACS"'),
        (PACS + PACS.replace("pacs", "Pacs"), "peers: two of the names differ only in case"),
        (SETTINGS.replace('allow_from = ["192.0.2.0/24"]', ""), "peers.room1.allow_from: give the addresses"),
        (PACS + "silent = true", "peers.pacs.silent: this key belongs under [node]"),
        ('ae_title = "A"', "ae_title: this key belongs under [node] or [peers.NAME]"),
        ('[tls]\nca = "ca.pem"', "tls: give certificate, key and ca"),
        ('[console]\nkey = "key.pem"', "console: give both certificate and key"),
        ('[console]\napi_token = "secret"', "console.api_token: use at least 16 characters;"),
        ("[node]\nmax_study_age_days = 0", "node.max_study_age_days: should be greater than 0"),
        ("[nodes]", "nodes: unknown key; did you mean node?"),
        ('_env_file = "x"', "_env_file: unknown key"),
        ('[peers]\nae_title = "PACS"', "peers.ae_title: should be a table"),
        ('[node]\nhost = "0.0.0.0"', 'node.host: "0.0.0.0" would admit anyone'),
        ('[node]\nae_title = "KÜB"', "node.ae_title: 'KÜB' is not an AE title"),
        ("[node]\nport = 70000", "node.port: should be less than or equal to 65535, not 70000"),
        ("[model]\nthreshold = 50", "model.threshold: should be less than 1"),
        ('[model]\ndevice = "gpu"', "model.device: should be 'auto', 'cpu' or 'cuda'"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_key(load, text, message):
    with pytest.raises(ConfigError) as error:
        load(text)
    assert str(error.value).startswith(message)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("port =\u00a0104", "type its spaces again"),
        ("ae_title = \u201cPACS\u201d", "use straight ones"),
        ("```", "backticks"),
        ("host = 192.0.2.1", "in quotes"),
        ("database = postgresql://me:hunter2@db/jobs", "in quotes"),
    ],
)
def test_a_line_that_is_not_toml_gets_its_likely_cause(load, line, advice):
    with pytest.raises(ConfigError, match=f"line 2.*{advice}") as error:
        load(f"[node]\r\n{line}\r\n")
    assert "hunter2" not in str(error.value)


def test_the_manual_has_every_key():
    sections = MANUAL.read_text().split("\n## ")
    tables = {name: type(table) for name, table in load_config() if name != "peers"} | {"peers.NAME": Peer}
    for name, table in tables.items():
        [section] = [each for each in sections if each.startswith(f"`[{name}]`")]
        rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
        assert set(re.findall(r"`(\w+)[`.]", " ".join(rows))) == set(table.model_fields), name


def test_an_unreadable_file_is_named(load, tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.toml: No such file"):
        load_config(tmp_path / "absent.toml")
    with pytest.raises(ConfigError, match=r"kubnode\.toml is not valid TOML.*line 2"):
        load("[node]\nae_title = KUBNODE")
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load(SETTINGS, "utf-16")


@pytest.mark.parametrize(("table", "key"), [("node", "data_dir"), ("model", "kub")])
def test_a_home_folder_is_expanded_and_an_unknown_one_is_named(table, key, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    file = tmp_path / "kubnode.toml"
    file.write_text(f'[{table}]\n{key} = "~/mine"')
    assert getattr(getattr(load_config(file), table), key) == tmp_path / "home" / "mine"
    file.write_text(f'[{table}]\n{key} = "~no-such-user/mine"')
    with pytest.raises(ConfigError, match=f"{table}.{key}: there is no home folder for ~no-such-user"):
        load_config(file)
