import json
import os
import socket
import sqlite3
from pathlib import Path

from pynetdicom.sop_class import KeyObjectSelectionDocumentStorage, SegmentationStorage, Verification

from kubnode.admin.checks.peers import check_callers
from kubnode.admin.checks.storage import check_database, recent_problems
from kubnode.config import Config, load_config
from kubnode.config.edit import add_peer
from kubnode.store.contacts import record_rejection
from kubnode.store.database import open_store
from tests.support.jobs import analyse
from tests.support.node import Archive, Node, peer
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port


def archive(title, **options):
    made = Archive(title, **options)
    made.entity.add_supported_context(Verification)
    return made


def results(printed):
    return {each["subject"]: f"{each['grade']} {each['text']}" for each in json.loads(printed)}


def test_a_healthy_node_passes_and_nothing_is_left_behind(kubnode, tmp_path):
    with archive("PACS") as pacs:
        node = Node(tmp_path, console={"port": free_port()}, pacs=pacs.peer)
        found = results(kubnode("check --json"))
        assert "answers, and accepts sc, seg, sr, gsps.\n" in kubnode("peers echo")
    assert found["query pacs"].startswith("note A backfill cannot use it.")
    assert {"settings", "KUB model", "CT model", "device", "database", "disk", "peer pacs"} <= found.keys()
    assert not pacs.stored and list(tmp_path.iterdir()) == [node.file]


def test_every_fault_is_found_in_one_run_and_each_says_how_to_fix_it(kubnode, tmp_path):
    strict = archive("STRICT")
    strict.entity.require_calling_aet = ["OTHER"]
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        archive("OLD", declines=[SegmentationStorage]) as old,
        strict,
    ):
        port = taken.getsockname()[1]
        Node(
            tmp_path,
            port=port,
            node={"database": f"postgresql://kubnode:hunter2@127.0.0.1:{free_port()}/jobs"},
            model={"ct": "absent", "device": "cuda"},
            limits={"free_disk_mib": 2**40},
            console={"port": port, "certificate": "kubnode.toml", "key": "kubnode.toml"},
            tls={"certificate": "node.pem", "key": "node.key", "ca": "ca.pem"},
            dicomweb={"port": port, "certificate": "node.pem", "key": "node.key"},
            old=old.peer,
            strict=strict.peer,
            down=peer("DOWN", free_port()),
        )
        printed = kubnode("check --json", 1)
    advice = {
        "CT model": "Fix model.ct",
        "device": "onnxruntime-gpu",
        "database": "Check that Postgres runs",
        "disk": "Free some space",
        "DICOM port": f"node.port: another program is using {port}",
        "console port": f"console.port: another program is using {port}",
        "DICOM TLS": "tls.certificate: cannot read",
        "console TLS": "PEM form",
        "STOW-RS port": f"dicomweb.port: another program is using {port}",
        "STOW-RS TLS": "dicomweb.certificate and dicomweb.key must be",
        "peer old": 'or set results = ["sc", "sr"] under [peers.old]',
        "peer strict": 'We called "STRICT" as "KUBNODE"',
        "peer down": "Check its host and port",
    }
    failed = {subject: text for subject, text in results(printed).items() if text.startswith("fail")}
    assert failed.keys() == advice.keys() and "hunter2" not in printed
    for subject, words in advice.items():
        assert words in failed[subject]


def test_query_retrieval_and_rejection_notes_are_tested_for_each_peer(kubnode, tmp_path):
    with (
        Orthanc(tmp_path / "knows", modalities={"node": ("KUBNODE", free_port())}) as knows,
        Orthanc(tmp_path / "stranger") as stranger,
        archive("OLD", declines=[KeyObjectSelectionDocumentStorage]) as old,
    ):
        Node(
            tmp_path,
            knows=peer("PACS", knows.dicom_port, withdraw=True, retrieve="get"),
            stranger=peer("OTHER", stranger.dicom_port, retrieve="move"),
            old=old.peer | {"withdraw": True},
        )
        lines = [" ".join(line.split()) for line in kubnode("peers echo", 1).splitlines()]
        assert not knows.get("/instances")
    for start, words in {
        "ok query knows": "C-FIND and C-GET",
        "ok withdraw knows": "accepts rejection notes",
        "FAIL query stranger": 'AE title "KUBNODE"',
        "note query old": "by hand",
        "FAIL withdraw old": "does not accept rejection notes",
    }.items():
        assert any(line.startswith(start) and words in line for line in lines), (start, lines)


