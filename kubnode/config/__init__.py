"""The node's settings: a TOML file, overridden by environment variables."""

from kubnode.config.file import ConfigError, why_read_only
from kubnode.config.load import load_config
from kubnode.config.peer import Peer, ResultKind, Rules
from kubnode.config.root import RESULTS_FOLDER, Config, Routes
from kubnode.config.tables import (
    ConsoleSettings,
    DicomwebSettings,
    LimitSettings,
    ModelSettings,
    NodeSettings,
    ReviewSettings,
    TlsSettings,
    as_network,
)

__all__ = [
    "RESULTS_FOLDER",
    "Config",
    "ConfigError",
    "ConsoleSettings",
    "DicomwebSettings",
    "LimitSettings",
    "ModelSettings",
    "NodeSettings",
    "Peer",
    "ResultKind",
    "ReviewSettings",
    "Routes",
    "Rules",
    "TlsSettings",
    "as_network",
    "load_config",
    "why_read_only",
]
