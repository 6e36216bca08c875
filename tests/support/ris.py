"""A RIS that is not ours: python-hl7's MLLP server."""

import asyncio
import threading

from hl7.mllp import start_hl7_server

from tests.support.programs import free_port, wait_until


class Ris:
    """Takes one of `answers` for each message, and then answers AA.

    An answer is an ACK's code, "silence", "close", "other ID", "pieces", or the bytes to write.
    """

    def __init__(self, *answers, tls=None):
        self.answers, self.messages, self.port, self.tls = list(answers), [], free_port(), tls
        self.peer = {"hl7": f"127.0.0.1:{self.port}"}

    def __enter__(self):
        listening = threading.Event()
        self.thread = threading.Thread(target=lambda: asyncio.run(self._serve(listening)))
        self.thread.start()
        assert listening.wait(60)
        return self

    def __exit__(self, *exception):
        self.loop.call_soon_threadsafe(self.stop.set)
        self.thread.join()

    def received(self, count):
        return wait_until(lambda: len(self.messages) >= count and self.messages, f"{count} messages", 120)

    async def _serve(self, listening):
        self.loop, self.stop = asyncio.get_running_loop(), asyncio.Event()
        options = {"encoding": "utf-8", "ssl": self.tls}
        async with await start_hl7_server(self._talk, "127.0.0.1", self.port, **options):
            listening.set()
            await self.stop.wait()

    async def _talk(self, reader, writer):
        try:
            self.messages.append(message := await reader.readmessage())
            answer = self.answers.pop(0) if self.answers else "AA"
            if answer == "close":
                return
            if isinstance(answer, bytes):
                writer.write(answer)
            elif answer == "pieces":
                for byte in f"\x0b{message.create_ack()}\x1c\r".encode():
                    writer.write(bytes([byte]))
                    await asyncio.sleep(0.001)
            elif answer == "other ID":
                (ack := message.create_ack())["MSA.F2"] = "another"
                writer.writemessage(ack)
            elif answer != "silence":
                writer.writemessage(message.create_ack(answer))
            await reader.read()
        except (asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            pass  # a check connects, and sends nothing
        finally:
            writer.close()


def observations(message, code):
    """The values of the OBX segments with that code."""
    own = (each for each in message.segments("OBX") if str(each[3]).startswith(f"{code}^"))
    return [message.unescape(str(each[5])) for each in own]


def report(message):
    return "\n".join(observations(message, "18748-4"))
