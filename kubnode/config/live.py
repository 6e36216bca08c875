"""The current settings: the file is read again whenever it has changed."""

from __future__ import annotations

import threading
import time
import tomllib
from pathlib import Path

import structlog

from kubnode.config import Config, ConfigError, ConsoleSettings, DicomwebSettings, ModelSettings
from kubnode.config.file import read_text
from kubnode.config.load import parse_config

SETTLE_S = 0.1  # an editor may write the file in several steps

# These are read once. Until a restart the old values are kept, since those are the ones in use.
AT_START = {
    "node": ("host", "port", "data_dir", "database", "log_format"),
    "model": tuple(ModelSettings.model_fields),
    "dicomweb": tuple(DicomwebSettings.model_fields),
    "console": tuple(key for key in ConsoleSettings.model_fields if key != "api_token"),
}

log = structlog.get_logger()

Stamp = tuple[int, ...] | None


class LiveConfig:
    """Call it for the settings. It returns the same object until the file changes."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._seen: Stamp = ()  # the file may have changed since it was first read
        self._lock = threading.Lock()
        self.fault: str | None = None  # why the file is not fully applied

    def __call__(self) -> Config:
        file = self._config.file
        if file is not None and _stamp(file) != self._seen:
            with self._lock:
                self._reload(file)
        return self._config

    def _reload(self, file: Path) -> None:
        if (stamp := _stamp(file)) == self._seen:
            return
        for _ in range(10):
            time.sleep(SETTLE_S)
            if stamp == (stamp := _stamp(file)):
                break
        try:
            config, waiting = _keep_what_needs_a_restart(self._config, self._read(file))
        except ConfigError as error:
            self.fault = f"The last edit of the settings was not applied: {error}"
            log.error("settings not reloaded; the last good ones stay in force", reason=str(error))
        else:
            self.fault = f"A restart is needed for {', '.join(waiting)}." if waiting else None
            if waiting:
                log.warning("settings wait for a restart", keys=waiting)
            if config.model_dump() != self._config.model_dump():
                self._config = config
                log.info("settings reloaded", peers=list(config.peers), silent=config.node.silent)
        self._seen = stamp

    def _read(self, file: Path) -> Config:
        text = read_text(file)
        config = parse_config(text, file)
        # A file with no key is valid, and would end a trial. A full disk or an editing mistake can leave one.
        if not any(tomllib.loads(text).values()) and config.model_dump() != self._config.model_dump():
            raise ConfigError(f"{file} is empty, or holds only comments and headings")
        return config


def _stamp(file: Path) -> Stamp:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _keep_what_needs_a_restart(old: Config, new: Config) -> tuple[Config, list[str]]:
    if old.peers and not new.peers:
        # The file may be truncated. The only change that is safe to apply is the start of a trial.
        node = old.node.model_copy(update={"silent": old.node.silent or new.node.silent})
        return old.model_copy(update={"node": node}), ["the removal of every peer"]
    tables, waiting = {}, []
    for name, keys in AT_START.items():
        before, after = getattr(old, name), getattr(new, name)
        kept = {key: getattr(before, key) for key in keys if getattr(before, key) != getattr(after, key)}
        tables[name] = after.model_copy(update=kept)
        waiting += [f"{name}.{key}" for key in kept]
    return new.model_copy(update=tables), waiting
