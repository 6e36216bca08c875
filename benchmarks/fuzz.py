"""Feeds damaged sessions to the acceptor, in this process and under a cap on its memory.

    python -m benchmarks.fuzz [--seconds 600] [--cap-mib 1024] [--seed 0]

Each input is what a caller might send from its A-ASSOCIATE-RQ to its release, with bytes, lengths and whole
stretches changed. It goes through admission, negotiation, and the PDU and command parsers. No socket is
opened. A fault is an exception that the acceptor did not expect (MemoryError too), an association that was
opened and not closed, a file left behind, or an input that takes over HANG_S of CPU time. The first
input that shows each fault is saved, and the exit status is then 1.
"""

import argparse
import resource
import signal
import sys
import time
import zlib
from collections import Counter
from io import BytesIO
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from pydicom import uid
from structlog.testing import capture_logs

from kubnode.config import Config
from kubnode.dicom.net.ingest import AssociationEnd, AssociationInfo, ReceivedInstance, Rejection
from kubnode.dicom.net.scp.acceptor import Association
from kubnode.dicom.net.scp.pdu import PduStream
from kubnode.dicom.net.scp.slots import Slots
from kubnode.dicom.net.sockets import VERIFICATION
from kubnode.parallel import silence_libraries
from kubnode.service.logs import locate
from tests.support.wire import RELEASE, association_request, data_pdu, store_command, value

HANG_S = 10
# It has no peers, so any title is admitted.
CONFIG = Config.model_validate({"limits": {"radiograph_mib": 1, "ct_mib": 1}})
EDGES = (0, 1, 2, 4, 0x7F, 0xFF, 0x0101, 0x4141, 0xFFFF, 2**21, 2**31, 0xE000FFFE, 0xE0DDFFFE, 2**32 - 1)


class Hang(BaseException):
    """No `except Exception` of the acceptor's may swallow it."""


class Recording(BytesIO):
    """Stands in for a caller's socket."""

    recv_into = BytesIO.readinto

    def recv(self, count: int, flags: int = 0) -> bytes:
        return self.getvalue()[self.tell() : self.tell() + count]

    def _ignore(self, *arguments: object) -> None:
        pass

    sendall = settimeout = setsockopt = _ignore


class CountingIngest:
    def __init__(self, file: Path) -> None:
        self.file, self.counts = file, Counter[str]()

    def opened(self, association: AssociationInfo) -> None:
        self.counts["accepted"] += 1

    def check_free_space(self) -> None:
        pass

    def new_path(self) -> Path:
        return self.file

    def store(self, instance: ReceivedInstance) -> None:
        self.counts["stored"] += 1
        instance.file.unlink()

    def dropped(self, association: AssociationInfo, sop_class_uid: str) -> None:
        self.counts["dropped"] += 1

    def closed(self, association: AssociationInfo, end: AssociationEnd) -> None:
        self.counts["closed"] += 1

    def rejected(self, rejection: Rejection) -> None:
        self.counts["rejected"] += 1


def sessions() -> list[tuple[bytes, bytes, bytes]]:
    """Each is an association request, a command and a data set."""
    film, store = uid.ComputedRadiographyImageStorage, store_command()
    deflated = zlib.compress(bytes(5000), wbits=-zlib.MAX_WBITS)
    sequence = b"\0\0\0\x50\xff\xff\xff\xff" + b"\xfe\xff\0\xe0\xff\xff\xff\xff"
    return [
        (association_request(), store, bytes(40)),
        (association_request(), store + sequence * 3, bytes(40)),
        (association_request(uid.CTImageStorage, [uid.JPEG2000, uid.ImplicitVRLittleEndian]), store, b"ab"),
        (association_request(film, uid.DeflatedExplicitVRLittleEndian), store, deflated),
        (association_request(uid.ComprehensiveSRStorage), store_command(AffectedSOPClassUID="1.2"), b"ab"),
        (association_request(VERIFICATION), store_command(CommandField=0x30, CommandDataSetType=0x101), b""),
    ]


def damage(whole: bytes, random: Random) -> bytes:
    content = bytearray(whole)
    for _ in range(random.choice((1, 1, 2, 3, 8))):
        at, span = random.randrange(len(content) + 1), random.choice((1, 2, 4, 8, 30))
        match random.randrange(6):
            case 0 | 1:
                content[at : at + 1] = random.randbytes(1)
            case 2:
                width, order = random.choice((1, 2, 4)), random.choice((1, -1))
                content[at : at + width] = (random.choice(EDGES) % 256**width).to_bytes(width)[::order]
            case 3:
                del content[at : at + span]
            case 4:
                content[at:at] = random.randbytes(span)
            case 5:
                content[at:at] = content[at : at + span] * random.choice((1, 3, 100, 3000))
    return bytes(content)


def make_input(request: bytes, command: bytes, data: bytes, random: Random) -> bytes:
    """Most damage is done before the framing, or few inputs would get past their first length."""
    part = random.choice(("request", "command", "command", "data", "values", "messages", "all"))

    def maybe(name: str, content: bytes) -> bytes:
        return damage(content, random) if name == part else content

    body, command = maybe("request", request[6:]), maybe("command", command)
    split = random.randrange(len(command) + 1)
    values = value(command[:split], command=True, last=False) + value(command[split:], command=True)
    values += value(maybe("data", data)) if data else b""
    messages = maybe("messages", data_pdu(maybe("values", values)) * random.randint(1, 2) + RELEASE)
    return maybe("all", request[:2] + len(body).to_bytes(4) + body + messages)


def find_fault(content: bytes, ingest: CountingIngest) -> str | None:
    connection: Any = Recording(content)
    try:
        with capture_logs() as logs:
            Association(PduStream(connection, "127.0.0.1"), lambda: CONFIG, ingest, Slots()).run()
    except (Exception, Hang) as error:  # noqa: BLE001 - any is a finding
        return locate(error)
    for line in logs:
        if line["event"] == "unexpected fault" or line.get("status") == "C211":
            return f"{line['event']}: {line.get('error') or line.get('reason')}"
    if ingest.counts["accepted"] != ingest.counts["closed"]:
        return "an association was not closed"
    return "a file was left" if ingest.file.exists() else None


def hang(*_: object) -> None:
    raise Hang


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--cap-mib", type=int, default=1024, help="of address space (RLIMIT_AS)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    silence_libraries()
    resource.setrlimit(resource.RLIMIT_AS, (options.cap_mib * 2**20,) * 2)
    signal.signal(signal.SIGPROF, hang)
    random, sources, counts, faults = Random(options.seed), sessions(), Counter[str](), Counter[str]()
    start = time.monotonic()
    with TemporaryDirectory() as folder:
        while time.monotonic() < start + options.seconds:
            content, ingest = (
                make_input(*random.choice(sources), random),
                CountingIngest(Path(folder, "object")),
            )
            signal.setitimer(signal.ITIMER_PROF, HANG_S)
            if fault := find_fault(content, ingest):
                ingest.file.unlink(missing_ok=True)
                if fault not in faults:
                    saved = Path(mkdtemp(prefix="kubnode-fuzz-"), "input")
                    saved.write_bytes(content)
                    print(f"{saved}: {fault}", flush=True)
                faults[fault] += 1
            counts.update(ingest.counts, inputs=1)
    signal.setitimer(signal.ITIMER_PROF, 0)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(
        f"{time.monotonic() - start:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of CPU): {dict(counts)}"
    )
    print(f"{faults.total()} faults; peak RSS {usage.ru_maxrss // 1024} MiB; cap {options.cap_mib} MiB")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
