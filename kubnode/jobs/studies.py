"""A CT study gathers its images until it is quiet. `series` then makes its jobs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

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

from kubnode.config import Routes
from kubnode.jobs import audit
from kubnode.jobs.arrivals import Instance, Row, Subject, Terms, add_instance, job_values, keep
from kubnode.jobs.processes import SILENCE_S
from kubnode.jobs.store import Store, upsert
from kubnode.jobs.tables import Now, carriers, instances, processes, studies

# These run for every slice, and building a statement takes longer than running it.
_TIMES = {
    "last_image_at": Now(),
    "due_at": Now() + bindparam("quiet_s", type_=Double),
    "deadline_at": Now() + bindparam("longest_s", type_=Double),
}
_RENEW = update(studies).where(studies.c.key == bindparam("known_key")).values(_TIMES).returning(studies.c.id)
_IS_CARRIED = select(carriers.c.study_id).where(
    carriers.c.association == bindparam("association"), carriers.c.study_id == bindparam("study_id")
)


@dataclass(frozen=True)
class Patience:
    quiet_s: float
    longest_s: float = 600  # from a study's last image: for its gaps to fill, or its associations to end

    @property
    def after_trouble_s(self) -> float:
        """A sender that was cut off or turned away pauses before it tries again."""
        return 6 * self.quiet_s


@dataclass(frozen=True)
class Slice:
    """A CT image, of one frame or of many, and the association that brought it."""

    file: Path
    instance: Instance
    description: str
    association: str
    process: str


@dataclass(frozen=True)
class Image:
    id: int
    caller: str
    uid_digest: str
    description: str


@dataclass(frozen=True)
class QuietStudy:
    id: int
    due_at: float
    overdue: bool  # missing slices are waited for no longer
    images: tuple[Image, ...]  # in order of arrival


def gather(
    store: Store, image: Slice, subject: Subject, routes: Routes, terms: Terms, patience: Patience
) -> int:
    """Returns the study's number, once the file and its row would survive a power cut."""
    instance = image.instance
    key = audit.digest(instance.peer, instance.study_uid, subject.filing)
    names = {
        "request": job_values(instance, subject, routes, terms),
        "peer": instance.peer,
        "study_uid": instance.study_uid,
        "patient_id": subject.patient_id,
        "accession_number": subject.accession_number,
    }

    def add_rows(connection: Connection, row: Row) -> int:
        study_id = _renew(connection, key, names, patience)
        add_instance(connection, row | {"study_id": study_id, "description": image.description})
        carrier = {"association": image.association, "study_id": study_id}
        if connection.scalar(_IS_CARRIED, carrier) is None:  # the sender has called again
            connection.execute(insert(carriers), carrier | {"process": image.process})
            connection.execute(update(studies).where(studies.c.id == study_id).values(interrupted=False))
        return study_id

    return keep(store, image.file, instance, add_rows)


def end_association(connection: Connection, association: str, patience: Patience, *, clean: bool) -> None:
    """The quiet time of the studies that it carried starts now."""
    carried = select(carriers.c.study_id).where(carriers.c.association == association)
    interrupted = studies.c.interrupted if clean else True
    wait_s = patience.after_trouble_s
    due_at = Now() + (case((studies.c.interrupted, wait_s), else_=patience.quiet_s) if clean else wait_s)
    _postpone(connection, studies.c.id.in_(carried), due_at=due_at, interrupted=interrupted)
    connection.execute(delete(carriers).where(carriers.c.association == association))


def note_refusal(connection: Connection, peer: str | None, patience: Patience) -> None:
    """The image that was refused may belong to any study that this peer is sending."""
    theirs = studies.c.peer.is_not_distinct_from(peer) & (studies.c.deadline_at > Now())
    _postpone(connection, theirs, due_at=Now() + patience.after_trouble_s, interrupted=True)


def resume(store: Store, patience: Patience) -> None:
    """After a time in which no image could be received. That was no quiet of the senders' choosing."""
    with store.engine.begin() as connection:
        _postpone(connection, due_at=Now() + patience.after_trouble_s, deadline_at=Now() + patience.longest_s)


def next_quiet_study(store: Store, patience: Patience) -> QuietStudy | None:
    # The association of a receiver that was killed counts as aborted when that was last seen.
    alive = processes.c.seen_at > Now() - max(SILENCE_S, patience.after_trouble_s)
    carried = exists().where(carriers.c.study_id == studies.c.id, carriers.c.process == processes.c.id, alive)
    overdue = studies.c.deadline_at <= Now()
    quiet = select(studies.c.id, studies.c.due_at, overdue).where(
        studies.c.due_at <= Now(), overdue | ~carried
    )
    with store.reading() as connection:
        if (study := connection.execute(quiet.order_by(studies.c.due_at).limit(1)).first()) is None:
            return None
        rows = connection.execute(
            select(instances).where(instances.c.study_id == study.id).order_by(instances.c.id)
        )
        images = [
            Image(row.id, audit.party(row.calling_ae, row.address), row.uid_digest, row.description)
            for row in rows
        ]
    return QuietStudy(study.id, study.due_at, bool(study[2]), tuple(images))


def _renew(connection: Connection, key: str, names: Row, patience: Patience) -> int:
    """This also locks the study, so the image is either in its next jobs or starts the wait anew."""
    if (study_id := connection.scalar(_RENEW, {"known_key": key} | names | vars(patience))) is None:
        new = upsert(connection, studies).values(key=key, **names, **_TIMES)
        new = new.on_conflict_do_update(index_elements=["key"], set_=names | _TIMES)
        study_id = connection.execute(new.returning(studies.c.id), vars(patience)).scalar_one()
    return int(study_id)


def _postpone(connection: Connection, *where: ColumnElement[bool], **values: object) -> None:
    # Locked in order, or two receivers that each postpone several could deadlock.
    waiting = select(studies.c.id).where(studies.c.due_at.is_not(None), *where).order_by(studies.c.id)
    if ids := connection.scalars(waiting.with_for_update(key_share=True)).all():
        connection.execute(update(studies).where(studies.c.id.in_(ids)).values(values))
