"""A database with a long history, for the console's benchmark.

The jobs span 30 days and none is purged. The oldest third are a silent trial. The next third are two silent
backfills, one nine times as large as the other, and a third backfill has as many studies to fetch as there
are jobs. Of the jobs, 1% each have failed, been replaced or been refused, the newest 1% wait for a peer
that is down, and 1% are of one test patient. Each has the findings of a real analysis. Of the results, 10%
count as CT, 10% are paired with one, 4% have a review, and a quarter of those have a second.
"""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Table, insert, text

from kubnode.phantom.kub import make_phantom
from kubnode.pipeline import process
from kubnode.pipeline.models import load_models
from kubnode.store import audit, tables
from kubnode.store.cases import MARK_KEYS
from kubnode.store.database import Store
from kubnode.store.search_text import search_text
from kubnode.store.spool import make_private_folder, result_file

KINDS = ("sc", "seg", "sr")
NAMES = ("Smith", "Müller", "O'Brien", "Nguyen", "García")
DESCRIPTIONS = ("XR Abdomen KUB", "XR Abdomen supine", "CT Renal stone protocol")
BACKFILLS = {1: "small", 2: "large", 3: "waiting"}
READERS = 50
FILM = "shared.dcm"  # of every job

Rows = Iterator[tuple[Table, dict[str, Any]]]


def uid(number: int, part: int) -> str:
    return f"2.25.{int(audit.digest(str(number), str(part)), 16)}"


