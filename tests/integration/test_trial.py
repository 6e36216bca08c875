"""A trial's counts, exports and cancelled results, on SQLite and on Postgres."""

import csv
import io

import pytest
from sqlalchemy import update

from kubnode.admin import trial
from kubnode.admin.jobs import ActionError, retry_effects
from kubnode.admin.search import Filters, find_job, matching_numbers
from kubnode.config import load_config
from kubnode.queue.attempts import claim_job
from kubnode.queue.deliveries import cancel_for_trial, claim_batch
from kubnode.queue.jobs import JobOptions
from kubnode.store.tables import audit, jobs
from tests.support.jobs import analyse, commit, deliver, queue
from tests.support.node import Node, peer


@pytest.fixture
def config(tmp_path):
    return load_config(Node(tmp_path / "node", pacs=peer("PACS", 104)).file)


def in_silence(store, key, outcome="stones", backfill_id=None, **received):
    queue(store, terms=JobOptions(silent=True, backfill_id=backfill_id), **received)
    commit(store, claim_job(store, silent=True), key, outcome, pixels=key)
    a_second_passes(store)


def a_second_passes(store):
    with store.engine.begin() as connection:
        connection.execute(update(audit).values(at=audit.c.at - 1))
        connection.execute(update(jobs).values(finished_at=jobs.c.finished_at - 1))


def trials(store):
    with store.reading() as connection:
        return trial.list_trials(connection)


def counts(store):
    with store.reading() as connection:
        return [trial.count_results(connection, each).total() for each in trial.list_trials(connection)]


def exported(store, chosen, sheet="results", **options):
    text = b"".join(trial.export(store, chosen, sheet, "Ada", **options)).decode("utf-8-sig")
    return [int(row["job"]) for row in csv.DictReader(io.StringIO(text))]


def test_the_export_has_what_the_page_counts_and_no_backfill(store):
    in_silence(store, "wrong name", uid="1.2.3")
    in_silence(store, "corrected", uid="1.2.3")
    in_silence(store, "corrected", uid="1.2.3")
    in_silence(store, "broken", "failed")
    in_silence(store, "old", backfill_id=7)
    [only] = trials(store)
    assert counts(store) == [1] and exported(store, only) == [2]
    assert exported(store, only, every_job=True) == [4, 3, 2, 1]
    assert matching_numbers(store, Filters(backfill=7)) == [5]


def test_each_trial_is_counted_apart_however_it_was_started(store, config):
    in_silence(store, "one")  # by an edit of the settings
    analyse(store, "live", pixels="live")
    in_silence(store, "two")
    in_silence(store, "three")
    trial.end(store, config, "Ada")
    trial.start(store, config, "Ada")
    analyse(store, "by a worker that has not read the settings yet", pixels="late")
    in_silence(store, "four")
    assert counts(store) == [1, 2, 1]
    assert [exported(store, each) for each in trials(store)] == [[1], [4, 3], [6]]


def test_only_a_finished_export_of_each_trials_results_clears_the_warning(store):
    def is_unexported():
        with store.reading() as connection:
            return trial.oldest_unexported(connection) is not None

    in_silence(store, "one")
    analyse(store, "live")
    in_silence(store, "two")
    first, second = trials(store)
    exported(store, second)
    exported(store, first, "stones")
    next(trial.export(store, first, "results", "Ada"))  # broken off
    assert is_unexported()
    exported(store, first)
    assert not is_unexported()


def test_results_that_a_trial_cancelled_are_named_at_its_end_and_can_be_sent(store, config):
    analyse(store, pacs=["sc", "seg"])
    trial.start(store, config, "Ada")
    cancel_for_trial(store, 0)
    with pytest.raises(ActionError, match="in a silent trial"):
        trial.send_cancelled(store, load_config(config.file), "Ada")
    assert "1 earlier job were cancelled" in trial.end(store, config, "Ada")
    assert trial.send_cancelled(store, config, "Ada") == "2 objects will be sent."
    assert len(claim_batch(store, "pacs").deliveries) == 2
    assert not any("cancelled" in line for line in trial.end_effects(store, config))


def test_a_retry_says_first_that_it_joins_a_trial_or_writes_into_an_old_study(store, config):
    def effects(number):
        return " ".join(retry_effects(store, load_config(config.file), find_job(store, number).job))

    analyse(store, "broken", "failed")
    deliver(store)
    analyse(store, terms=JobOptions(skip="A prior: the study is older."))
    assert effects(1) == "" and "sent to pacs and written into an old study" in effects(2)
    trial.start(store, config, "Ada")
    assert "joins it for good" in effects(1)
