"""Each result becomes a case for readers to review, with a place in one of the two queues."""

from __future__ import annotations

import hmac
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from kubnode.config.tables import SAMPLE_SHARE
from kubnode.store import ct_pairs
from kubnode.store.tables import ReviewQueue, cases, jobs, secrets

PSEUDONYM_KEY = "pseudonym key"  # in `secrets`
RESULTS = ("stones", "no_stone_detected")  # the outcomes that can be reviewed and compared
MARK_KEYS = ("number", "row", "column", "side", "site", "certainty", "score", "long_axis_mm")
TWINS = ("image", "patient", "model_digest", "threshold")  # cases that agree in these are reviewed once
MAX_MARKS = 4  # more make an image no more instructive

Row = Mapping[Any, Any]


def add_case(connection: Connection, job: Row, geometry: Row | None, sample_share: float) -> None:
    """In the transaction that finishes the job."""
    if not _has_result(job):
        return
    key = pseudonym_key(connection)
    patient = pseudonym(key, job["patient_id"])
    lock_patient(connection, patient)
    earlier = select(cases.c.queue).where(
        cases.c.patient == (patient or ""), (cases.c.queue + "").is_not(None)
    )
    queue = connection.scalar(earlier.limit(1)) or _queue_for(key, patient, sample_share)
    case = _case_values(job, geometry, key, queue)
    connection.execute(insert(cases), case)
    offer_one_twin(connection, case)
    ct_pairs.pair(connection, case)


def cases_of_old_jobs(finished: Iterable[Row], key: str) -> list[dict[str, Any]]:
    """For the jobs of 0.1.0 and 0.2.0, which kept no outline, station or study date."""
    found, offered = [], set()
    for job in filter(_has_result, finished):
        case = _case_values(job, None, key, _queue_for(key, pseudonym(key, job["patient_id"]), SAMPLE_SHARE))
        twins, is_replaced = tuple(case[name] for name in TWINS), job["replaced_by"] is not None
        if is_offered := bool(case["queue"]) and not is_replaced and twins not in offered:
            offered.add(twins)
        flags = {"is_offered": is_offered, "is_replaced": is_replaced, "is_corrected": is_replaced}
        found.append(case | flags | {"has_old_verdict": job["review"] is not None})
    return found


def follow_replacements(connection: Connection, job_ids: Sequence[int]) -> None:
    """A replaced result leaves its queue. Its reviews still count if only the model has changed."""
    if not job_ids:
        return
    later = jobs.alias("later")
    is_corrected = later.c.filing.is_distinct_from(jobs.c.filing) | later.c.pixels_digest.is_distinct_from(
        jobs.c.pixels_digest
    )
    replaced = (
        select(cases, is_corrected.label("corrected"))
        .join(jobs, jobs.c.id == cases.c.job_id)
        .join(later, later.c.id == jobs.c.replaced_by)
        .where(cases.c.job_id.in_(job_ids), ~cases.c.is_corrected)
    )
    for case in connection.execute(replaced).mappings().all():
        values = {"is_offered": False, "is_replaced": True, "is_corrected": bool(case["corrected"])}
        connection.execute(update(cases).where(cases.c.job_id == case["job_id"]).values(values))
        offer_one_twin(connection, case)
        ct_pairs.pair_again(connection, [case["job_id"]])


def offer_one_twin(connection: Connection, case: Row) -> None:
    """A live job and a backfill may have the same result. Only the first that is still kept is handed out."""
    names = (*TWINS, "job_id", "queue", "readings", "is_offered", "is_sampled", "is_replaced", "is_corrected")
    same_image = select(*cases.c[*names], cases.c.purged_at).where(cases.c.image == case["image"])
    rows = connection.execute(same_image.order_by(cases.c.job_id)).mappings()
    twins = [
        row for row in rows if all(row[name] == case[name] for name in TWINS) and not row["is_corrected"]
    ]
    used = (row for row in twins if row["is_sampled"] or row["queue"] == ReviewQueue.INSTRUCTIVE)
    if any(row["is_offered"] for row in twins) or any(row["readings"] for row in used):
        return
    kept = (
        row["job_id"] for row in twins if row["queue"] and not row["is_replaced"] and not row["purged_at"]
    )
    if first := next(kept, None):
        connection.execute(update(cases).where(cases.c.job_id == first).values(is_offered=True))


