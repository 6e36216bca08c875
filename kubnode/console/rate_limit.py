"""The limit on guessing a password or a token."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil
from time import monotonic


class RateLimited(Exception):
    def __init__(self, wait_s: int) -> None:
        super().__init__(f"Too many wrong tries. Wait {wait_s} s, then try again.")
        self.headers = {"Retry-After": str(wait_s)}


@dataclass
class RateLimit:
    """Each address has a few wrong guesses in any minute. Past that, not even a right one is looked at."""

    allowed: int = 5
    window_s: float = 60
    clock: Callable[[], float] = monotonic
    _wrong: deque[tuple[float, str]] = field(default_factory=deque)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def judge(self, address: str, is_right: Callable[[], bool]) -> bool:
        # One at a time, so that a burst cannot outrun the count, nor take the cores from the analysis.
        with self._lock:
            now = self.clock()
            while self._wrong and self._wrong[0][0] <= now - self.window_s:
                self._wrong.popleft()
            times = [at for at, guesser in self._wrong if guesser == address]
            if len(times) >= self.allowed:
                raise RateLimited(ceil(times[0] + self.window_s - now))
            if is_right():
                return True
            self._wrong.append((now, address))
            return False
