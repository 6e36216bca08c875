"""The silent trial: starting and ending it, and exporting its results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from sqlalchemy import Connection, func, insert, select

from kubnode.admin.audit import audited
from kubnode.admin.export import SHEETS
from kubnode.admin.filters import COUNTED, IN_A_TRIAL, Filters, Trial
from kubnode.admin.jobs import ActionError, resend, sent_by_another_job
from kubnode.admin.search import every_match
from kubnode.admin.status import unsent
from kubnode.admin.wording import counted
from kubnode.config import Config
from kubnode.config.edit import set_silent
from kubnode.store import audit, tables, trials
from kubnode.store.database import Store
from kubnode.store.tables import DeliveryState, Now, deliveries, jobs

EXPORTED = "trial exported"  # in the audit trail
CANCELLED = "A silent trial began."  # the reason of a delivery

_KEPT = IN_A_TRIAL & COUNTED & jobs.c.purged_at.is_(None)


def list_trials(connection: Connection) -> list[Trial]:
    """Oldest first. There is always one, as a trial from before the audit trail knew of trials has jobs."""
    found = [Trial(1, None, None, None)]
    for action, at, _ in connection.execute(trials.CHANGES.order_by(tables.audit.c.at, tables.audit.c.id)):
        last = found[-1]
        if action == trials.ENDED:
            found[-1] = replace(last, ended_at=last.ended_at or at)
        elif last.ended_at is None:
            found[-1] = replace(last, started_at=last.started_at or at)
        else:
            found[-1:] = replace(last, next_at=at), Trial(last.number + 1, at, None, None)
    return found


def start_effects(store: Store, config: Config) -> list[str]:
    """What to tell the user before they confirm."""
    with store.reading() as connection:
        waiting = sum(backlog.count for backlog in unsent(connection).values())
    return [
        "Images are still received and analysed, but their results stay in this console. "
        "They are never sent to a peer, even after the trial.",
        f"Each result is kept for {counted(config.node.trial_days, 'day')}. "
        "For a longer trial, set keep_trial_days under [node].",
        f"Results that are still waiting to be sent are cancelled: {counted(waiting, 'object')} at present.",
    ]


def start(store: Store, config: Config, actor: str) -> str:
    """Raises ConfigError if the settings file cannot be changed, as does `end`."""
    with audited(store, trials.STARTED, actor):
        set_silent(config.file, True)
    return "The silent trial has started."


def end_effects(store: Store, config: Config) -> list[str]:
    return [
        "The results of images that arrive from now on go to the peers, and a PACS keeps what it is sent.",
        "Nothing from the trial is sent. Export its results: each is purged "
        f"{counted(config.node.trial_days, 'day')} after it was made.",
        *_about_cancelled(store),
    ]


def end(store: Store, config: Config, actor: str) -> str:
    with audited(store, trials.ENDED, actor):
        set_silent(config.file, False)
    return " ".join(["The silent trial has ended. New results are sent.", *_about_cancelled(store)])


def cancelled_jobs(connection: Connection) -> list[int]:
    """The jobs whose results a trial's start cancelled, and which can still be sent. Oldest first."""
    cancelled = select(deliveries.c.job_id).where(
        deliveries.c.state == DeliveryState.CANCELLED,
        deliveries.c.reason == CANCELLED,
        deliveries.c.replaced_by.is_(None),
        ~sent_by_another_job(),
    )
    kept = select(jobs.c.id).where(jobs.c.id.in_(cancelled), (jobs.c.cleared_at + 0).is_(None))
    return list(connection.scalars(kept.where(jobs.c.replaced_by.is_(None)).order_by(jobs.c.id)))


def send_cancelled(store: Store, config: Config, actor: str) -> str:
    with store.reading() as connection:
        numbers = cancelled_jobs(connection)
    count, problems = 0, []
    for number in numbers:
        try:
            count += resend(store, config, number, actor, states=[DeliveryState.CANCELLED])
        except ActionError as error:
            problems.append(f"Job {number}: {error}")
    sent = f"{counted(count, 'object')} will be sent."
    if problems:
        raise ActionError(f"{sent} {counted(len(problems), 'job')} cannot be sent. {problems[0]}")
    return sent


def _about_cancelled(store: Store) -> list[str]:
    with store.reading() as connection:
        count = len(cancelled_jobs(connection))
    cancelled = f"The results of {counted(count, 'earlier job')} were cancelled when a trial began."
    return [f"{cancelled} Once no trial runs, you can send them from the trial's page."] if count else []


def count_results(connection: Connection, trial: Trial) -> Counter[str]:
    """By outcome."""
    counts = select(jobs.c.outcome, func.count()).where(trial.condition(), COUNTED).group_by(jobs.c.outcome)
    return Counter(dict(iter(connection.execute(counts))))


def export(store: Store, trial: Trial, sheet: str, actor: str, *, every_job: bool = False) -> Iterator[bytes]:
    """A trial's "results" or "stones", as CSV: those that its page counts, or `every_job`."""
    with store.engine.begin() as connection:
        audit.record(connection, EXPORTED, actor, detail=f"{sheet}.csv of trial {trial.number}")
        began = connection.scalar(select(Now()))
    yield from SHEETS[sheet].write(every_match(store, Filters(trial=trial, counted=not every_job)))
    if sheet == "results":  # it has every result and review, and was not broken off
        entry = {"at": began, "action": EXPORTED, "party": actor, "detail": _complete(trial)}
        with store.engine.begin() as connection:
            connection.execute(insert(tables.audit), entry)


def oldest_unexported(connection: Connection) -> float | None:
    """When the first result was made that is still kept, and is in no complete export."""
    trail = tables.audit.c
    oldest = select(jobs.c.finished_at).where(_KEPT).order_by(jobs.c.id).limit(1)
    for trial in list_trials(connection):
        # In 0.2.0 "results.csv" had all trials.
        complete = trail.action == EXPORTED, trail.detail.in_((_complete(trial), "results.csv"))
        exported = connection.scalar(select(func.max(trail.at)).where(*complete)) or 0
        if made := connection.scalar(oldest.where(trial.condition(), jobs.c.finished_at + 0 > exported)):
            return float(made)
    return None


def _complete(trial: Trial) -> str:
    return f"results.csv of trial {trial.number}, to its end"
