"""Passes a request's body from the event loop to a worker thread, in few and large chunks."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from starlette.requests import ClientDisconnect, Request
from uvicorn.protocols.http.h11_impl import H11Protocol

from kubnode.dicom.net.sockets import SILENCE_S

CHUNK_BYTES = 2**20
CHUNKS_AHEAD = 2  # that are read while the thread writes to the disk


class LargeReads(H11Protocol):
    """asyncio reads 256 KiB at a time, and each read costs far more in Python than in copying."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if hasattr(transport, "max_size"):  # not with TLS
            transport.max_size = CHUNK_BYTES
        super().connection_made(transport)


@contextmanager
def reading_ahead(request: Request) -> Iterator[Iterator[bytes]]:
    """Enter it in the event loop. The chunks end early if the sender leaves or stalls, or the block ends."""
    loop, room, ready = asyncio.get_running_loop(), asyncio.Semaphore(CHUNKS_AHEAD - 1), SimpleQueue[bytes]()

    async def read() -> None:
        with suppress(ClientDisconnect):
            async for chunk in request.stream():
                ready.put(chunk)
                await room.acquire()

    def chunks() -> Iterator[bytes]:
        with suppress(Empty, RuntimeError):  # the second means that the loop has closed
            while chunk := ready.get(timeout=SILENCE_S):
                loop.call_soon_threadsafe(room.release)
                yield chunk

    task = loop.create_task(read())
    task.add_done_callback(lambda _: ready.put(b""))
    try:
        yield chunks()
    finally:
        task.cancel()
