"""Whether the database and the disk can be used, and what a node that has run there has to report."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import RowMapping, select
from sqlalchemy.exc import SQLAlchemyError

from kubnode.admin.checks.peers import now_admitted
from kubnode.admin.checks.result import CheckResult, Grade
from kubnode.admin.status import HOUR_S, live_processes
from kubnode.config import RESULTS_FOLDER, Config, ConfigError
from kubnode.queue.deliveries import peers_awaited
from kubnode.store.database import describe, open_store_for_command
from kubnode.store.tables import Now, rejections

REJECTIONS_SHOWN = 5
COMFORTABLE_MIB = 5 * 1024


@dataclass(frozen=True)
class DatabaseCheck:
    verdict: CheckResult
    processes: tuple[RowMapping, ...] = ()  # that are alive
    rejections: tuple[RowMapping, ...] = ()  # the latest
    forgotten: tuple[str, ...] = ()  # peers that results wait for, and that the settings no longer have


def check_database(config: Config) -> DatabaseCheck:
    recent = select(rejections).where(rejections.c.last_at > Now() - HOUR_S)
    recent = recent.order_by(rejections.c.last_at.desc()).limit(REJECTIONS_SHOWN)
    try:
        with open_store_for_command(config.node) as store, store.reading() as connection:
            url = store.engine.url
            forgotten = tuple(sorted(peers_awaited(store) - {RESULTS_FOLDER, *config.peers}))
            running, rejected = (
                tuple(live_processes(connection)),
                tuple(connection.execute(recent).mappings()),
            )
    except (ConfigError, SQLAlchemyError) as error:
        cause = str(error) if isinstance(error, ConfigError) else describe(error)
        advice = (
            "Check that Postgres runs, and the user, password and name in node.database."
            if config.node.database
            else "Run this as the node's own user, and check node.data_dir."
        )
        return DatabaseCheck(CheckResult(Grade.FAIL, "database", f"{cause.rstrip('.')}. {advice}"))
    place = f"Postgres, {url.database} on {url.host or 'this machine'}"
    text = place if config.node.database else f"SQLite, in {config.node.data_dir}"
    return DatabaseCheck(CheckResult(Grade.OK, "database", text), running, rejected, forgotten)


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
    if free_mib < reserve_mib + COMFORTABLE_MIB:
        return CheckResult(Grade.NOTE, "disk", f"{text}, which a few CT studies would fill. {advice}")
    return CheckResult(Grade.OK, "disk", text)


def recent_trouble(config: Config, database: DatabaseCheck) -> Iterator[CheckResult]:
    for process in database.processes:
        for fault in process["faults"]:
            yield CheckResult(
                Grade.NOTE, "running node", f"Process {process['pid']} on {process['host']}: {fault}"
            )
    for name in database.forgotten:
        advice = f"Add it again to send them, or cancel them with `kubnode peers remove {name}`."
        yield CheckResult(
            Grade.NOTE, f"peer {name}", f"Results wait for it, and it is not in the settings. {advice}"
        )
    for row in database.rejections:
        call = f'"{row["calling_ae"]}" at {row["address"]} called "{row["called_ae"]}" within the last hour.'
        sentences = filter(None, (call, row["reason"], now_admitted(config, row)))
        yield CheckResult(Grade.NOTE, "rejected", " ".join(sentences))
