"""Writes a config, a fine-tuned bundle and a data_dir into the current folder, for test_released.py.

    python run_as_0_2_0.py NODE_PORT PACS_PORT

Release 0.2.0 runs this script. Every import is of that release and its tests, so never update the names.
"""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import kubnode

CONFIG = Path("kubnode.toml").absolute()


def run(app, line):
    assert not app(line.split(), standalone_mode=False), line


def write_inputs():
    from kubnode.phantom.ct import make_ct_phantom
    from kubnode.phantom.kub import make_phantom

    Path("inputs/ct").mkdir(parents=True)
    for seed, name in enumerate(["reviewed", "sent", "failed", "undelivered", "queued"]):
        film = make_phantom(seed, spacing_mm=0.8).dataset()
        film.AccessionNumber = name
        if name == "failed":
            film.PixelData = film.PixelData[:1000]
        film.save_as(f"inputs/{name}.dcm", enforce_file_format=True)
    for number, image in enumerate(make_ct_phantom(slice_mm=5, pixel_mm=1.2).datasets()):
        image.AccessionNumber = "arriving"
        image.save_as(f"inputs/ct/{number:03}.dcm", enforce_file_format=True)


def fine_tune():
    from kubnode.training.commands import train
    from tests.support.public_phantoms import write_site_phantoms

    write_site_phantoms(Path("films"), 2)
    run(train, "kub --data films --from shipped --out site-model --mm-per-px 0.8 --steps 1 --batch-size 1")


def serve(node_port, pacs_port):
    # Its housekeeping needs APScheduler, which is no longer installed, and would have nothing to do here.
    sys.modules["kubnode.service.housekeeping"] = SimpleNamespace(housekeeping=lambda *_: nullcontext())
    from kubnode.config import load_config
    from kubnode.jobs.reviews import Verdict, save_review
    from kubnode.network.sender import Sender
    from kubnode.service.analyst import Analyst
    from kubnode.service.child import load_configured
    from kubnode.service.node import running_node
    from kubnode.service.roles import Role
    from tests.support.jobs import list_jobs
    from tests.support.node import Archive, send_bytes
    from tests.support.programs import wait_until

    def send(name, until=lambda job: True):
        assert send_bytes(Path(f"inputs/{name}.dcm"), node_port, "PACS").Status == 0
        wait_until(lambda: until(list_jobs(node.store)[-1]), name, 120)

    config, pacs = load_config(CONFIG), Archive()
    pacs.port = pacs_port
    with running_node(config, list(Role), Analyst(partial(load_configured, config.model), "cpu")) as node:
        send("reviewed", lambda job: job.settled)
        assert save_review(node.store, 1, Verdict.MISSED_STONE, "One more on the left.", "a reader")
        CONFIG.write_text(CONFIG.read_text().replace("silent = true", "silent = false"))
        wait_until(lambda: not node.config().node.silent, "the trial to end")
        with pacs:
            send("sent", lambda job: job.settled)
            send("failed", lambda job: job.settled)
        send("undelivered", lambda job: job.state == "done")
    with running_node(load_config(CONFIG), [Role.RECEIVER], None) as node:
        send("queued")
        images = sorted(Path("inputs/ct").iterdir())
        sender = Sender(calling_ae="PACS", called_ae="KUBNODE", host="127.0.0.1", port=node_port)
        assert {answer.verdict.name for answer in sender.store(images[: len(images) // 2])} == {"STORED"}


def main(node_port, pacs_port):
    from kubnode.cli import app

    assert kubnode.__version__ == "0.2.0" and "release" in Path(kubnode.__file__).parts[-3]
    pacs = f"--pacs-ae-title PACS --pacs-host 127.0.0.1 --pacs-port {pacs_port}"
    run(app, f"init --silent --port {node_port} {pacs}")
    CONFIG.write_text(CONFIG.read_text().replace("\n[model]\n", '\n[model]\nkub = "site-model"\n'))
    write_inputs()
    fine_tune()
    run(app, "analyze inputs/queued.dcm inputs/ct --model site-model --out analysed")
    serve(node_port, pacs_port)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
