"""What came of a run, and whether that keeps the node's promise. The archives count the results."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import median

from benchmarks.faults.pacs import Stored
from benchmarks.faults.processes import Usage
from kubnode.config import ResultKind
from kubnode.dicom.net.scu import RESULT_CLASSES

KINDS: tuple[ResultKind, ...] = ("sc", "seg", "sr")
MIN_SAMPLES = 20  # to speak of a trend
MEMORY_GROWTH, MORE_FILES = 1.10, 5  # the most that still counts as flat


@dataclass(frozen=True)
class Tally:
    patients: dict[str, str]  # of each film and CT, by its Study Instance UID
    done: set[str]
    job_states: dict[str, int]
    stores: list[Stored]
    kills: Counter[str]
    films_sent_again: int
    attempts_lost: int
    orphans: int
    usage: dict[str, list[Usage]]
    web_stores: list[Stored]
    old_studies: dict[str, int]  # the jobs done for each study of the backfill
    slices: dict[str, int] = field(default_factory=dict)  # that were sent of each CT
    slices_analysed: Sequence[tuple[str, int]] = ()  # by each job that is done
    recoveries: int = 0

    def breaches(self) -> dict[str, int]:
        """Each must be 0."""
        versions = defaultdict(set)
        archives, stores = {"pacs": self.stores, "cloud": self.web_stores}, self.stores + self.web_stores
        for name, its_stores in archives.items():
            for store in its_stores:
                versions[name, store.study_uid, store.sop_class_uid].add(
                    (store.sop_instance_uid, store.digest)
                )
        due = set(product(archives, self.patients, (RESULT_CLASSES[kind] for kind in KINDS)))
        # A CT has several captures, so for those only two versions of one object count.
        pictures = {key for key in versions if key[1] in self.slices and key[2] == RESULT_CLASSES["sc"]}
        allowed = {key: len(dict(versions[key])) if key in pictures else 1 for key in versions}
        return {
            "studies not done": len(self.patients.keys() - self.done),
            "jobs failed": self.job_states.get("failed", 0),
            "results missing": len(due - versions.keys()),
            "second results": sum(len(each) - allowed[key] for key, each in versions.items()),
            "CTs not analysed whole and once": sum(
                [count for its, count in self.slices_analysed if its == study] != [sent]
                for study, sent in self.slices.items()
            ),
            "results under another patient": sum(
                store.patient_id != self.patients.get(store.study_uid) for store in stores
            ),
            "old studies not analysed once": sum(count != 1 for count in self.old_studies.values()),
            "results sent into old studies": sum(store.study_uid in self.old_studies for store in stores),
            "children that outlived their parent": self.orphans,
            "processes that grew": sum(_grew(samples) for samples in self.usage.values()),
        }

    def lines(self) -> list[str]:
        objects = len({store.sop_instance_uid for store in self.stores})
        lines = [
            f"kills: {self.kills.total()} ({_listed(self.kills)}), then a power cut",
            f"films: {len(self.patients) - len(self.slices)}; CTs: {len(self.slices)}",
            f"sent again for want of a Success: {self.films_sent_again} times",
            f"batches of slices recovered from the spool: {self.recoveries}",
            f"jobs: {_listed(self.job_states)}; attempts cut short: {self.attempts_lost}",
            f"stores: {len(self.stores)}, of {objects} objects; by STOW-RS: {len(self.web_stores)}",
            f"old studies: {len(self.old_studies)}",
        ]
        for name, samples in self.usage.items():
            if len(samples) >= MIN_SAMPLES:
                early, late = _early_and_late(samples)
                lines.append(
                    f"{name}, second quarter to last: {early.memory_mib:.0f} to {late.memory_mib:.0f} MiB, "
                    f"{early.open_files} to {late.open_files} open files"
                )
        return lines + [f"{what}: {count}" for what, count in self.breaches().items()]


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def _early_and_late(samples: Sequence[Usage]) -> tuple[Usage, Usage]:
    """The first quarter is left out: in it caches and pools fill."""
    quarter = len(samples) // 4
    return _typical(samples[quarter : 2 * quarter]), _typical(samples[-quarter:])


def _typical(samples: Sequence[Usage]) -> Usage:
    return Usage(
        median(each.memory_mib for each in samples), round(median(each.open_files for each in samples))
    )


def _grew(samples: Sequence[Usage]) -> bool:
    if len(samples) < MIN_SAMPLES:
        return False
    early, late = _early_and_late(samples)
    return (
        late.memory_mib > MEMORY_GROWTH * early.memory_mib or late.open_files > early.open_files + MORE_FILES
    )
