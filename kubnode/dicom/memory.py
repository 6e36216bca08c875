"""Tells a lack of memory, after which a retry may succeed, from a fault of the image."""

import errno
import re
from mmap import ACCESS_COPY, mmap

OUT_OF_MEMORY = "ran out of memory"  # follows "The analysis"

# NumPy, OpenCV, ONNX Runtime, CUDA, zlib, the codecs, the linker and threads each have their own words.
_WORDS = re.compile(
    r"bad.alloc|(out of|insufficient|not enough) memory|(unable to|failed to|cannot|can't) allocate"
    r"|alloc_failed|error -4 while|failed to map segment|can't start new thread|pthread_create failed",
    re.IGNORECASE,
)


def is_lack_of_memory(error: BaseException | None) -> bool:
    """Checks the error and its causes."""
    while error is not None:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        # The text of an OSError holds a file's name.
        if not isinstance(error, OSError) and _WORDS.search(str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


def raise_if_lack_of_memory(error: BaseException) -> None:
    """Call this before reporting a file as damaged."""
    if is_lack_of_memory(error):
        raise MemoryError from error


def require_memory(size_bytes: int) -> None:
    """Raise MemoryError unless the process may have this much more. No page is touched."""
    try:
        mmap(-1, size_bytes, access=ACCESS_COPY).close()
    except OSError as error:
        raise MemoryError from error
