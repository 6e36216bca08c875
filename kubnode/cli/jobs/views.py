"""Jobs as text for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from kubnode.admin.wording import counted, local_time, stone_details, stone_size
from kubnode.cli.common import print_table, printable
from kubnode.report.wording import count_stones, site_name

if TYPE_CHECKING:
    from kubnode.admin.records import ArrivingStudy, Job, JobHistory
    from kubnode.admin.replaced import ResultAtPeer

REASON_WIDTH, DESCRIPTION_WIDTH = 60, 24
REPLACED_HEADINGS = {
    False: "Replaced. Remove these at the peer, and then mark them in the console:",
    True: "Possibly misfiled. The same image seems to have come again under another patient or study.\n"
    "Check these at the peer, and then mark them in the console:",
}


def print_replaced(results: Sequence[ResultAtPeer]) -> None:
    heading = (
        *("JOB", "LATER JOB", "PEER", "ACCESSION", "PATIENT ID", "RESULT", "STATE"),
        *("SOP INSTANCE UID", "SERIES UID", "STUDY UID", ""),
    )
    if not results:
        typer.echo("There is nothing to remove.")
    for index, misfiled in enumerate(sorted({each.possibly_misfiled for each in results})):
        rows = [
            (
                *(each.job["id"], each.later_job, each.peer),
                *(each.job["accession_number"], each.job["patient_id"]),
                *(one["kind"], one["state"], one["sop_instance_uid"]),
                *(each.series_uid(one), each.job["study_uid"], each.withdrawal or ""),
            )
            for each in results
            if each.possibly_misfiled == misfiled
            for one in each.objects
        ]
        typer.echo("\n" * index + REPLACED_HEADINGS[misfiled])
        _section(heading, rows)


def print_jobs(jobs: Sequence[Job]) -> None:
    heading = (
        *("JOB", "RECEIVED", "FROM", "TYPE", "ACCESSION", "PATIENT ID", "STATE", "DELIVERY"),
        *("STUDY DATE", "DESCRIPTION", "RESULT"),
    )
    rows = [
        (
            job.id,
            local_time(job.created_at),
            job.peer,
            job.modality,
            job.accession_number or None,
            job.patient_id or None,
            job.state,
            _delivery(job),
            job.study_date,
            _shortened(job.study_description, DESCRIPTION_WIDTH),
            _shortened(_result(job), REASON_WIDTH),
        )
        for job in jobs
    ]
    print_table([heading, *rows])


def arriving_line(study: ArrivingStudy) -> str:
    from kubnode.admin.progress import arriving_progress

    whose = f"accession {study.accession_number or '-'}, patient {study.patient_id or '-'}"
    return printable(f"A CT study is arriving: {whose}. {arriving_progress(study)}")


def print_history(history: JobHistory, progress: str) -> None:
    from kubnode.admin.records import timeline

    job, summary = history.job, history.job.summary or {}
    callers = dict.fromkeys(f"{image.calling_ae} at {image.address}" for image in history.images)
    model = summary.get("model")
    facts = {
        "Job": f"{job.id}, {job.state}{', in a silent trial' if job.in_a_trial else ''}",
        "Status": progress,
        "Result": _result(job),
        "Statement": summary.get("statement"),
        "Patient": job.patient_name,
        "Patient ID": job.patient_id,
        "Accession": job.accession_number,
        "Study date": job.study_date,
        "Description": job.study_description,
        "Study UID": job.study_uid,
        "Series UID": ", ".join(dict.fromkeys(filter(None, (image.series_uid for image in history.images)))),
        "Image UID": history.images[0].sop_instance_uid if len(history.images) == 1 else None,
        "Received": f"{counted(len(history.images), 'image')} from {', '.join(callers)}",
        "Model": model and f"{model['name']} {model['version']}",
    }
    print_table((f"{name}:", value) for name, value in facts.items() if value)
    stones = [
        (
            stone["number"],
            stone["side"],
            site_name(stone),
            stone["long_axis_mm"] and stone_size(stone),
            stone["score"],
            stone.get("certainty"),
            ", ".join(stone_details(stone)),
        )
        for stone in summary.get("stones", ())
    ]
    site = "SITE" if job.modality == "CT" else "PROJECTS OVER"
    _section(("STONE", "SIDE", site, "SIZE", "SCORE", "CERTAINTY", ""), stones)
    if job.replaced_by is None and (report := job.report):
        typer.echo("\n".join(["", *map(printable, report.splitlines())]))
    deliveries = [
        (each.peer, each.kind, each.state, each.sop_instance_uid, _note(each.reason, each.replaced_by))
        for each in job.deliveries
    ]
    _section(("TO", "RESULT", "STATE", "SOP INSTANCE UID", ""), deliveries)
    events = [
        (local_time(times[0]), step.subject, step.state, f"{_repeats(times)} {step.reason or ''}".strip())
        for step, times in timeline(history)
    ]
    _section(("TIME", "WHAT", "BECAME", ""), events)


def _repeats(times: Sequence[float]) -> str:
    return f"{len(times)} times, until {local_time(times[-1])}." if times[1:] else ""


def _section(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        typer.echo()
        print_table([heading, *rows])


def _result(job: Job) -> str | None:
    if job.purged_at is not None:
        return "Its details are no longer kept."
    text = job.reason
    if job.state == "done":
        stones = (job.summary or {}).get("stones")
        found = count_stones(stones) if stones else "Stone present, not outlined"
        text = f"{found}." if job.outcome == "stones" else "No stone detected."
    return _note(text, job.replaced_by) or None


def _note(text: str | None, replaced_by: int | None) -> str:
    replaced = f"Replaced by job {replaced_by}. " if replaced_by else ""
    return f"{replaced}{text or ''}".strip()


def _delivery(job: Job) -> str | None:
    if job.silent:
        return "silent"
    return (
        ", ".join(f"{count} {state}" for state, count in Counter(each.state for each in job.results).items())
        or None
    )


def _shortened(text: str | None, width: int) -> str | None:
    return f"{text[: width - 3]}..." if text and len(text) > width else text
