"""A backfill from the console's pages."""

import csv
import io

from tests.support.console import console, words_of
from tests.support.programs import wait_until
from tests.support.query_archive import QueryArchive, old_study


def test_an_admin_counts_starts_and_exports_a_list_of_accession_numbers(tmp_path):
    studies = [old_study(1, StudyDescription="<b>KUB</b>"), old_study(2)]
    with QueryArchive(studies) as pacs, console(tmp_path, pacs=pacs.peer) as node:
        pacs.node_port, web = node.port, node.web
        form = {"name": "list", "peer": "pacs", "modalities": "CR"}
        assert "Give either the first and the last date" in words_of(web.submit("/backfills", **form))
        file = {"accessions": ("list.csv", b"Name;Accession\r\nDoe;ACC1\r\nRoe;NONE1\r\n")}
        counted = web.post("/backfills", data=form | {"csrf": web.csrf()}, files=file, follow_redirects=True)
        assert "pacs has 1 study to fetch" in words_of(counted)
        assert "&lt;b&gt;KUB" in counted.text
        assert not pacs.sent
        web.submit("/backfills/list/start")
        wait_until(lambda: "finished" in web.read("/backfills"), "the backfill")
        assert "2 of 2 studies: 1 analysed, 0 skipped, 1 failed" in web.read("/backfills/list")
        assert "ACC1" not in web.read("/backfills/list?state=failed")
        assert "ACC1" in web.read("/jobs?backfill=1")
        sheet = csv.DictReader(io.StringIO(web.get("/backfills/list/results.csv").text))
        assert [row["state"] for row in sheet] == ["done", "failed"]
        assert "so it cannot be paused" in words_of(web.submit("/backfills/list/pause"))
        assert web.get("/backfills/other").status_code == 404
    assert not pacs.stored
