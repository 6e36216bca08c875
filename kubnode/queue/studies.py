"""A CT study collects images until it is quiet: none has arrived for a time, and no association is open."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    bindparam,
    case,
    delete,
    exists,
    insert,
    select,
    update,
)
from sqlalchemy import Row as DatabaseRow

from kubnode.config import Routes
from kubnode.queue.jobs import (
    InstanceRecord,
    JobOptions,
    PatientStudy,
    Row,
    instance_row,
    job_values,
    store_instance,
)
from kubnode.store import audit
from kubnode.store.batches import associations_with_batches
from kubnode.store.commits import Write
from kubnode.store.database import Store, upsert
from kubnode.store.processes import SILENCE_S, has_receiver
from kubnode.store.tables import UNFINISHED, Now, instances, jobs, open_associations, processes, studies

# The digests of its series' UID and of its own: two series may use the same SOP Instance UIDs.
ImageKey = tuple[str | None, str]

# These run for every slice, and building a statement takes longer than running it.
_TIMES = {
    "last_image_at": Now(),
    "due_at": Now() + bindparam("quiet_s", type_=Double),
    "deadline_at": Now() + bindparam("longest_s", type_=Double),
}
_RENEW = update(studies).where(studies.c.key == bindparam("known_key")).values(_TIMES).returning(studies.c.id)
_RENEW_FOLLOWED = _RENEW.where(studies.c.id == bindparam("known_id"))
_ADD_SLICES = insert(instances)
_IS_ON_ASSOCIATION = select(open_associations.c.study_id).where(
    open_associations.c.association == bindparam("association"),
    open_associations.c.study_id == bindparam("study_id"),
)
_IS_COLLECTING = studies.c.due_at.is_not(None)
_IS_UNFINISHED = _IS_COLLECTING | studies.c.id.in_(
    select(jobs.c.study_id).where(jobs.c.state.in_(UNFINISHED))
)
_IS_RECENT = studies.c.deadline_at > Now()
IS_BEING_SENT = exists().where(open_associations.c.study_id == studies.c.id)
_IN_QUIET_TIME = select(studies.c.id).where(
    studies.c.due_at.between(Now() - 1, Now() + bindparam("quiet_s", type_=Double)), ~IS_BEING_SENT
)
_HELD_S = 5.0  # far longer than a receiver takes to look at the disk again


@dataclass(frozen=True)
class StudyTimeouts:
    quiet_s: float
    longest_s: float = 600  # from a study's last image: for its gaps to fill, or its associations to end

    @property
    def after_trouble_s(self) -> float:
        """A sender that was cut off or turned away pauses before it tries again."""
        return 6 * self.quiet_s

    @property
    def settle_s(self) -> float:
        """The quiet time after a series that seems finished. A sender of chunks has called again by then."""
        return self.quiet_s / 6

    @property
    def partial_s(self) -> float:
        """From a study's last image, for the rest of a series that does not cover the urinary tract."""
        return max(min(60 * self.quiet_s, self.longest_s), self.after_trouble_s)


@dataclass(frozen=True)
class ReceivedSlice:
    """A CT image, of one frame or of many, and the association that brought it."""

    file: Path
    instance: InstanceRecord
    description: str
    association: str
    process: str
    rule: str | None = None  # that skips it; the study's other series are then chosen without it
    follows_study: int | None = None  # in a batch: the study that already has the batch's settings


@dataclass(frozen=True)
class StudyImage:
    id: int
    caller: str
    key: ImageKey
    description: str
    association: str | None = None


@dataclass(frozen=True)
class QuietStudy:
    id: int
    due_at: float
    overdue: bool  # missing slices are waited for no longer
    images: tuple[StudyImage, ...]  # in order of arrival


class StudySlice(NamedTuple):
    """A slice, and what its study's jobs are made from."""

    image: ReceivedSlice
    subject: PatientStudy
    routes: Routes
    options: JobOptions

    @property
    def study(self) -> tuple[str | None, ...]:
        return self.image.instance.peer, self.image.instance.study_uid, self.subject.filing, self.image.rule


def add_to_study(
    store: Store,
    image: ReceivedSlice,
    subject: PatientStudy,
    routes: Routes,
    options: JobOptions,
    timeouts: StudyTimeouts,
) -> int:
    """Returns the study's number, once the file and its row would survive a power cut."""
    slices = [StudySlice(image, subject, routes, options)]
    return store_instance(
        store, image.file, image.instance, lambda connection, row: _add(slices, [row], timeouts, connection)
    )


