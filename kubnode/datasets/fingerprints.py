"""Recognising a film again after it has been converted, resized or windowed.

Bundles store fingerprints, so the functions below must never change.
"""

from collections.abc import Iterable

import numpy as np

from kubnode.findings import Film, Volume

_GRID = 64
_FREQUENCIES = np.arange(8, 24)  # coarser ones are alike in all abdomens; finer ones are lost to JPEG
_BITS = len(_FREQUENCIES) ** 2
_MAX_DIFFERENT_BITS = 56  # unrelated abdomens differ in about 128, with a standard deviation of 10


def fingerprint(film: Film) -> str:
    """The signs of 256 cosine coefficients, in hexadecimal. No picture can be made from them.

    Two copies of one film may differ in a few bits: compare them through `KnownFilms`.
    """
    (rows, heights), (columns, widths) = map(_cells, film.shape)
    strips = np.stack(
        [film.pixels[top : top + height].sum(axis=0) for top, height in zip(rows, heights, strict=True)]
    )
    means = np.add.reduceat(strips, columns, axis=1) / np.outer(heights, widths)
    # The taper quietens collimator edges, which different films share.
    centres = (np.arange(_GRID) + 0.5) / _GRID
    basis = np.cos(np.pi * np.outer(_FREQUENCIES, centres)) * np.sin(np.pi * centres)
    return np.packbits(basis @ (means - means.mean()) @ basis.T > 0).tobytes().hex()


def series_fingerprint(volume: Volume) -> str:
    """That of its view from the front, which other reconstructions of the same span share."""
    return fingerprint(Film((volume.hu.mean(axis=1) + 1024).astype(np.uint16) * 16))


class KnownFilms:
    """`fingerprint in KnownFilms(...)` is true for another copy of a known film, or its negative."""

    def __init__(self, fingerprints: Iterable[str]) -> None:
        self._known = [int(known, 16) for known in fingerprints]

    def __contains__(self, fingerprint: str) -> bool:
        bits = int(fingerprint, 16)
        distances = ((bits ^ known).bit_count() for known in self._known)
        return any(min(distance, _BITS - distance) <= _MAX_DIFFERENT_BITS for distance in distances)


def _cells(length: int) -> tuple[list[int], list[int]]:
    """Where each cell of the grid starts along one axis, and its length."""
    starts = np.arange(_GRID) * length // _GRID
    return starts.tolist(), np.maximum(np.diff(starts, append=length), 1).tolist()
