"""The tables. Times are seconds since 1970 by the database's clock, which every machine shares."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.expression import FunctionElement


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"


class DeliveryState(StrEnum):
    PENDING = "pending"
    SENDING = "sending"
    SENT = "sent"
    REFUSED = "refused"
    CANCELLED = "cancelled"


class BackfillState(StrEnum):
    COUNTED = "counted"  # its studies are listed, and nobody has started it yet
    RUNNING = "running"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    FINISHED = "finished"


class StudyState(StrEnum):
    """Of a backfill's study, or of the search for a job's prior."""

    WAITING = "waiting"
    FETCHING = "fetching"
    ANALYSING = "analysing"
    ANALYSED = "analysed"
    SKIPPED = "skipped"
    FAILED = "failed"


class ReviewQueue(StrEnum):
    """Each patient belongs to one."""

    SAMPLE = "sample"  # in random order, for figures
    INSTRUCTIVE = "instructive"  # the most instructive first, for training


UNFINISHED = (JobState.QUEUED, JobState.RUNNING)
UNSENT = (DeliveryState.PENDING, DeliveryState.SENDING)
SENT_OR_ON_ITS_WAY = (*UNSENT, DeliveryState.SENT)
# The kind of a delivery that withdraws replaced ones. It has their job and their `replaced_by`.
REJECTION_NOTE = "ko"
# The kind of a delivery to an HL7 peer. It has the UID of the capture, and no file of its own.
HL7_MESSAGE = "oru"


class Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgres_now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


def _id() -> Column[int]:
    # SQLite numbers rows itself only in a column of type INTEGER, which has 64 bits there.
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default=false())


def _claimable() -> list[Column[Any]]:
    """The columns that `leases` works on."""
    return [
        Column("state", Text, nullable=False),
        Column("due_at", Double, nullable=False, default=Now()),
        Column("failures", Integer, nullable=False, default=0),
        Column("lease_token", Text),
        Column("lease_until", Double),
        Column("reason", Text),
        Column("created_at", Double, nullable=False, default=Now()),
        Column("finished_at", Double),
    ]


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# One row: the folder of the spool that is this database's, so that it never sweeps another's files.
spools = Table("spools", metadata, Column("name", Text, primary_key=True))

# The CT images of one study, one patient and one sender. They become jobs once the study is quiet.
studies = Table(
    "studies",
    metadata,
    _id(),
    Column("key", Text, index=True, unique=True),  # None once its images are gone: later ones start a new row
    Column("request", JSON(none_as_null=True)),  # what its jobs are made from, as of its latest image
    Column("peer", Text),
    Column("study_uid", Text, index=True),
    Column("patient_id", Text, index=True),
    Column("accession_number", Text, index=True),
    Column("created_at", Double, nullable=False, default=Now()),
    Column("last_image_at", Double, nullable=False, default=Now()),
    Column("due_at", Double, index=True),  # when it will be quiet; None while no image awaits a job
    Column("deadline_at", Double, nullable=False),  # when missing slices are waited for no longer
    Column("backfill_study_id", BigInteger, index=True),  # None for live work
    _flag("interrupted"),  # by an abort or a refusal, and the sender has not called again
    _flag("in_parts"),  # an acquisition came over several associations
    Column("worker", Text),  # the one that analyses it early
    Column("worker_until", Double),
)

# The open associations that have carried an image of a study.
open_associations = Table(
    "carriers",
    metadata,
    Column("association", Text, primary_key=True),
    Column("study_id", BigInteger, ForeignKey("studies.id"), primary_key=True),
    Column("process", Text, nullable=False),
)

instances = Table(
    "instances",
    metadata,
    _id(),
    Column("received_at", Double, nullable=False, default=Now()),
    Column("peer", Text),  # None on a node with no peers
    Column("calling_ae", Text, nullable=False),
    Column("address", Text, nullable=False),
    Column("file", Text, index=True),  # its name in the spool, until retention or a full disk
    Column("size_bytes", BigInteger, nullable=False),
    Column("sop_class_uid", Text, nullable=False),
    Column("sop_instance_uid", Text, index=True),
    Column("series_uid", Text, index=True),
    Column("study_uid", Text, index=True),
    Column("uid_digest", Text, index=True),  # of the SOP Instance UID; it outlives retention
    Column("study_id", BigInteger, index=True),  # for CT
    Column("description", Text),  # for CT: all that choosing a series needs
    Column("association", Text),  # for CT: the one that brought it
    Column("retrieval_id", BigInteger, index=True),  # the latest that brought it; None for live work
    Column("search_id", BigInteger, index=True),  # for a fetched prior, which is in no job
    Column("fetch_id", BigInteger, index=True),  # for an image that was fetched again, to be reviewed
)

jobs = Table(
    "jobs",
    metadata,
    _id(),
    *_claimable(),
    Column("priority", Integer, nullable=False, default=0),  # the lowest goes first
    Column("peer", Text),  # the sender
    Column("routes", JSON, nullable=False),  # fixed on arrival, so new settings send nothing old
    Column("modality", Text),
    Column("study_uid", Text, index=True),
    Column("patient_id", Text, index=True),
    Column("patient_name", Text),
    Column("accession_number", Text, index=True),
    Column("study_date", Text),  # as 2027-01-31
    Column("study_description", Text),
    Column("study_time", Text),  # as DICOM writes it
    Column("issuer", Text),  # of the patient ID
    Column("birth_date", Text),
    Column("station", Text),
    Column("compares", BigInteger, index=True),  # for a comparison: the job of the later images
    Column("search_text", Text),  # of the name, the patient ID and the accession number
    Column("description_text", Text),  # the search text of the study description
    Column("backfill_id", BigInteger, index=True),  # None for live work
    Column("backfill_study_id", BigInteger, index=True),
    Column("folder", Text, index=True),  # of the attempt that was committed, in the spool
    Column("outcome", Text),
    Column("summary", JSON(none_as_null=True)),  # its entry of findings.json
    Column("purged_at", Double),
    Column("cleared_at", Double),  # when its images were deleted, and outside a trial its results
    Column("study_id", BigInteger, index=True),  # for CT
    Column("slices", Integer),  # for CT
    Column("stacks", JSON(none_as_null=True)),  # for CT: those that were chosen, best first
    Column("objection", Text),  # why it is to say "Not analysed", where the headers already show that
    Column("skip_reason", Text),  # skipped on arrival: a worker only compares its pixels with earlier ones
    Column("lapses", Integer, nullable=False, server_default="0"),  # kill count: attempts that were killed
    _flag("silent"),  # it belongs to a silent trial, so it gets no deliveries
    Column("review", Text),  # its first reader's review in one word, or a verdict from 0.2.0
    Column("review_note", Text),
    Column("objects", JSON(none_as_null=True)),  # the SOP Instance UID of each result, by its name
    # These tell a resend from a correction. They are digests and numbers, so they outlive retention.
    Column("lineage", Text, index=True),  # equal for jobs that may be about the same images
    Column("related", JSON(none_as_null=True)),  # for CT: the earlier jobs of the same acquisition
    Column("filing", Text),  # the patient and study that the images came under
    Column("pixels_digest", Text),
    Column("slice_digests", Text),  # for CT, with spaces between them
    Column("result_key", Text),
    Column("replaced_by", BigInteger),  # the job with a later result, or a corrected image
    Index(None, "state", "priority", "due_at"),
    Index(None, "purged_at", "finished_at"),
    Index(None, "cleared_at", "finished_at"),
    Index(None, "created_at"),
    Index(None, "finished_at"),
    Index(None, "state", "id"),
    Index(None, "peer", "id"),
    Index(None, "silent", "id"),
    Index(None, "outcome", "id"),
    Index(None, "pixels_digest", "id"),
    Index(None, "study_date", "id"),
    Index(None, "description_text", "id"),
    Index(None, "id", "search_text", "description_text"),  # a search for part of a word reads only this
)

job_instances = Table(
    "job_instances",
    metadata,
    Column("job_id", BigInteger, ForeignKey("jobs.id"), primary_key=True),
    Column("instance_id", BigInteger, ForeignKey("instances.id"), primary_key=True, index=True),
)

# The migrations give Postgres the same. Saying so here would import its dialect into every command.
_REPLACED = text("replaced_by IS NOT NULL")
_REFILED = text("refiled_by IS NOT NULL")
_LIVE = text("state IN ('pending', 'sending', 'sent') AND replaced_by IS NULL")

deliveries = Table(
    "deliveries",
    metadata,
    _id(),
    *_claimable(),
    Column("job_id", BigInteger, ForeignKey("jobs.id"), nullable=False, index=True),
    Column("peer", Text, nullable=False),
    Column("kind", Text, nullable=False),  # the object's name: its kind, and for a CT key image "sc-1"
    Column("result_key", Text, nullable=False, index=True),  # a digest, so it may outlive retention
    Column("sop_instance_uid", Text, nullable=False, index=True),  # the result's own
    Column("replaced_by", BigInteger),  # the job with a later result, or a corrected image
    Column("refiled_by", BigInteger),  # the job that may be of the same image, under another patient or study
    Column("kept_at", Double),  # when an admin said that it is filed correctly
    Column("removed_at", Double),  # when an admin said that the replaced object has left the peer
    Column("note_id", BigInteger),  # the delivery of the rejection note that withdraws it
    Column("checked_at", Double),  # when the peer last said where it, or its source image, is filed
    _flag("unanswered"),  # it was once sent and no response was recorded, so the peer may hold it
    Index(None, "state", "peer", "due_at"),
    Index(None, "peer", "job_id"),
    Index(None, "replaced_by", sqlite_where=_REPLACED),
    Index(None, "refiled_by", sqlite_where=_REFILED),
    Index(None, "finished_at"),
    Index(None, "result_key", "peer", "kind", unique=True, sqlite_where=_LIVE),
)

events = Table(
    "events",
    metadata,
    _id(),
    Column("at", Double, nullable=False, default=Now()),
    Column("job_id", BigInteger, ForeignKey("jobs.id"), nullable=False, index=True),
    Column("delivery_id", BigInteger, ForeignKey("deliveries.id")),  # None for the job's own
    Column("state", Text, nullable=False),  # the one that it entered
    Column("reason", Text),
)

# New results, numbered in the order in which they were committed.
feed = Table(
    "feed",
    metadata,
    _id(),
    Column("job_id", BigInteger, nullable=False, index=True),
    Column("result_key", Text),
)

backfills = Table(
    "backfills",
    metadata,
    _id(),
    Column("name", Text, nullable=False, index=True, unique=True),
    Column("peer", Text, nullable=False),
    Column("first_day", Text),  # None for a list of accession numbers
    Column("last_day", Text),
    Column("modalities", JSON, nullable=False),
    Column("description", Text),  # a pattern
    Column("hours", Text),  # as 19-7
    _flag("send"),
    Column("state", Text, nullable=False),
    Column("reason", Text),  # why it is paused, or fetches nothing now
    Column("due_at", Double, nullable=False, default=Now()),  # when to try its archive again
    Column("created_at", Double, nullable=False, default=Now()),
    Column("stopped_at", Double),  # None while it runs
)

backfill_studies = Table(
    "backfill_studies",
    metadata,
    _id(),
    *_claimable(),
    Column("backfill_id", BigInteger, ForeignKey("backfills.id"), nullable=False),
    Column("study_uid", Text, index=True),  # None where the archive listed no study, or after retention
    Column("study_date", Text),
    Column("study_description", Text),
    Column("accession_number", Text),
    Column("same_as", BigInteger, index=True),  # another backfill's row, whose jobs this one shares
    Column("fetched_at", Double),
    Column("purged_at", Double),
    Index(None, "state", "backfill_id", "id"),
    Index(None, "backfill_id", "purged_at"),
)

# The search for the earlier study that a job is compared with. The comparison itself is a further job.
prior_searches = Table(
    "prior_searches",
    metadata,
    _id(),
    *_claimable(),
    Column("job_id", BigInteger, ForeignKey("jobs.id"), nullable=False, index=True),
    Column("peer", Text, nullable=False),  # the archive
    Column("tried", JSON, nullable=False),  # digests of the studies' UIDs
    Column("priors", JSON(none_as_null=True)),  # the images to try, until they have been compared
    Column("comparison_id", BigInteger, index=True),  # its latest job
    # By these a correction of the prior is known. They are digests and numbers, so they outlive retention.
    Column("prior_job", BigInteger, index=True),  # None if it was fetched
    Column("prior_image", Text, index=True),  # the film's `uid_digest`, or one slice's
    Column("prior_pixels", Text, index=True),
    Column("prior_filing", Text),
    Column("prior_key", Text),  # the result key that the prior's own result would have
    Index(None, "state", "due_at"),
)

_CASE_FILTERS = ("job_id", "readings", "cleared_from", "modality", "model_digest")

# A job's result, as readers review it. It names no patient. One that has a review outlives its job.
cases = Table(
    "cases",
    metadata,
    Column("job_id", BigInteger, ForeignKey("jobs.id"), primary_key=True, autoincrement=False),
    Column("result_key", Text, nullable=False),
    Column("modality", Text, nullable=False),  # "KUB" or "CT"
    Column("outcome", Text, nullable=False),
    Column("model", Text, nullable=False),  # its name and version
    Column("model_digest", Text, nullable=False),
    Column("threshold", Double, nullable=False),
    Column("month", Text, nullable=False),  # of the study, as 2027-01
    Column("day", Integer),  # the study date's ordinal, until the job is purged
    Column("station", Text),
    Column("patient", Text),  # a keyed hash of the patient ID, in any case and without leading zeros
    Column("exact_id", Text, index=True),  # one of the ID as it is, by which a patient's cases are deleted
    Column("image", Text, nullable=False),  # a keyed hash of the pixels
    Column("queue", Text),  # None if it can be in neither
    Column("position", Double, nullable=False),  # in its queue; the lowest goes first
    Column("readings", Integer, nullable=False, server_default="0"),  # how many reviews it has
    _flag("is_offered"),  # its queue may hand it out
    _flag("is_sampled"),  # the random sample has reached it, so its review counts in figures
    _flag("is_replaced"),
    _flag("is_corrected"),  # replaced by another image, or by this one under another patient or study
    _flag("has_old_verdict"),  # from 0.2.0, in its job's row
    Column("ct_job_id", BigInteger, index=True),  # for a film: the patient's nearest CT
    Column("ct_days", Integer),  # between the two
    Column("ct_conflicts", Integer, nullable=False, server_default="0"),  # likely false marks, and misses
    Column("cleared_from", Text),  # the sender, or "", once the images have left the spool
    Column("purged_at", Double, index=True),  # when its job was
    Column("findings", JSON, nullable=False),  # the marks, what was not assessed, and the image's geometry
    Column("source", JSON(none_as_null=True)),  # once its job is purged: the UIDs by which to fetch it again
    Index(None, "patient", "modality", "day"),
    Index(None, "image"),
    Index(None, "readings"),
    # The queues are read and counted from these alone.
    Index("ix_cases_queue", "queue", "is_offered", "position", *_CASE_FILTERS),
    Index(
        "ix_cases_ct_conflicts", "queue", "is_offered", "ct_conflicts", "position", "ct_days", *_CASE_FILTERS
    ),
)

reviews = Table(
    "reviews",
    metadata,
    _id(),
    Column("job_id", BigInteger, ForeignKey("cases.job_id"), nullable=False),
    Column("reader", Text, nullable=False),  # no foreign key: a review outlives its reader's login
    Column("conclusion", Text, nullable=False),
    Column("verdicts", JSON, nullable=False),  # by the mark's number
    Column("missed", JSON, nullable=False),  # outlines
    Column("note", Text),  # until the job is purged, since it may name the patient
    Column("saved_at", Double, nullable=False, default=Now()),
    Index(None, "job_id", "reader", unique=True),
)

# The cases that a queue has handed to a reader, and that the reader has not reviewed yet.
reservations = Table(
    "reservations",
    metadata,
    _id(),
    Column("job_id", BigInteger, nullable=False, index=True),
    Column("reader", Text, nullable=False),
    Column("ends_at", Double, nullable=False),
)

# A request to fetch a case's images again. It ends `analysed` if they came; `due_at` is then their last use.
case_fetches = Table(
    "case_fetches",
    metadata,
    _id(),
    *_claimable(),
    Column("job_id", BigInteger, nullable=False, index=True, unique=True),
    Column("peer", Text, nullable=False),  # the archive
    Index(None, "state", "due_at"),
)

# Each request for a series, written before it is made, so that its images are known whenever they come.
retrievals = Table(
    "retrievals",
    metadata,
    _id(),
    Column("backfill_study_id", BigInteger, ForeignKey("backfill_studies.id"), index=True),
    Column("search_id", BigInteger, index=True),  # for a prior, instead of backfill_study_id
    Column("fetch_id", BigInteger, index=True),  # for a case, instead of either
    Column("series_digest", Text, nullable=False, index=True),
    Column("number", Integer, index=True),  # its Message ID
    Column("created_at", Double, nullable=False, default=Now()),
    Column("peer", Text, nullable=False),
    _flag("is_move"),
    Column("listed", Text),  # digests of the instances that a move is to bring; None if they are not known
    Column("names_originator", Boolean),  # whether its C-STOREs did; None until an image comes
    _flag("is_complete"),
    Index(None, "peer", "names_originator"),
)

# Who sent what, where it went, and what people did. It holds nothing about a patient, and is never purged.
audit = Table(
    "audit",
    metadata,
    _id(),
    Column("at", Double, nullable=False, default=Now(), index=True),
    Column("action", Text, nullable=False),
    Column("party", Text, nullable=False),  # who did it, or to whom it was sent
    Column("peer", Text),
    Column("job_id", BigInteger, index=True),
    Column("detail", Text),
    Index(None, "action", "at"),
)

rejections = Table(
    "rejections",
    metadata,
    Column("calling_ae", Text, primary_key=True),
    Column("called_ae", Text, primary_key=True),
    Column("address", Text, primary_key=True),
    Column("reason", Text, nullable=False),  # the latest
    Column("count", BigInteger, nullable=False),
    Column("first_at", Double, nullable=False, default=Now()),
    Column("last_at", Double, nullable=False, default=Now()),
    _flag("is_certified"),  # it called over TLS, with a certificate that we trust
    _flag("by_settings"),  # other settings would have admitted it
)

contacts = Table(
    "contacts",
    metadata,
    Column("peer", Text, primary_key=True),
    Column("heard_at", Double),  # when it last called to store
    Column("reached_at", Double),  # when it last accepted our association
    Column("failed_at", Double),
    Column("error", Text),  # of the last call, if that failed
    Column("endpoint", Text),  # a digest of the address that this row is about
    Column("down_since", Double),  # the first of the calls in a row that it did not answer
    Column("next_try_at", Double),  # until when its deliveries back off
)

processes = Table(
    "processes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("version", Text, nullable=False),
    Column("roles", JSON, nullable=False),
    Column("address", Text),  # on which a receiver listens
    Column("spool_mark", Text, nullable=False),  # equal for processes that share one spool
    Column("models", JSON, nullable=False),  # a worker's "kub" and "ct": name, version, digest, threshold
    Column("device", Text),
    Column("faults", JSON, nullable=False),  # sentences that say what is wrong with it now
    Column("started_at", Double, nullable=False, default=Now()),
    Column("seen_at", Double, nullable=False, default=Now()),
)

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("password_hash", Text),  # None: only a reverse proxy can log this user in
    Column("csrf_key", Text, nullable=False),  # for forms that come through that proxy, with no session
    Column("created_at", Double, nullable=False, default=Now()),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),  # of its token
    Column("user_name", Text, ForeignKey("users.name"), nullable=False),
    Column("ends_at", Double, nullable=False),
)

# Single values, such as the time when the database's file was last rewritten.
secrets = Table(
    "secrets", metadata, Column("name", Text, primary_key=True), Column("value", Text, nullable=False)
)
