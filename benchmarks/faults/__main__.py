"""Films and CT series through real processes, with kills, failing archives and a failing database.

    python -m benchmarks.faults [--database sqlite|postgres] [--films 1000] [--kills 60] [--seed 1]

The seed fixes the faults and their order; what each one interrupts also depends on the machine. The status
is 1 unless every film is done, and the PACS and a DICOMweb archive each have one result of each kind for it.
So it is for the CT series that is arriving whenever the receiver is killed or the database fails.
Meanwhile a backfill must analyse each of that archive's old studies once, and send nothing.
"""

import argparse
import os
import platform
import signal
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.faults.databases import DATABASES
from benchmarks.faults.plan import TARGETS, PacsFault, make_plan
from benchmarks.faults.run import FaultRun


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--database", choices=DATABASES, default="sqlite")
    parser.add_argument("--films", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a new folder in which to leave the logs and stores.csv")
    options = parser.parse_args()
    if not len(TARGETS) <= options.kills <= options.films:
        parser.error(f"--kills must be at least {len(TARGETS)}, and at most --films")
    if options.out and options.out.exists():
        parser.error(f"--out: {options.out} exists")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the nodes are stopped too
    plan, started = make_plan(options.seed, options.films, options.kills), time.monotonic()
    with ExitStack() as stack:
        folder = options.out or Path(stack.enter_context(TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        run = FaultRun(stack, folder.absolute(), options.database, options.seed, len(plan))
        for step in plan:
            run.play(step)
        tally = run.finish()

    machine = f"{os.cpu_count()} cores, {platform.machine()}"
    print(f"{options.database}, seed {options.seed}: {time.monotonic() - started:.0f} s on {machine}")
    moods = Counter(step.pacs for step in plan if step.pacs is not PacsFault.WELL)
    print("outages of both archives:", "; ".join(f"{count} {mood}" for mood, count in sorted(moods.items())))
    outages_s = [step.database_outage_s for step in plan if step.database_outage_s]
    print(f"database outages: {len(outages_s)}, the longest of {max(outages_s):.0f} s")
    print(*tally.lines(), sep="\n")
    raise SystemExit(any(tally.breaches().values()))


if __name__ == "__main__":
    main()
