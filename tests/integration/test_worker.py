"""A worker that is stepped by hand."""

from types import SimpleNamespace

import pytest

from kubnode.config import Config, NodeSettings
from kubnode.queue.attempts import claim_job
from kubnode.queue.leases import expire_leases
from kubnode.service.worker import Worker
from kubnode.store.database import open_store
from tests.support.jobs import let_time_pass, queue


def test_a_share_that_drops_out_during_the_analysis_fails_no_job(tmp_path):
    def run(task):
        store.spool.images.rename(tmp_path / "away")
        return {"outcome": "failed", "reason": "The file cannot be opened."}

    with open_store(NodeSettings(data_dir=tmp_path)) as store:
        number = queue(store)
        with pytest.raises(FileNotFoundError):
            Worker(Config, store, SimpleNamespace(prepare=lambda: None, run=run), lambda: None, 0).step()
        let_time_pass(store, 60)
        expire_leases(store.engine)
        assert claim_job(store).job_id == number