def index_slices(store: Store, slices: Iterable[StudySlice], timeouts: StudyTimeouts) -> None:
    """As `add_to_study`, for slices whose files are already durable in the spool."""
    for _, neighbours in groupby(slices, lambda each: each.study):
        same = list(neighbours)
        rows = [instance_row(each.image.file, each.image.instance) for each in same]
        store.commits.run(Write(partial(_add, same, rows, timeouts)))


def _add(slices: list[StudySlice], rows: list[Row], timeouts: StudyTimeouts, connection: Connection) -> int:
    image, subject, routes, options = slices[-1]
    key = audit.digest(image.instance.peer, image.instance.study_uid, subject.filing)
    key = audit.digest(key, image.rule) if image.rule else key
    # Since the batch began, a peer may have been removed, or another receiver may have had a later slice.
    study_id = image.follows_study and connection.scalar(
        _RENEW_FOLLOWED, {"known_key": key, "known_id": image.follows_study} | vars(timeouts)
    )
    if not study_id:
        study_id = _renew(connection, key, study_values(image.instance, subject, routes, options), timeouts)
    of_study = [
        row
        | {"study_id": study_id, "association": each.image.association, "description": each.image.description}
        for each, row in zip(slices, rows, strict=True)
    ]
    connection.execute(_ADD_SLICES, of_study)
    for name, process in {each.image.association: each.image.process for each in slices}.items():
        association = {"association": name, "study_id": study_id}
        if connection.scalar(_IS_ON_ASSOCIATION, association) is None:  # the sender has called again
            connection.execute(insert(open_associations), association | {"process": process})
            connection.execute(update(studies).where(studies.c.id == study_id).values(interrupted=False))
    return int(study_id)


def study_values(instance: InstanceRecord, subject: PatientStudy, routes: Routes, options: JobOptions) -> Row:
    return {
        "request": job_values(instance, subject, routes, options),
        "peer": instance.peer,
        "study_uid": instance.study_uid,
        "patient_id": subject.patient_id,
        "accession_number": subject.accession_number,
    }


def end_association(
    connection: Connection, association: str, timeouts: StudyTimeouts, *, clean: bool
) -> None:
    """The quiet time of the studies sent on this association starts now."""
    being_sent = select(open_associations.c.study_id).where(open_associations.c.association == association)
    interrupted = studies.c.interrupted if clean else True
    wait_s = timeouts.after_trouble_s
    due_at = Now() + (case((studies.c.interrupted, wait_s), else_=timeouts.quiet_s) if clean else wait_s)
    _postpone(
        connection, _IS_COLLECTING, studies.c.id.in_(being_sent), due_at=due_at, interrupted=interrupted
    )
    connection.execute(delete(open_associations).where(open_associations.c.association == association))


def note_refusal(connection: Connection, peer: str | None, timeouts: StudyTimeouts) -> None:
    """The image that was refused may belong to any study that this peer is sending."""
    theirs = studies.c.peer.is_not_distinct_from(peer) & _IS_RECENT & (_IS_UNFINISHED | studies.c.interrupted)
    # A busy sender may be refused a slot all day. That must not keep its whole series from the worker.
    fresh = _IS_COLLECTING & (studies.c.last_image_at > Now() - timeouts.longest_s)
    due_at = case((fresh, Now() + timeouts.after_trouble_s), else_=studies.c.due_at)
    _postpone(connection, theirs, due_at=due_at, deadline_at=Now() + timeouts.longest_s, interrupted=True)


def hold_interrupted(store: Store, timeouts: StudyTimeouts) -> None:
    """While the disk is too full to accept images, keep restarting the time-outs of incomplete studies."""
    being_sent = _IS_COLLECTING & studies.c.id.in_(select(open_associations.c.study_id))
    expected = being_sent | (studies.c.interrupted & (_IS_RECENT | _IS_UNFINISHED))
    with store.engine.begin() as connection:
        _wait_again(connection, expected, max(timeouts.after_trouble_s, _HELD_S), timeouts)


def resume(store: Store, timeouts: StudyTimeouts) -> None:
    """Restart the time-outs after an outage, during which no sender could have sent an image."""
    with store.engine.begin() as connection:
        _wait_again(connection, _IS_UNFINISHED, timeouts.after_trouble_s, timeouts)


