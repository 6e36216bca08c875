"""The process that decodes images for readers, and outlines what they click.

It starts when a reader first needs it, and ends when it has been idle for a while. The console imports this
module too, so the pixel libraries are imported inside the functions.
"""

from __future__ import annotations

import multiprocessing
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import structlog

from kubnode.dicom.memory import is_lack_of_memory
from kubnode.geometry import Orientation, Outline
from kubnode.parallel import follow_parent, silence_libraries
from kubnode.service.inference_process import DEADLINE_S, SLICE_S
from kubnode.service.logs import locate

if TYPE_CHECKING:
    from kubnode.dicom.read.ct.stacks import StackRecord
    from kubnode.pipeline.models import Models
    from kubnode.pipeline.viewing import ViewedFilm, ViewedSeries

IDLE_S = 600
KEPT_BYTES = 512 * 2**20  # of decoded images; the latest is kept whatever its size

Reply = TypeVar("Reply")

log = structlog.get_logger()


@dataclass(frozen=True)
class Source:
    """The images of one job."""

    files: tuple[Path, ...]
    stacks: Sequence[StackRecord]
    is_ct: bool
    pixels_digest: str | None  # as they were analysed
    orientation: Orientation | None  # of a film; a result of 0.2.0 did not keep it
    kub_bundle: Path | None
    ct_bundle: Path | None


class NotShown(Exception):
    """The first argument is a sentence for the reader."""


class ViewingProcess:
    """Each method raises NotShown. After a crash, the next call gets a fresh process."""

    def __init__(self) -> None:
        self._process: BaseProcess | None = None
        self._pipe: Connection | None = None
        self._closed = False
        self._lock = threading.Lock()

    def layout(self, source: Source) -> dict[str, Any]:
        return self._call(_layout, source)

    def pixels(self, source: Source, slices: slice) -> bytes:
        return self._call(_pixels, source, slices)

    def outline(self, source: Source, index: int, row: int, column: int) -> Outline | None:
        """The place is on the source's own pixels."""
        return self._call(_outline, source, index, row, column)

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _call(self, function: Callable[..., Reply], source: Source, *arguments: object) -> Reply:
        with self._lock:
            for _ in range(2):  # the process may have been ending as it was called
                pipe = self._connect()
                with suppress(EOFError, OSError):
                    pipe.send((function, source, *arguments))
                    if pipe.poll(DEADLINE_S + SLICE_S * len(source.files)):
                        reply = pipe.recv()
                        break
                    self._kill()
                    raise NotShown("Reading the image took too long.")
                self._kill()
            else:
                log.error("the viewing process crashed")
                raise NotShown("The image's decoder crashed, or ran out of memory.")
        if isinstance(reply, NotShown):
            if reply.args[1:]:
                log.error("unexpected fault", task="viewing", error=reply.args[1])
            raise NotShown(reply.args[0])
        return cast("Reply", reply)

    def _connect(self) -> Connection:
        if self._closed:
            raise NotShown("The node is stopping.")
        if self._pipe is None or self._process is None or not self._process.is_alive():
            if self._pipe is not None:
                self._pipe.close()
            context = multiprocessing.get_context("spawn")  # not fork: this process has threads
            self._pipe, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,))
            with theirs:
                process.start()
            self._process = process
        return self._pipe

    def _kill(self) -> None:
        if process := self._process:
            process.kill()
            process.join()


def _serve(parent: Connection) -> None:
    follow_parent()
    silence_libraries()
    from kubnode.dicom.read.errors import OutOfScope, Unreadable
    from kubnode.inference.bundle import BundleError

    with suppress(EOFError, ConnectionError):  # the parent has gone
        while parent.poll(IDLE_S):
            function, *arguments = parent.recv()
            try:
                reply = function(*arguments)
            except (Unreadable, OutOfScope) as error:
                reply = NotShown(str(error))
            except BundleError as error:
                reply = NotShown(f"The model cannot be loaded: {error}")
            except Exception as error:  # noqa: BLE001 - the edge of the process
                cause = "ran out of memory" if is_lack_of_memory(error) else "had an internal error"
                reply = NotShown(f"The node {cause} with this image.", locate(error))
            parent.send(reply)


def _layout(source: Source) -> dict[str, Any]:
    return _image(source).layout()


def _pixels(source: Source, slices: slice) -> bytes:
    return _image(source).pixels(slices)


def _outline(source: Source, index: int, row: int, column: int) -> Outline | None:
    from kubnode.kub.model import KubModel
    from kubnode.pipeline.clicks import outline_in_series, outline_on_film
    from kubnode.pipeline.viewing import ViewedFilm

    image, models = _image(source), _models(source.kub_bundle, source.ct_bundle)
    if isinstance(image, ViewedFilm):
        assert isinstance(models.kub, KubModel)
        return outline_on_film(models.kub, image.film, row, column)
    frames = image.series.frames
    if not (index < len(frames) and row < frames[0].grid.shape[0] and column < frames[0].grid.shape[1]):
        return None
    return outline_in_series(models.ct, image.series, index, row, column)


_images: dict[tuple[Path, ...], ViewedFilm | ViewedSeries] = {}  # the last used comes last


def _image(source: Source) -> ViewedFilm | ViewedSeries:
    image = _images.pop(source.files) if source.files in _images else _read(source)
    _images[source.files] = image
    while len(_images) > 1 and sum(each.size_bytes for each in _images.values()) > KEPT_BYTES:
        del _images[next(iter(_images))]
    return image


def _read(source: Source) -> ViewedFilm | ViewedSeries:
    from kubnode.pipeline import viewing

    if source.is_ct:
        return viewing.ViewedSeries(viewing.read_series(source.files, source.stacks, source.pixels_digest))
    film, graphics = viewing.read_film(source.files[0], source.pixels_digest)
    orientation = (
        source.orientation or _models(source.kub_bundle, source.ct_bundle).kub.analyze(film).orientation
    )
    return viewing.ViewedFilm(film, orientation, graphics)


@cache
def _models(kub: Path | None, ct: Path | None) -> Models:
    from kubnode.pipeline.models import load_models

    return load_models(kub, ct, device="cpu")  # the GPU's memory is the worker's
