"""The limit on failed attempts at a password or a token."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil
from time import monotonic


class RateLimited(Exception):
    def __init__(self, wait_s: int) -> None:
        super().__init__(f"Too many failed attempts. Wait {wait_s} s, then try again.")
        self.headers = {"Retry-After": str(wait_s)}


@dataclass
class RateLimit:
    """Each address may fail a few times in any minute. After that, even a correct attempt is refused."""

    allowed: int = 5
    window_s: float = 60
    clock: Callable[[], float] = monotonic
    _failures: deque[tuple[float, str]] = field(default_factory=deque)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def check(self, address: str, is_correct: Callable[[], bool]) -> bool:
        # One at a time, so that a burst cannot exceed the limit, or take CPU from the analysis.
        with self._lock:
            now = self.clock()
            while self._failures and self._failures[0][0] <= now - self.window_s:
                self._failures.popleft()
            times = [at for at, source in self._failures if source == address]
            if len(times) >= self.allowed:
                raise RateLimited(ceil(times[0] + self.window_s - now))
            if is_correct():
                return True
            self._failures.append((now, address))
            return False