def restart_waits(connection: Connection, timeouts: StudyTimeouts, skipped_s: float) -> None:
    """After a step of the clock, for each study that had not reached its deadline `skipped_s` ago."""
    quiet_s = case((studies.c.interrupted, timeouts.after_trouble_s), else_=timeouts.quiet_s)
    _wait_again(connection, _IS_COLLECTING | (studies.c.deadline_at > Now() - skipped_s), quiet_s, timeouts)


def expect_more(connection: Connection, study_id: int, timeouts: StudyTimeouts) -> float:
    """A series of this study is partial. Returns the seconds for which the rest is still waited for."""
    left_s = studies.c.deadline_at - timeouts.longest_s + timeouts.partial_s - Now()
    interrupted = studies.c.interrupted | ~_IS_COLLECTING  # unless the rest is arriving now
    study = update(studies).where(studies.c.id == study_id).values(interrupted=interrupted)
    wait_s, due_at = connection.execute(study.returning(left_s, studies.c.due_at)).one()
    if due_at is not None or not has_receiver(connection):
        wait_s = max(wait_s, timeouts.after_trouble_s)
    return float(min(max(wait_s, 0), timeouts.partial_s))


def next_quiet_study(store: Store, timeouts: StudyTimeouts) -> QuietStudy | None:
    # The association of a receiver that was killed counts as aborted when that was last seen, but not before
    # another has indexed its slices.
    alive = select(processes.c.id).where(
        processes.c.seen_at > Now() - max(SILENCE_S, timeouts.after_trouble_s)
    )
    unindexed = open_associations.c.association.in_(associations_with_batches(store.spool))
    being_sent = exists().where(
        open_associations.c.study_id == studies.c.id, open_associations.c.process.in_(alive) | unindexed
    )
    overdue = studies.c.deadline_at <= Now()
    quiet = select(studies.c.id, studies.c.due_at, overdue).where(
        studies.c.due_at <= Now(), overdue | ~being_sent
    )
    with store.reading() as connection:
        if (study := connection.execute(quiet.order_by(studies.c.due_at).limit(1)).first()) is None:
            return None
    return QuietStudy(study.id, study.due_at, bool(study[2]), study_images(store, study.id))


def study_images(store: Store, study_id: int) -> tuple[StudyImage, ...]:
    """In order of arrival."""
    theirs = select(instances).where(instances.c.study_id == study_id).order_by(instances.c.id)
    with store.reading() as connection:
        return tuple(
            StudyImage(
                row.id,
                audit.party(row.calling_ae, row.address),
                image_key(row),
                row.description,
                row.association,
            )
            for row in connection.execute(theirs)
        )


def is_any_in_quiet_time(store: Store, timeouts: StudyTimeouts) -> bool:
    with store.reading() as connection:
        return connection.scalar(_IN_QUIET_TIME, {"quiet_s": timeouts.quiet_s}) is not None


def image_key(instance: DatabaseRow[Any]) -> ImageKey:
    """Retention leaves the series' digest as the description. In 0.2.0 it left nothing."""
    is_purged = instance.sop_instance_uid is None
    return instance.description if is_purged else audit.digest(instance.series_uid or ""), instance.uid_digest


def _renew(connection: Connection, key: str, names: Row, timeouts: StudyTimeouts) -> int:
    """This also locks the study, so the image is either in its next jobs or restarts the time-out."""
    if (study_id := connection.scalar(_RENEW, {"known_key": key} | names | vars(timeouts))) is None:
        new = upsert(connection, studies).values(key=key, **names, **_TIMES)
        new = new.on_conflict_do_update(index_elements=["key"], set_=names | _TIMES)
        study_id = connection.execute(new.returning(studies.c.id), vars(timeouts)).scalar_one()
    return int(study_id)


def _wait_again(
    connection: Connection,
    which: ColumnElement[bool],
    quiet_s: float | ColumnElement[float],
    timeouts: StudyTimeouts,
) -> None:
    due_at = case((_IS_COLLECTING, Now() + quiet_s))
    _postpone(connection, which, due_at=due_at, deadline_at=Now() + timeouts.longest_s)


def _postpone(connection: Connection, *where: ColumnElement[bool], **values: object) -> None:
    # Locked in order, or two receivers that each postpone several could deadlock.
    waiting = select(studies.c.id).where(*where).order_by(studies.c.id)
    if ids := connection.scalars(waiting.with_for_update(key_share=True)).all():
        connection.execute(update(studies).where(studies.c.id.in_(ids)).values(values))
