"""Finds a job's prior, in the spool or at its archive, and queues the comparison. It runs in a receiver."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from datetime import date
from functools import partial

import structlog
from sqlalchemy import RowMapping, select

from kubnode.config import Config, ConfigError
from kubnode.dicom.net.query import (
    ArchiveError,
    ArchiveUnavailable,
    Series,
    Study,
    StudyQuery,
    find_series,
    find_studies,
)
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.rules import excluding_rule
from kubnode.patient import Patient
from kubnode.queue import priors, retrievals
from kubnode.queue.leases import Backoff, Lease, LeaseLost
from kubnode.queue.priors import Prior
from kubnode.queue.retrievals import Purpose
from kubnode.queue.studies import QuietStudy, StudyImage, image_key
from kubnode.service.headers import patient_study_of, printable
from kubnode.service.loop import IDLE_S, renewing
from kubnode.service.retrieval import Retriever
from kubnode.service.series_choice import choose_series
from kubnode.service.studies import plan
from kubnode.store.audit import digest
from kubnode.store.database import Store
from kubnode.store.tables import StudyState, jobs

MAX_STUDIES = 5  # that the model is tried on, for one job
MAX_ATTEMPTS = 12  # at an archive that fails, which takes about an hour
RETRY = Backoff(first_s=5, longest_s=600)
UNAVAILABLE_S = 30.0  # for which an archive that did not answer is not asked, so that it holds up no search
FILMS = ("CR", "DX")

log = structlog.get_logger()


def archive_with_priors(config: Config, job: RowMapping) -> str | None:
    """Its sender, or else the one such archive that takes a modality's results."""
    names = [name for name, peer in config.peers.items() if peer.priors and priors.is_at(job, name)]
    archives = [name for name in names if name != job["peer"]]
    return archives[0] if len(archives) == 1 else job["peer"] if job["peer"] in names else None