def rows_of(number: int, count: int, summary: dict[str, Any], findings: dict[str, Any]) -> Rows:
    at = time.time() - 30 * 86_400 * (1 - number / count) - 5
    silent, kind = number <= 2 * count // 3, number % 100
    backfill = (1 + (number % 10 > 0)) if silent and number > count // 3 else None
    peer = "vna" if number % 10 == 0 else "pacs"
    state = "failed" if kind == 1 else "skipped" if kind % 10 == 5 else "done"
    replaced_by = number + 1 if kind == 2 else None
    image = {"calling_ae": peer.upper(), "address": "127.0.0.1", "size_bytes": 30_000_000, "received_at": at}
    image |= {"sop_class_uid": "1.2.840.10008.5.1.4.1.1.1", "sop_instance_uid": uid(number, 2)}
    image |= {"series_uid": uid(number, 1), "uid_digest": audit.digest(uid(number, 2)), "file": FILM}
    both = {"id": number, "peer": peer, "study_uid": uid(number, 0)}
    yield tables.instances, both | image
    job: dict[str, Any] = {"state": state, "created_at": at, "finished_at": at + 1, "modality": "CR"}
    name, description = f"{NAMES[number % 5]}{number % 997}^Film", DESCRIPTIONS[number % 3]
    names = {"patient_name": name, "patient_id": f"P{number // 2}", "accession_number": f"A{number}"}
    if kind == 7:
        names |= {"patient_name": "Test^Patient", "patient_id": "TEST"}
    job |= names | {"search_text": search_text(*names.values())}
    job |= {"study_description": description, "description_text": search_text(description)}
    job |= {"study_date": time.strftime("%Y-%m-%d", time.localtime(at - number % 7 * 86_400))}
    job |= {"outcome": "stones" if state == "done" else state, "summary": summary, "folder": "shared"}
    job |= {"silent": silent, "review": "agree" if number <= count // 4 and state == "done" else None}
    job |= {"backfill_id": backfill, "backfill_study_id": backfill and number, "lineage": str(number)}
    yield tables.jobs, both | job | {"routes": {peer: KINDS}, "replaced_by": replaced_by}
    yield tables.job_instances, {"job_id": number, "instance_id": number}
    for step in ("queued", "running", state):
        yield tables.events, {"at": at, "job_id": number, "delivery_id": None, "state": step}
    study = {"study_uid": uid(number, 0), "accession_number": f"A{number}", "study_date": job["study_date"]}
    waiting = {"id": count + number, "backfill_id": 3, "state": "waiting", "finished_at": None}
    yield tables.backfill_studies, study | waiting
    if backfill:
        ended = {"id": number, "backfill_id": backfill, "state": state.replace("done", "analysed")}
        yield tables.backfill_studies, study | ended | {"finished_at": at + 1}
    if state == "done":
        yield from case_rows(number, findings)
    if not silent:
        yield tables.feed, {"job_id": number}
        yield tables.prior_searches, {"job_id": number, "peer": peer, "state": "skipped", "tried": []}
    fate = "pending" if number > count * 0.99 else "refused" if kind == 3 else "sent"
    for index, name in enumerate(() if silent else KINDS):
        delivery: dict[str, Any] = {"id": 3 * number + index, "job_id": number, "peer": peer, "kind": name}
        delivery |= {
            "state": fate,
            "created_at": at + 1,
            "finished_at": None if fate == "pending" else at + 2,
        }
        delivery |= {"result_key": uid(number, 3), "sop_instance_uid": uid(number, 4 + index)}
        yield tables.deliveries, delivery | {"replaced_by": replaced_by}
        for step in ("pending", "sending", fate):
            yield tables.events, {"at": at, "job_id": number, "delivery_id": delivery["id"], "state": step}


def case_rows(number: int, findings: dict[str, Any]) -> Rows:
    draw, marks = random.Random(number), findings["marks"]
    queue = "sample" if number // 10 % 2 else "instructive"
    readings = draw.choices((0, 1, 2), (92, 6, 2))[0] if queue == "sample" else 0
    case: dict[str, Any] = {"job_id": number, "result_key": "", "outcome": "stones", "findings": findings}
    case |= {"modality": "KUB" if number % 10 else "CT", "model": "kub", "model_digest": "", "threshold": 0.5}
    case |= {"month": f"2026-{draw.randint(1, 12):02}", "station": f"XR{draw.randint(1, 5)}"}
    case |= {"patient": f"P{number // 2}", "image": str(number), "queue": queue, "position": draw.random()}
    case |= {"readings": readings, "is_offered": True, "is_sampled": readings > 0}
    is_paired = number % 10 == 9
    pair = {"ct_job_id": number + 1 if is_paired else None, "ct_days": 3 if is_paired else None}
    yield tables.cases, case | pair | {"ct_conflicts": int(is_paired)}
    for reader in draw.sample(range(READERS), readings):
        verdicts = {mark["number"]: "stone" if draw.random() < 0.9 else "bone" for mark in marks}
        missed = [marks[0]["outline"]] * (draw.random() < 0.05)
        conclusion = "stones" if missed or "stone" in verdicts.values() else "no_stone"
        review = {"job_id": number, "reader": f"reader{reader}", "conclusion": conclusion}
        yield tables.reviews, review | {"verdicts": verdicts, "missed": missed}


def fill(store: Store, count: int) -> None:
    make_phantom().dataset().save_as(store.spool.images / FILM, enforce_file_format=True)
    result = process([store.spool.images / FILM], load_models(), ["sc"])
    make_private_folder(folder := store.spool.attempts / "shared")
    result.objects["sc"].save_as(result_file(folder, "sc"), enforce_file_format=True)
    summary, geometry = result.summary(), result.geometry() or {}
    placed = zip(summary["stones"], geometry["marks"], strict=True)
    marks = [{key: stone[key] for key in MARK_KEYS} | place for stone, place in placed]
    findings = geometry | {"marks": marks, "not_assessed": []}
    with store.engine.begin() as connection:
        readers = [{"name": f"reader{number}"} for number in range(READERS)]
        connection.execute(insert(tables.users).values(role="reader", csrf_key=""), readers)
        running = insert(tables.backfills).values(peer="pacs", modalities=["CR"], state="running")
        connection.execute(running, [{"id": number, "name": name} for number, name in BACKFILLS.items()])
        for start in range(1, count + 1, 5000):
            batch = defaultdict(list)
            for number in range(start, min(start + 5000, count + 1)):
                for table, row in rows_of(number, count, summary, findings):
                    batch[table].append(row)
            for table in filter(batch.get, tables.metadata.sorted_tables):
                connection.execute(insert(table), batch[table])
        callers = [{"calling_ae": f"CR{number}", "called_ae": "KUBNODE"} for number in range(200)]
        rejected = insert(tables.rejections).values(address="192.0.2.1", reason="No such peer.", count=1)
        connection.execute(rejected, callers)
        if connection.dialect.name == "postgresql":
            connection.execute(text("ANALYZE"))  # as autovacuum would have, over those 30 days
