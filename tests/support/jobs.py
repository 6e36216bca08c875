"""Drives the queue with no pixels and no sockets. A file holds the patient's details as text."""

import subprocess
from uuid import uuid4

from sqlalchemy import select, update

from kubnode.admin.search import Filters, every_match
from kubnode.queue.attempts import claim_job, commit_job
from kubnode.queue.deliveries import claim_batch
from kubnode.queue.jobs import InstanceRecord, PatientStudy, queue_radiograph
from kubnode.service.worker import earlier_results
from kubnode.store.retention import Retention
from kubnode.store.spool import result_file
from kubnode.store.tables import deliveries, jobs, processes, studies

SUBJECT = PatientStudy("CR", "ID-73519", "Quimby^Ramona", "ACC-88214", filing="first patient")
STUDY_UID = "1.2.826.0.1.99887766"
WEEK = Retention(days=7, failed_days=30)
CLOCKS = {
    jobs: ("due_at", "lease_until", "finished_at"),
    deliveries: ("due_at", "lease_until", "finished_at", "created_at"),
    studies: ("due_at", "deadline_at"),
    processes: ("seen_at",),
}


def queue(store, *, uid=None, sender="pacs", subject=SUBJECT, terms=None, **routes):
    file = store.spool.new_image()
    file.write_text(str(subject))
    uid = uid or uuid4().hex
    instance = InstanceRecord(
        sender, "PACS", "127.0.0.1", "1.2.840.10008.5.1.4.1.1.1", uid, study_uid=STUDY_UID
    )
    return queue_radiograph(store, file, instance, subject, routes or {sender: ["sc", "seg"]}, terms)


def commit(store, attempt, key="key", outcome="stones", pixels="pixels"):
    """Commit a made-up result, which replaces earlier ones by the pipeline's rule."""
    attempt.folder.mkdir()
    for kind in attempt.kinds:
        result_file(attempt.folder, kind).write_text(f"{key} {SUBJECT}")
    objects = {kind: f"{key}.{kind}" for kind in sorted(attempt.kinds)}
    earlier = () if outcome == "failed" else earlier_results(attempt)
    replaces = frozenset(
        one.key for one in earlier if one.key != key and one.only_if_pixels in (None, pixels)
    )
    result = {"outcome": outcome, "key": key, "objects": objects, "summary": {"study": STUDY_UID}}
    return commit_job(store, attempt, result | {"pixels_digest": pixels, "replaces": replaces})


def analyse(store, key="key", outcome="stones", pixels="pixels", **received):
    queue(store, **received)
    attempt = claim_job(store)  # None for a prior that can correct nothing
    return attempt and commit(store, attempt, key, outcome, pixels)


def deliver(store, state="sent", peer="pacs", reason=None):
    batch = claim_batch(store, peer)
    with store.engine.begin() as connection:
        for delivery in batch.deliveries:
            batch.lease.finish(connection, delivery.id, state, reason=reason)


def let_time_pass(store, seconds, *tables):
    with store.engine.begin() as connection:
        for table in tables or CLOCKS:
            connection.execute(
                update(table).values({name: table.c[name] - seconds for name in CLOCKS[table]})
            )


def list_jobs(store):
    """Oldest first."""
    return list(every_match(store, Filters()))[::-1]


def rows(store, table, *where):
    with store.reading() as connection:
        return connection.execute(select(table).where(*where).order_by(*table.primary_key)).mappings().all()


def bytes_under(folder):
    """By another process: closing a database's file in this one would drop SQLite's locks on it."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return subprocess.run(["cat", *files], capture_output=True).stdout