@dataclass
class PriorFinder:
    config: Callable[[], Config]
    store: Store
    retriever: Retriever
    on_queued: Callable[[], None]
    _outages: dict[str, tuple[float, str]] = field(default_factory=dict)  # by peer: until when, and why

    def step(self) -> float:
        """Do one search, if one is due. Returns the seconds until it is worth asking again."""
        if (lease := priors.claim_search(self.store)) is None:
            return IDLE_S
        with suppress(LeaseLost), renewing(lease, self.store.engine):  # a correction may end it meanwhile
            try:
                if reason := self._search(lease):
                    self._end(lease, StudyState.SKIPPED, reason)
            except (ArchiveError, ConfigError) as error:
                self._put_back(lease, error)
        return 0

    def _search(self, lease: Lease) -> str | None:
        """Queues a comparison, or returns why there is none."""
        (search,), config = lease.rows, self.config()
        peer, tried = search["peer"], list(search["tried"])
        with self.store.reading() as connection:
            job = connection.execute(select(jobs).filter_by(id=search["job_id"])).mappings().one()
            if reason := priors.why_not_comparable(connection, job["id"]) or _why_not(config, peer, job):
                return reason
            held = priors.held_jobs(connection, job["patient_id"], peer)
        later, fault = _study_of(job), None
        held = [row for row in held if row["study_id"] is not None or job["study_id"] is None]
        try:
            listed = self._listed(peer, later.patient)
        except (ArchiveError, ConfigError) as error:
            listed, fault = [], error
        held = [row for row in held if _is_confirmed(row, peer, listed, later)]
        earlier = [each for each in (*listed, *map(_study_of, held)) if _is_before(each, later)]
        same = later.patient.among(each.patient for each in earlier)
        own = {each.uid: each for each in earlier if each.patient in same}
        for study in sorted(own.values(), key=lambda each: (each.day, each.time, each.uid), reverse=True):
            if digest(study.uid) in tried or len(tried) >= MAX_STUDIES:
                continue
            rows = [row for row in held if row["study_uid"] == study.uid and _study_of(row).patient in same]
            if (found := self._held(rows) or self._fetch(search, job, study)) is None:
                continue
            tried.append(digest(study.uid))
            if found:
                remark = f"{peer} could not be asked for a more recent study." if fault else None
                self._queue(lease, found, tried, remark)
                return None
        if fault:
            raise fault
        if tried:
            last = "" if search["failures"] else search["reason"] or ""
            return f"No earlier study could be used, of {len(tried)} tried. {last}".strip()
        if doubt := next((each for each in earlier if each.patient not in same), None):
            why = later.patient.mismatch(doubt.patient) or "Two patients have this ID and name."
            return f"An earlier study may be another patient's. {why}"
        return f"No earlier {'KUB or ' * (job['study_id'] is None)}CT of this patient was found."

    def _listed(self, peer: str, patient: Patient) -> list[Study]:
        """The archive's studies under that ID. Not every archive gives the issuer; the files then decide."""
        settings = self.config().peers[peer]
        until, reason = self._outages.get(peer, (0.0, ""))
        if not settings.can_be_queried or set(patient.id) & set("*?\\"):  # wildcards would list everyone
            return []
        if settings.paused or time.monotonic() < until:
            raise ArchiveUnavailable("The peer is paused." if settings.paused else reason)
        try:
            found = find_studies(self.retriever.archive(peer), StudyQuery(patient_id=patient.id)).studies
        except ArchiveUnavailable as error:
            self._outages[peer] = time.monotonic() + UNAVAILABLE_S, str(error)
            raise
        stored = [Patient(*(printable(text) or "" for text in astuple(each.patient))) for each in found]
        return [
            replace(study, patient=replace(named, issuer=named.issuer or patient.issuer))
            for study, named in zip(found, stored, strict=True)
        ]

    def _held(self, rows: Sequence[RowMapping]) -> list[Prior]:
        with self.store.reading() as connection:
            return [priors.held_prior(connection, row) for row in rows]

    def _fetch(self, search: RowMapping, job: RowMapping, study: Study) -> list[Prior] | None:
        """None if the study has no series that is worth fetching."""
        peer, modalities = search["peer"], ("CT",) if job["study_id"] is not None else (*FILMS, "CT")
        if study.modalities and study.modalities.isdisjoint(modalities):
            return None
        archive, purpose = self.retriever.archive(peer), Purpose("search_id", search["id"])
        rule = partial(excluding_rule, name=peer, peer=self.config().peers[peer], is_complete=False)
        found = find_series(archive, study.uid)
        wanted, _ = choose_series(found, study.description, modalities, rule, any_body_part=False)
        for series in wanted:
            fetch = partial(self.retriever.fetch, archive, peer, purpose, series)
            try:
                fetch()
            except ArchiveUnavailable:
                raise
            except ArchiveError:  # only a second request shows that the rest are objects of no use
                fetch()
            retrievals.complete(self.store, purpose, series.uid)
        return self._fetched(purpose, wanted) if wanted else None

    def _fetched(self, purpose: Purpose, series: Sequence[Series]) -> list[Prior]:
        """Each film, and each CT acquisition that the node would choose."""
        rows = {row.id: row for each in series for row in retrievals.images(self.store, purpose, each.uid)}
        slices = [
            StudyImage(n, "", image_key(row), row.description) for n, row in rows.items() if row.description
        ]
        chosen = plan(QuietStudy(0, 0, True, tuple(slices)))[0] if slices else []
        groups: list[tuple[list[int], Sequence[object]]] = [
            *(([number], ()) for number, row in rows.items() if not row.description),
            *((sorted(each.ids), each.stacks) for each in chosen if each.reason is None),
        ]
        found = []
        for ids, stacks in groups:
            with suppress(Unreadable):
                first = rows[ids[0]]
                filing = patient_study_of(
                    read_file(self.store.spool.images / first.file, header_only=True)
                ).filing
                found.append(
                    Prior(instances=ids, image=first.uid_digest, stacks=stacks, filing=filing, job=None)
                )
        return found

    def _queue(self, lease: Lease, found: list[Prior], tried: list[str], remark: str | None) -> None:
        peers = [name for name, peer in self.config().peers.items() if peer.can_receive and not peer.hl7]
        with self.store.engine.begin() as connection:
            job_id = priors.queue_comparison(connection, lease, found, tried, remark, peers)
        log.info("comparison queued", job=job_id, compares=lease.rows[0]["job_id"])
        self.on_queued()

    def _end(self, lease: Lease, state: StudyState, reason: str) -> None:
        with self.store.engine.begin() as connection:
            lease.finish(connection, lease.rows[0]["id"], state, reason=reason)
        log.info("no comparison", job=lease.rows[0]["job_id"], reason=reason)

    def _put_back(self, lease: Lease, error: Exception) -> None:
        (search,), failed = lease.rows, not self.retriever.is_stopping
        reason, attempts = (
            f"{search['peer']} could not be asked for earlier studies. {error}",
            search["failures"] + 1,
        )
        if failed and attempts >= MAX_ATTEMPTS:
            self._end(lease, StudyState.FAILED, reason)
            return
        with self.store.engine.begin() as connection:
            lease.put_back(connection, search["id"], reason, RETRY.after(attempts), failed)
        log.warning("prior not found yet", job=search["job_id"], peer=search["peer"], reason=str(error))


def _why_not(config: Config, peer: str, job: RowMapping) -> str | None:
    if config.node.silent:
        return "A silent trial is running."
    if peer not in config.peers or not config.peers[peer].priors:
        return f"The peer {peer} no longer has priors set."
    if not job["patient_id"]:
        return "The image has no patient ID."
    return None if job["study_date"] else "The study has no date, so no other is known to be earlier."


def _study_of(job: RowMapping) -> Study:
    day = date.fromisoformat(job["study_date"]) if job["study_date"] else None
    patient = Patient(*(job[name] or "" for name in priors.PATIENT_COLUMNS))
    return Study(job["study_uid"] or "", day, job["study_time"] or "", "", "", frozenset(), patient)


def _is_before(study: Study, later: Study) -> bool:
    if study.uid == later.uid or not study.day or not later.day:
        return False
    known = min(len(study.time), len(later.time))
    return (study.day, study.time[:known]) < (later.day, later.time[:known])


def _is_confirmed(held: RowMapping, peer: str, listed: Sequence[Study], later: Study) -> bool:
    """An archive may correct or delete a study without sending it again. A router lists none of its own."""
    by_uid = {study.uid: study for study in listed}
    if now := by_uid.get(held["study_uid"]):
        return not now.patient.mismatch(_study_of(held).patient)
    return held["peer"] != peer or later.uid not in by_uid
