"""The log: one line for each event, on standard error, with nothing about a patient."""

from __future__ import annotations

import os
import traceback
from contextlib import suppress
from pathlib import Path

import structlog

from kubnode.parallel import silence_libraries


def configure_logging(*, as_json: bool = False, errors_only: bool = False) -> None:
    """Either form escapes line breaks, so no text from a sender can forge a line."""
    silence_libraries()
    text = structlog.dev.ConsoleRenderer(colors=False, repr_native_str=True, sort_keys=False, pad_level=False)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _drop_empty_fields,
            structlog.processors.JSONRenderer() if as_json else text,
        ],
        wrapper_class=structlog.make_filtering_bound_logger("error" if errors_only else "debug"),
        logger_factory=StandardError,
    )


class StandardError:
    """A log that cannot be written, on a full disk or a closed pipe, must not stop the work."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="backslashreplace"))

    warning = error = info


def locate(error: BaseException) -> str:
    """Its type and where it was raised. Its message is left out, as it too may quote a header."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}" for frame in reversed(frames)]
    return f"{type(error).__name__} at {' < '.join(places[:8])}"


def _drop_empty_fields(logger: object, level: str, event: structlog.typing.EventDict) -> dict[str, object]:
    return {key: value for key, value in event.items() if value is not None}
