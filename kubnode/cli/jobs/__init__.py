"""`kubnode jobs`"""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from kubnode.admin.wording import counted, local_time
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
from kubnode.cli.jobs.selection import Selection, Since, Until, read_time

jobs = typer.Typer(help="Find a study's jobs, and retry, resend or delete them.", no_args_is_help=True)

Limit = Annotated[int, typer.Option(min=1, metavar="N", help="Show the newest N at most.")]


@jobs.command("list")
@grouped
def list_jobs(
    selection: Selection, limit: Limit = 50, as_json: JsonOption = False, config: ConfigOption = None
) -> None:
    """List jobs, newest first."""
    from kubnode.admin.records import job_json
    from kubnode.admin.search import arriving, every_match

    settings, filters = load_settings(config), selection.filters()
    with opened_store(settings) as store:
        found = list(every_match(store, filters, limit + 1))
        studies = arriving(store, filters)
    if as_json:
        print_json([job_json(job) for job in found[:limit]])
    elif found:
        views.print_jobs(found[:limit])
    elif not studies:
        place = "the database" if settings.node.database else settings.node.data_dir
        typer.echo(f"No job matches, in {place}. If the sender was rejected, `kubnode check` says why.")
    if len(found) > limit:
        typer.echo(f"These are the newest {limit}; --limit shows more.", err=True)
    for study in studies:
        typer.echo(views.arriving_line(study), err=as_json)


@jobs.command()
@grouped
def show(
    selection: Selection, limit: Limit = 20, as_json: JsonOption = False, config: ConfigOption = None
) -> None:
    """Show each job in full: its findings, deliveries and timeline."""
    from kubnode.admin.records import history_json
    from kubnode.admin.search import arriving, find_job, matching_numbers

    selection.require_something()
    with opened_store(load_settings(config)) as store:
        filters = selection.filters()
        if not matching_numbers(store, filters) and (studies := arriving(store, filters)):
            fail(f"no job matches yet. {views.arriving_line(studies[0])}")
        numbers = selection.numbers(store)
        histories = [history for number in numbers[-limit:] if (history := find_job(store, number))]
    if as_json:
        print_json([history_json(history) for history in histories])
    else:
        for index, history in enumerate(histories):
            typer.echo("\n" if index else "", nl=bool(index))
            views.print_history(history)
    if len(numbers) > limit:
        typer.echo(f"These are the newest {limit} of {len(numbers)}; --limit shows more.", err=True)


@jobs.command()
@grouped
def retry(selection: Selection, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Analyse failed or skipped jobs again."""
    from kubnode.admin import jobs as actions

    selection.require_something()
    settings = load_settings(config)
    with opened_store(settings) as store:
        _each(
            selection.numbers(store),
            lambda number: actions.retry(store, settings, number, actor()),
            "retried",
            as_json,
        )


@jobs.command()
@grouped
def resend(selection: Selection, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Send results again, under the same UIDs. With --state refused or --peer, only those results go."""
    from kubnode.admin import jobs as actions

    selection.require_something()
    settings, filters = load_settings(config), selection.filters()
    states = [filters.delivery] if filters.delivery else actions.ENDED
    with opened_store(settings) as store:

        def send(number: int) -> int:
            return actions.resend(store, settings, number, actor(), peer=filters.peer, states=states)

        _each(selection.numbers(store), send, "resent", as_json)


@jobs.command()
@grouped
def delete(
    selection: Selection,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Stop jobs, and remove their files and patient details from the node. The PACS keeps its copies."""
    from kubnode.admin import jobs as actions

    selection.require_something()
    with opened_store(load_settings(config)) as store:
        numbers = selection.numbers(store)
        question = (
            f"Delete {counted(len(numbers), 'job')}? Their remaining analyses and deliveries are cancelled."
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