def pseudonym_key(connection: Connection) -> str:
    return str(connection.scalar(select(secrets.c.value).where(secrets.c.name == PSEUDONYM_KEY)))


def pseudonym(key: str, patient_id: str | None) -> str | None:
    """Of the ID alone: not every image gives the issuer, and a name may change.

    Two patients with one pseudonym do no harm. One patient with two could be in both queues.
    """
    if not (text := (patient_id or "").strip().casefold()):
        return None
    return _keyed_hash(key, "patient", text.lstrip("0"))


def exact_id(key: str, patient_id: str) -> str:
    return _keyed_hash(key, "exact ID", patient_id.strip())


def lock_patient(connection: Connection, patient: str | None) -> None:
    """Of a film and a CT that finish at once, one has to see the other. SQLite has only one writer."""
    if patient and connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(patient))))


def _has_result(job: Row) -> bool:
    return job["outcome"] in RESULTS and not job["compares"] and bool((job["summary"] or {}).get("model"))


def _queue_for(key: str, patient: str | None, sample_share: float) -> ReviewQueue | None:
    """An image with no patient ID may be of a patient in either queue, so it joins neither."""
    if patient is None:
        return None
    is_sample = _fraction(_keyed_hash(key, "queue", patient)) < sample_share
    return ReviewQueue.SAMPLE if is_sample else ReviewQueue.INSTRUCTIVE


def _case_values(job: Row, geometry: Row | None, key: str, queue: str | None) -> dict[str, Any]:
    summary, model = job["summary"], job["summary"]["model"]
    stones = summary.get("stones", [])
    places = geometry["marks"] if geometry else [_old_place(summary, stone) for stone in stones]
    marks = [
        {name: stone.get(name) for name in MARK_KEYS} | place
        for stone, place in zip(stones, places, strict=True)
    ]
    image = _keyed_hash(key, "image", job["pixels_digest"] or str(job["id"]))
    day = date.fromisoformat(job["study_date"]) if job["study_date"] else None
    # From the pixels, so that the sample's order owes nothing to the result, and is the same for every model.
    lot = _fraction(image)
    return {
        "job_id": job["id"],
        "result_key": job["result_key"] or "",
        "modality": "KUB" if job["study_id"] is None else "CT",
        "outcome": job["outcome"],
        "model": f"{model['name']} {model['version']}",
        "model_digest": model.get("digest", ""),
        "threshold": model["threshold"],
        "month": (day or date.fromtimestamp(job["created_at"])).isoformat()[:7],
        "day": day and day.toordinal(),
        "station": job["station"],
        "patient": pseudonym(key, job["patient_id"]),
        "exact_id": job["patient_id"] and exact_id(key, job["patient_id"]),
        "image": image,
        "cleared_from": (job["peer"] or "") if job["cleared_at"] else None,
        "queue": queue,
        "position": lot / 1000 - _instructiveness(marks) if queue == ReviewQueue.INSTRUCTIVE else lot,
        "findings": {
            **(geometry or {}),
            "marks": marks,
            "not_assessed": summary.get("not_assessed", []),
        },
    }


def _old_place(summary: Row, stone: Row) -> dict[str, Any]:
    """The source images of a CT are listed from head to foot. A multi-frame image does not give the order."""
    uids, uid = summary.get("source_uids", []), stone.get("source_uid")
    index = None if stone.get("frame") else uids.index(uid) if uid in uids else 0
    return {"slice": index, "outline": []}


def _instructiveness(marks: Sequence[Row]) -> float:
    """Each mark gives a label, and one that the model is unsure of gives more."""
    worth = sorted((2 - abs(2 * mark["score"] - 1) for mark in marks), reverse=True)
    return float(sum(worth[:MAX_MARKS]))


def _keyed_hash(key: str, purpose: str, text: str) -> str:
    message = f"{purpose} {text}".encode(errors="replace")
    return hmac.new(key.encode(), message, "sha256").hexdigest()[:20]


def _fraction(digest: str) -> float:
    return int(digest[:12], 16) / 16**12
