"""Where a job's result is, in plain words."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kubnode.admin.records import ArrivingStudy, Delivery, Job
from kubnode.admin.wording import counted, local_time
from kubnode.config import RESULTS_FOLDER, Config
from kubnode.queue.replacement import WAITING
from kubnode.store.contacts import read_contact
from kubnode.store.database import Store
from kubnode.store.tables import UNSENT, DeliveryState, JobState

TONES = ("good", "plain", "busy", "warn", "bad")  # from the least pressing to the most


@dataclass(frozen=True)
class Progress:
    text: str
    tone: str
    see_job: int | None = None  # the job that has the result instead
    waiting_peers: tuple[str, ...] = ()  # those for which "Send now" would help


def job_progress(store: Store, config: Config, job: Job) -> Progress:
    if job.replaced_by is not None:
        text = f"Replaced. Job {job.replaced_by} has a later result, or a corrected image."
        return Progress(text, "warn", job.replaced_by)
    parts = [_analysis(job)]
    if job.finished_at is not None:
        current = [each for each in job.deliveries if each.replaced_by is None]
        for peer in dict.fromkeys(each.peer for each in current):
            parts.append(_at_peer(store, config, peer, [each for each in current if each.peer == peer]))
        if job.state is JobState.DONE and not current:
            parts.append(Progress(_why_unsent(job), "plain"))
    return replace(
        parts[0],
        text=" ".join(part.text for part in parts),
        tone=max((part.tone for part in parts), key=TONES.index),
        waiting_peers=sum((part.waiting_peers for part in parts), ()),
    )


def arriving_progress(study: ArrivingStudy) -> str:
    so_far = f"{counted(study.images, 'image')} so far, the last at {_clock(study.last_image_at)}"
    if study.due_at == study.deadline_at:
        return f"Not analysed yet: slices are missing. {so_far}. The node waits until {_clock(study.due_at)}."
    return f"Not analysed yet: the CT is still arriving. {so_far}."


def _analysis(job: Job) -> Progress:
    reason = job.reason or ""
    if job.state is JobState.DONE:
        return Progress("Compared." if job.compares else "Analysed.", "good")
    if job.state is JobState.RUNNING:
        return Progress("Being analysed now.", "busy")
    if reason == WAITING:
        until = f"It waits for more slices until {_clock(job.due_at)}."
        return Progress(f"Not analysed yet: the series does not cover the urinary tract. {until}", "busy")
    if job.state is JobState.QUEUED:
        return Progress(f"Not analysed yet: it is waiting in the queue. {reason}".strip(), "busy")
    if first := re.match(r"A resend\b.* job (\d+) ", reason):
        return Progress(f"A resend. Job {first[1]} has the result.", "plain", int(first[1]))
    later = re.match(r"Job (\d+) has a later version", reason)
    tone = "bad" if job.state is JobState.FAILED else "plain"
    return Progress(
        f"Not {'compared' if job.compares else 'analysed'}. {reason}".strip(),
        tone,
        int(later[1]) if later else None,
    )


def _why_unsent(job: Job) -> str:
    if job.silent:
        return f"The result is only here, since a {job.silence} sends none."
    return job.reason if job.reason and job.reason.startswith("Not sent") else "No peer takes its result."


def _at_peer(store: Store, config: Config, peer: str, theirs: Sequence[Delivery]) -> Progress:
    place = "the results folder" if peer == RESULTS_FOLDER else peer
    unsent = [each for each in theirs if each.state in UNSENT]
    lost = [each for each in theirs if each.state in (DeliveryState.REFUSED, DeliveryState.CANCELLED)]
    if not unsent and not lost:
        return Progress(f"At {place} since {_clock(max(each.finished_at or 0 for each in theirs))}.", "good")
    sent = len(theirs) - len(unsent) - len(lost)
    where = f"Only {sent} of {len(theirs)} objects at {place}" if sent else f"Not at {place}"
    if unsent:
        why = _why_waiting(store, config, peer, unsent)
        return replace(why, text=f"{where} {'so far' if sent else 'yet'}: {why.text}")
    last = max(lost, key=lambda each: (each.state is DeliveryState.REFUSED, each.finished_at or 0))
    when = f"at {_clock(last.finished_at or 0)}. {last.reason or ''}".strip()
    if last.state is DeliveryState.REFUSED:
        return Progress(f"{where}: it refused {'the rest' if sent else 'the result'} {when}", "bad")
    return Progress(f"{where}: sending was cancelled {when}", "warn")


def _why_waiting(store: Store, config: Config, name: str, unsent: Sequence[Delivery]) -> Progress:
    due_at, down_since = min(each.due_at for each in unsent), None
    peers = () if name == RESULTS_FOLDER else (name,)
    if name != RESULTS_FOLDER:
        if (peer := config.peers.get(name)) is None or not peer.can_receive:
            return Progress("the settings have no address for that peer.", "bad")
        if peer.paused:
            return Progress("that peer is paused.", "warn")
        with store.reading() as connection:
            contact = read_contact(connection, name, peer)
        due_at, down_since = max(due_at, contact.next_try_at or 0), contact.down_since
    again = f"Next try at {_clock(due_at)}." if due_at > time.time() else "Trying again now."
    if down_since is not None:
        return Progress(f"it has not answered since {_clock(down_since)}. {again}", "warn", None, peers)
    if failed := next((each for each in unsent if each.failures and each.reason), None):
        return Progress(f"the last try failed. {failed.reason} {again}", "warn", None, peers)
    sending = any(each.state is DeliveryState.SENDING for each in unsent)
    return Progress("it is being sent now." if sending else "it is waiting for its turn.", "busy")


def _clock(at: float) -> str:
    today = local_time(at, "%F") == local_time(time.time(), "%F")
    return local_time(at, "%H:%M" if today else "%H:%M on %Y-%m-%d")
