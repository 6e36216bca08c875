"""Whether the database and the disk can be used, and the problems that the node has recorded."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import RowMapping
from sqlalchemy.exc import SQLAlchemyError

from kubnode.admin.callers import RejectedCaller, list_rejected
from kubnode.admin.checks import CheckResult, Grade
from kubnode.admin.status import HOUR_S, live_processes
from kubnode.config import RESULTS_FOLDER, Config, ConfigError
from kubnode.queue.deliveries import peers_with_unsent_results
from kubnode.store.database import OLDEST_SQLITE, describe, open_store_for_command

REJECTIONS_SHOWN = 5
LOW_DISK_MIB = 5 * 1024


@dataclass(frozen=True)
class DatabaseCheck:
    result: CheckResult
    processes: Sequence[RowMapping] = ()  # that are alive
    rejected: Sequence[RejectedCaller] = ()  # the latest
    unknown_peers: Sequence[str] = ()  # that results wait for, and that have no address in the settings


def check_database(config: Config) -> DatabaseCheck:
    try:
        with open_store_for_command(config.node) as store:
            url = store.engine.url
            receivers = [name for name, peer in config.peers.items() if peer.can_receive]
            unknown_peers = sorted(peers_with_unsent_results(store) - {RESULTS_FOLDER, *receivers})
            rejected = list_rejected(store, config, within_s=HOUR_S, limit=REJECTIONS_SHOWN)
            with store.reading() as connection:
                running = live_processes(connection)
    except (ConfigError, SQLAlchemyError) as error:
        cause = str(error) if isinstance(error, ConfigError) else describe(error)
        text = f"{cause.rstrip('.')}."
        if config.node.database:
            text += " Check that Postgres runs, and the user, password and name in node.database."
        elif sqlite3.sqlite_version_info >= OLDEST_SQLITE:  # that error has its own advice
            text += " Run this as the node's own user, and check node.data_dir."
        return DatabaseCheck(CheckResult(Grade.FAIL, "database", text))
    place = f"Postgres, {url.database} on {url.host or 'this machine'}"
    text = place if config.node.database else f"SQLite, in {config.node.data_dir}"
    return DatabaseCheck(CheckResult(Grade.OK, "database", text), running, rejected, unknown_peers)


def check_disk(config: Config) -> CheckResult:
    data_dir, reserve_mib = config.node.data_dir, config.limits.free_disk_mib
    folder = next(each for each in (data_dir, *data_dir.parents) if os.access(each, os.F_OK))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        fault = "this user cannot write to it" if folder.is_dir() else "it is not a folder"
        advice = "Give the node's user a folder of its own, and name it in node.data_dir."
        return CheckResult(Grade.FAIL, "disk", f"{folder}: {fault}. {advice}")
    free_mib = shutil.disk_usage(folder).free / 2**20
    text = f"{free_mib / 1024:.1f} GiB free under {data_dir}"
    advice = "Free some space, lower node.keep_days, or move node.data_dir."
    if free_mib <= reserve_mib:
        refusal = f"under the {reserve_mib} MiB of limits.free_disk_mib, so images would be refused"
        return CheckResult(Grade.FAIL, "disk", f"{text}, which is {refusal}. {advice}")
    if free_mib < reserve_mib + LOW_DISK_MIB:
        return CheckResult(Grade.NOTE, "disk", f"{text}, which a few CT studies would fill. {advice}")
    return CheckResult(Grade.OK, "disk", text)


def recent_problems(database: DatabaseCheck) -> Iterator[CheckResult]:
    for process in database.processes:
        for fault in process["faults"]:
            yield CheckResult(
                Grade.NOTE, "running node", f"Process {process['pid']} on {process['host']}: {fault}"
            )
    for name in database.unknown_peers:
        advice = f"Put it back to send them, or cancel them with `kubnode peers remove {name}`."
        yield CheckResult(
            Grade.NOTE,
            f"peer {name}",
            f"Results wait for it, and its address is not in the settings. {advice}",
        )
    for caller in database.rejected:
        row = caller.rejection
        call = f'"{row["calling_ae"]}" at {row["address"]} called "{row["called_ae"]}" within the last hour.'
        sentences = filter(None, (call, row["reason"], caller.now_admitted, caller.now_rejected))
        yield CheckResult(Grade.NOTE, "rejected", " ".join(sentences))