def test_a_peer_is_added_with_rules_and_a_login_and_no_secret_is_listed(kubnode, tmp_path):
    file = Node(tmp_path).file
    rules = "--skip 'description=*hip, left*' --skip station=FRAC* --only body_part=ABDOMEN --send positive"
    kubnode(f"peers add cloud --url http://127.0.0.1:1/web --user kub {rules} --withdraw", input="hunter2\n")
    cloud = load_config(file).peers["cloud"]
    assert (cloud.skip.description, cloud.only.body_part) == (("*hip, left*",), ("ABDOMEN",))
    assert (cloud.password.get_secret_value(), cloud.send, cloud.withdraw) == ("hunter2", "positive", True)
    table, entries = kubnode("peers list"), kubnode("peers list --json")
    assert "http://127.0.0.1:1/web" in table and "skip station FRAC*" in table and "positives only" in table
    assert json.loads(entries)[0]["skip"]["station"] == ["FRAC*"] and "hunter2" not in table + entries
    assert "description, body_part or station" in kubnode("peers add x --ae-title X --skip hip", 1)


def test_a_misspelt_key_gets_one_line(kubnode):
    Path("kubnode.toml").write_text("[limits]\nassociation = 4")
    assert kubnode("check", 1) == "Error: limits.association: unknown key; did you mean associations?\n"


def test_a_node_that_no_peer_could_reach_fails():
    remote = {"pacs": {"ae_title": "PACS", "host": "192.0.2.10", "port": 104}}
    [result] = check_callers(Config(peers=remote))
    assert result.grade == "FAIL" and 'host = "0.0.0.0"' in result.text
    assert [each.grade for each in check_callers(Config(peers=remote | {"here": peer("HERE", 104)}))] == [
        "note"
    ]
    assert not list(check_callers(Config(peers=remote, node={"host": "0.0.0.0"})))


def test_a_caller_that_was_just_rejected_is_shown(tmp_path):
    config = load_config(Node(tmp_path).file)
    reason = "A node with no peers admits only callers on its own machine."
    with open_store(config.node) as store, store.engine.begin() as connection:
        record_rejection(connection, "PASC", "KUBNODE", "192.0.2.10", reason, by_settings=True)
    [result] = recent_problems(check_database(config))
    assert '"PASC" at 192.0.2.10' in result.text and result.text.endswith(reason)

    config = add_peer(config.file, "pacs", {"ae_title": "PASC", "host": "192.0.2.10", "port": 104})
    [result] = recent_problems(check_database(config))
    assert result.text.endswith("now admit these titles and this address, as peer pacs.")


def test_results_for_a_peer_deleted_by_hand_are_shown_until_it_is_removed(kubnode, tmp_path):
    config = load_config(Node(tmp_path).file)
    with open_store(config.node) as store:
        analyse(store, sender="old")
    [result] = recent_problems(check_database(config))
    assert "`kubnode peers remove old`" in result.text
    assert "cancelled 2 waiting results" in kubnode("peers remove old")
    assert not list(recent_problems(check_database(config)))
    assert "no such peer" in kubnode("peers remove old", 1)


def test_a_check_by_root_leaves_the_spool_to_the_nodes_user(tmp_path):
    config = load_config(Node(tmp_path).file)
    with open_store(config.node) as store:
        store.spool.incoming.rmdir()  # as in the spool of an earlier version
    owner = 12345 if os.geteuid() == 0 else os.geteuid()
    os.chown(store.spool.root.parent, owner, -1)
    assert check_database(config).result.grade == "ok"
    assert store.spool.incoming.stat().st_uid == owner


def test_an_old_sqlite_is_named_without_advice_about_the_user(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    result = check_database(load_config(Node(tmp_path).file)).result
    assert result.grade == "FAIL" and "SQLite 3.7.17" in result.text and "own user" not in result.text
