"""Lets long work be given up between its steps, when something more urgent comes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_asked: ContextVar[Callable[[], bool] | None] = ContextVar("is_asked", default=None)


class Interrupted(BaseException):
    """Not an `Exception`, so that nothing takes it for a fault of the image."""


@contextmanager
def interruptible(is_asked: Callable[[], bool]) -> Iterator[None]:
    token = _is_asked.set(is_asked)
    try:
        yield
    finally:
        _is_asked.reset(token)


def checkpoint() -> None:
    """Raises `Interrupted` if that is asked for. Outside `interruptible` it does nothing."""
    if (is_asked := _is_asked.get()) and is_asked():
        raise Interrupted
