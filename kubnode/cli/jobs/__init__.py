"""`kubnode jobs`"""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from kubnode.admin.wording import Order, counted, local_time
from kubnode.cli.common import (
    ConfigOption,
    JsonOption,
    actor,
    fail,
    grouped,
    load_settings,
    opened_store,
    print_json,
    print_table,
)
from kubnode.cli.jobs import views
from kubnode.cli.jobs.selection import Loose, Selection, Since, Until, read_time

jobs = typer.Typer(help="Find a study's jobs, and retry, resend or delete them.", no_args_is_help=True)

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="Show the newest N at most.")]


@jobs.command("list")
@grouped
def list_jobs(
    selection: Selection,
    loose: Loose,
    sort: Annotated[Order, typer.Option(help="With a minus, descending.")] = "-job",
    limit: Limit = 50,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List jobs, newest first."""
    from kubnode.admin.records import job_json
    from kubnode.admin.search import arriving, every_match

    settings = load_settings(config)
    with opened_store(settings) as store:
        filters = loose.filters(store, selection)
        found = list(every_match(store, filters, limit + 1, sort))
        studies = arriving(store, filters)
    if as_json:
        print_json([job_json(job) for job in found[:limit]])
    elif found:
        views.print_jobs(found[:limit])
    elif not studies:
        place = "the database" if settings.node.database else settings.node.data_dir
        typer.echo(f"No job matches, in {place}. If the sender was rejected, `kubnode check` says why.")
    if len(found) > limit:
        typer.echo(
            f"These are the {'newest' if sort == '-job' else 'first'} {limit}; --limit shows more.", err=True
        )
    for study in studies:
        typer.echo(views.arriving_line(study), err=as_json)


@jobs.command()
@grouped
def show(
    selection: Selection,
    loose: Loose,
    limit: Limit = 20,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show each job in full: its findings, deliveries and timeline."""
    from kubnode.admin.progress import job_progress
    from kubnode.admin.records import history_json
    from kubnode.admin.search import arriving, find_job, matching_numbers

    if not loose.description:
        selection.require_something()
    settings = load_settings(config)
    with opened_store(settings) as store:
        filters = loose.filters(store, selection)
        if not (numbers := matching_numbers(store, filters)):
            studies = arriving(store, filters)
            fail(f"no job matches yet. {views.arriving_line(studies[0])}" if studies else "no job matches")
        if filters == selection.filters():
            numbers = selection.numbers(store)
        histories = [history for number in numbers[-limit:] if (history := find_job(store, number))]
        progress = [job_progress(store, settings, history.job).text for history in histories]
    if as_json:
        print_json(
            [
                history_json(history) | {"progress": text}
                for history, text in zip(histories, progress, strict=True)
            ]
        )
    else:
        for index, history in enumerate(histories):
            typer.echo("\n" if index else "", nl=bool(index))
            views.print_history(history, progress[index])
    if len(numbers) > limit:
        typer.echo(f"These are the newest {limit} of {len(numbers)}; --limit shows more.", err=True)


@jobs.command()
@grouped
def retry(
    selection: Selection, yes: Yes = False, as_json: JsonOption = False, config: ConfigOption = None
) -> None:
    """Analyse failed or skipped jobs again. For a prior, or in a trial, it first says what will happen."""
    from kubnode.admin import jobs as actions
    from kubnode.admin.search import every_match

    selection.require_something()
    settings = load_settings(config)
    with opened_store(settings) as store:
        numbers = selection.numbers(store)
        effects = [
            f"Job {job.id}: {effect}"
            for job in every_match(store, selection.filters(), order="job")
            if actions.why_no_retry(job) is None
            for effect in actions.retry_effects(store, settings, job)
        ]
        if effects:
            typer.echo("\n".join(effects), err=True)
            if not yes and sys.stdin.isatty():  # a script is told, and not asked
                typer.confirm("Retry?", abort=True, err=True)
        _each(numbers, lambda number: actions.retry(store, settings, number, actor()), "retried", as_json)


@jobs.command()
@grouped
def resend(
    selection: Selection,
    everything: Annotated[bool, typer.Option("--all", help="Send the delivered objects too.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Send results again, under the same UIDs: those that are missing, or all if none is.

    With --state refused or --peer, only those results go.
    """
    from kubnode.admin import jobs as actions

    selection.require_something()
    settings, filters = load_settings(config), selection.filters()
    states = actions.ENDED if everything else [filters.delivery] if filters.delivery else None
    with opened_store(settings) as store:

        def send(number: int) -> int:
            return actions.resend(store, settings, number, actor(), peer=filters.peer, states=states)

        _each(selection.numbers(store), send, "resent", as_json)


@jobs.command()
@grouped
def delete(
    selection: Selection,
    yes: Yes = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Stop jobs, and remove their files, patient details and reviews. The PACS keeps its copies."""
    from kubnode.admin import jobs as actions

    selection.require_something()
    with opened_store(load_settings(config)) as store:
        numbers = selection.numbers_to_delete(store)
        question = (
            f"Delete {counted(len(numbers), 'job')}? Their remaining analyses and deliveries are cancelled, "
            "and their reviews are deleted."
        )
        if not yes:
            typer.confirm(question, abort=True, err=True)
        try:
            actions.delete(store, numbers, actor())
        except actions.ActionError as error:
            fail(str(error))
    _report("deleted", numbers, {}, as_json)


@jobs.command()
def replaced(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the objects to remove at a peer, and those that are possibly misfiled, with their UIDs."""
    from kubnode.admin.replaced import list_replaced

    with opened_store(load_settings(config)) as store, store.reading() as connection:
        results = list_replaced(connection)
    if as_json:
        print_json([each.as_json() for each in results])
    else:
        views.print_replaced(results)


@jobs.command()
def audit(
    job: Annotated[int | None, typer.Option(min=1, max=2**62, metavar="N", help="A job's number.")] = None,
    uid: Annotated[
        str | None, typer.Option("--uid", metavar="UID", help="An image's or a result's SOP Instance UID.")
    ] = None,
    peer: Annotated[str | None, typer.Option(metavar="NAME", help="A peer's name.")] = None,
    since: Since = None,
    until: Until = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show the audit trail, oldest first: who sent what, where it went, and what people did."""
    from kubnode.admin import records
    from kubnode.admin.audit import trail

    start, end = read_time("--since", since), read_time("--until", until, end_of_day=True)
    with opened_store(load_settings(config)) as store:
        entries = list(trail(store, job_id=job, uid=uid, peer=peer, since=start, until=end))
    if as_json:
        print_json([records.as_json(entry) | {"job_id": entry.job_id} for entry in entries])
    else:
        rows = [(local_time(e.at), e.action, e.party, e.peer, e.job_id, e.detail or "") for e in entries]
        print_table([("TIME", "ACTION", "PARTY", "PEER", "JOB", ""), *rows])


def _each(numbers: Sequence[int], act: Callable[[int], object], verb: str, as_json: bool) -> None:
    from kubnode.admin.jobs import ActionError

    left = {}
    for number in numbers:
        try:
            act(number)
        except ActionError as error:
            left[number] = str(error)
    _report(verb, [number for number in numbers if number not in left], left, as_json)


def _report(verb: str, done: Sequence[int], left: dict[int, str], as_json: bool) -> None:
    """The command fails only if it did nothing: a patient's jobs are seldom all in one state."""
    if as_json:
        print_json(
            {verb: done, "left": [{"id": number, "reason": reason} for number, reason in left.items()]}
        )
    else:
        for number, reason in left.items():
            typer.echo(f"Job {number} was not {verb}. {reason}", err=True)
        if done:
            typer.echo(f"{verb.capitalize()} {counted(len(done), 'job')}.")
    if not done:
        raise typer.Exit(1)
