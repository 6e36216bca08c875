"""The node connects to its peers and its database, and to nothing else: every system call is watched."""

import os
import re
import signal
import subprocess
import urllib.request
from pathlib import Path

from sqlalchemy import make_url

from kubnode.config import load_config
from kubnode.dicom.net.scu import StoreOutcome
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import make_phantom
from kubnode.store.database import open_store
from tests.support.films import save
from tests.support.node import Archive, Node
from tests.support.postgres import postgres
from tests.support.programs import free_port, program, wait_until
from tests.support.web import TOKEN, WebServer, encoded, multipart, stow

CALLS = "connect,sendto,sendmsg,sendmmsg"  # all that can name an address to reach


def test_the_node_connects_only_to_its_peers_and_its_database(tmp_path):
    trace, log = tmp_path / "trace", tmp_path / "log"
    strace = [program("strace"), "-f", "--seccomp-bpf", "-s0", f"--trace={CALLS}", f"--output={trace}"]
    images = [make_phantom(spacing_mm=0.8).dataset(), *make_ct_phantom(slice_mm=5, pixel_mm=1.6).datasets()]
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    environment |= {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    with postgres() as server, Archive() as archive, WebServer() as cloud, log.open("w") as output:
        url, web_port = server("watched"), free_port()
        node = Node(
            tmp_path,
            node={"database": url, "quiet_s": 0.2},
            console={"port": 0},
            dicomweb={"port": web_port},
            pacs=archive.peer,
            cloud={"url": cloud.url, "token": TOKEN, "sender_token": TOKEN},
        )
        tracer = subprocess.Popen([*strace, *node.command], stderr=output, env=environment)
        try:
            console = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", node.log()), "the node", 180)[
                0
            ]
            responses = node.sender().store([save(each, tmp_path / each.SOPInstanceUID) for each in images])
            assert {response.outcome for response in responses} == {StoreOutcome.STORED}
            assert not node.sender("STRANGER").echo()
            assert stow(web_port, multipart(encoded(make_phantom(1, spacing_mm=0.8).dataset())))[0] == 200
            with open_store(load_config(node.file).node) as node.store:
                assert [job.state for job in node.settled(3)] == ["done"] * 3
            for path in ("/", "/metrics"):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(console + path).read()
        finally:
            for pid in Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text().split():
                os.kill(int(pid), signal.SIGTERM)
            tracer.wait(60)

    assert TOKEN not in node.log()
    places = re.findall(r"sa_family=AF_INET6?, sin6?_port=htons\((\d+)\).*?\"([^\"]+)\"", trace.read_text())
    assert set(places) == {
        (str(port), "127.0.0.1") for port in (archive.port, cloud.port, make_url(url).port)
    }
    # The C library asks these local services for users and host names.
    sockets = set(re.findall(r'sun_path=@?"([^"]*)"', trace.read_text()))
    assert all(path.startswith(("/var/run/nscd/", "/run/systemd/userdb/")) for path in sockets), sockets
