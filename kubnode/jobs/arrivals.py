"""An image has been received: make it durable, and make it a job."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path

from sqlalchemy import insert

from kubnode.config import Routes
from kubnode.jobs.leases import JOBS
from kubnode.jobs.spool import make_durable
from kubnode.jobs.store import Store
from kubnode.jobs.tables import instances, job_instances


@dataclass(frozen=True)
class Instance:
    peer: str | None
    calling_ae: str
    address: str
    sop_class_uid: str
    sop_instance_uid: str | None = None
    series_uid: str | None = None
    study_uid: str | None = None


@dataclass(frozen=True)
class Subject:
    """What people find a job by. A damaged header may give none of it."""

    modality: str | None = None
    patient_id: str | None = None
    patient_name: str | None = None
    accession_number: str | None = None


def queue_radiograph(store: Store, file: Path, instance: Instance, subject: Subject, routes: Routes) -> int:
    """Returns the job's number, once the file and its rows would survive a power cut."""
    make_durable(file)
    row = insert(instances).values(file=file.name, size_bytes=file.stat().st_size, **asdict(instance))
    with store.engine.begin() as connection:
        instance_id = connection.execute(row.returning(instances.c.id)).scalar_one()
        job_id = JOBS.add(
            connection, peer=instance.peer, study_uid=instance.study_uid, routes=routes, **asdict(subject)
        )
        connection.execute(insert(job_instances).values(job_id=job_id, instance_id=instance_id))
    return job_id
