"""Plays a plan against real processes.

The receiver, worker and sender that get killed run beside one whole node. That one lives until a power cut
at the end takes them all, so that its memory can be watched, and then has to finish the work alone.
"""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import tomlkit
from sqlalchemy import ColumnElement, distinct, func, select

from benchmarks.faults.cloud import OLD_DAYS, FaultyCloud
from benchmarks.faults.databases import DATABASES
from benchmarks.faults.modalities import TITLES, TOKENS, Modalities
from benchmarks.faults.pacs import FaultyPacs
from benchmarks.faults.plan import PacsFault, Step
from benchmarks.faults.processes import Serve, Usage, usage
from benchmarks.faults.tally import KINDS, Tally
from kubnode.config import load_config
from kubnode.store.batches import associations_with_batches
from kubnode.store.database import open_store
from kubnode.store.tables import UNFINISHED, UNSENT, JobState, backfills, deliveries, events, jobs, studies
from tests.support.programs import free_port

BACKLOG = 12  # the films that may still be waiting when more are sent
PATIENCE_S = 400.0
QUIET_S = 4  # so that a CT waits about as long as a lease after the power cut


class FaultRun:
    def __init__(self, stack: ExitStack, folder: Path, database: str, seed: int, old_studies: int) -> None:
        self.kills = Counter[str]()
        self.usage: dict[str, list[Usage]] = {"node": [], "its child": []}
        self.database = stack.enter_context(DATABASES[database](folder / "kubnode-data"))
        self.pacs = FaultyPacs(free_port(), folder / "stores.csv")
        stack.callback(self.pacs.behave, PacsFault.DOWN)
        self.cloud = FaultyCloud(seed, old_studies)
        stack.callback(self.cloud.close)
        config = self._write_config(folder / "kubnode.toml")
        self.processes: dict[str, Serve] = {}
        for role in (None, "receiver", "worker", "sender"):
            name = role or "node"
            self.processes[name] = Serve(config, folder / f"{name}.log", role, free_port(), free_port())
            stack.callback(self.processes[name].close)
        self.rooms = Modalities(folder, [self.processes[name] for name in ("receiver", "node")], seed)
        stack.callback(self.rooms.close)
        self._wait("the start", lambda: all(each.is_up() for each in self.processes.values()))
        self.store = stack.enter_context(open_store(load_config(config).node))
        self.cloud.behave(PacsFault.WELL)
        start = ["backfill", "start", "old", "--peer=cloud", f"--from={OLD_DAYS[0]}", f"--to={OLD_DAYS[1]}"]
        command = [sys.executable, "-m", "kubnode", *start, f"--config={config}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def play(self, step: Step) -> None:
        victim = self.processes["worker" if step.target == "child" else step.target]
        if step.target == "child":
            self._wait("the worker's child", victim.child)
        elif not step.while_starting:
            self._wait(f"the {step.target}", victim.is_up)
        self._wait("the queue to shorten", lambda: self._count(jobs.c.state.in_(UNFINISHED)) <= BACKLOG)
        self._weigh()
        archives: dict[str, FaultyPacs | FaultyCloud] = {"pacs": self.pacs, "cloud": self.cloud}
        for archive in archives.values():
            archive.behave(step.pacs)
        shown = {name: archive.shown[step.pacs] for name, archive in archives.items()}
        self.cloud.release_a_study()
        self.rooms.send(step.films)
        if step.has_ct:
            self.rooms.scan()
            self._wait("a batch", lambda: self._has_batch() or self.rooms.have_finished(), every_s=0.01)
        time.sleep(step.delay_s / 4 if step.has_ct else step.delay_s)  # a series is soon over
        self._kill(victim, step.target)
        if step.database_outage_s:
            self.database.go_away(step.database_outage_s)
        self._wait("the rooms", self.rooms.have_finished)
        for name, archive in archives.items():
            self._wait_for_a_call(name, archive, step.pacs, shown[name])
            archive.behave(PacsFault.WELL)

    def _has_batch(self) -> bool:
        return bool(associations_with_batches(self.store.spool))

    def _wait_for_a_call(
        self, name: str, archive: FaultyPacs | FaultyCloud, mood: PacsFault, shown: int
    ) -> None:
        if mood is PacsFault.DOWN:
            failed = (deliveries.c.peer == name) & deliveries.c.reason.like("Cannot connect%")
            self._wait(f"a call to the {name}", lambda: self._count(failed))
        elif mood is not PacsFault.WELL:
            self._wait(f"a call to the {name}", lambda: archive.shown[mood] > shown)

    def finish(self) -> Tally:
        for process in self.processes.values():
            process.kill_with_children()
        node, *others = self.processes.values()
        self.processes = {"node": node}
        node.start()
        self._wait("the backfill", lambda: not self._count(backfills.c.stopped_at.is_(None)))
        self._wait("the last CT", lambda: not (self._has_batch() or self._count(studies.c.due_at > 0)))
        self._wait("the last job", lambda: not self._count(jobs.c.state.in_(UNFINISHED)))
        self._wait("the last result", lambda: not self._count(deliveries.c.state.in_(UNSENT)))
        with self.store.reading() as connection:
            done = select(jobs.c.study_uid, jobs.c.slices).where(jobs.c.state == JobState.DONE)
            analysed = connection.execute(done).tuples().all()
            jobs_done = Counter(study for study, _ in analysed)
            states = connection.execute(select(jobs.c.state, func.count()).group_by(jobs.c.state))
            again = select(func.count() - func.count(distinct(events.c.job_id)))
            return Tally(
                patients=self.rooms.patients,
                done=set(jobs_done),
                job_states=dict(states.tuples().all()),
                stores=self.pacs.stores(),
                kills=self.kills,
                films_sent_again=self.rooms.tries_again,
                attempts_lost=connection.scalars(again.where(events.c.state == JobState.RUNNING)).one(),
                orphans=sum(len(process.orphans()) for process in others),
                usage=self.usage,
                web_stores=self.cloud.stores,
                old_studies={study: jobs_done[study] for study in self.cloud.old_studies},
                slices=self.rooms.slices,
                slices_analysed=[(study, count) for study, count in analysed if study in self.rooms.slices],
                recoveries=sum(process.recoveries() for process in (node, *others)),
            )

    def _write_config(self, file: Path) -> Path:
        pacs = {"ae_title": "PACS", "host": "127.0.0.1", "port": self.pacs.port, "results": [*KINDS]}
        cloud = {"url": self.cloud.url, "results": [*KINDS]}
        rooms = {
            title.lower(): {
                **({"sender_token": TOKENS[title]} if title in TOKENS else {"ae_title": title}),
                "results_to": ["pacs", "cloud"],
            }
            for title in TITLES
        }
        node = {"quiet_s": QUIET_S} | ({"database": self.database.url} if self.database.url else {})
        peers = {"pacs": pacs, "cloud": cloud, **rooms}
        file.write_text(tomlkit.dumps({"node": node, "dicomweb": {"port": free_port()}, "peers": peers}))
        return file

    def _kill(self, victim: Serve, target: str) -> None:
        if target != "child":
            victim.kill()
            victim.start()
        elif child := victim.child():
            for pid in filter(None, (victim.child(background=True), child)):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        else:
            return
        self.kills[target] += 1

    def _weigh(self) -> None:
        node = self.processes["node"]
        if (child := node.child()) is None:
            raise RuntimeError("The whole node's child has died, and nobody killed it.")
        self.usage["node"].append(usage(node.process.pid))
        self.usage["its child"].append(usage(child))

    def _count(self, condition: ColumnElement[bool]) -> int:
        with self.store.reading() as connection:
            return connection.scalars(select(func.count()).where(condition)).one()

    def _wait(self, what: str, condition: Callable[[], object], every_s: float = 0.1) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            for name, each in self.processes.items():
                if each.process.poll() is None:
                    continue
                if each.is_up() or "cannot open the database" not in each.log():
                    raise RuntimeError(f"The {name} ended of itself:\n{each.log()[-2000:]}")
                each.start()  # as systemd would, after a start in the middle of an outage
            if time.monotonic() > deadline:
                raise RuntimeError(f"Waited {PATIENCE_S:g} s for {what}.")
            time.sleep(every_s)
