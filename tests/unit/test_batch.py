import json

from kubnode.analysis.model import Models
from kubnode.cli.batch import analyse_jobs
from kubnode.cli.inputs import plan_jobs
from tests.support.films import save
from tests.support.node import ScriptedModel, film


def test_an_internal_error_fails_its_own_file_and_quotes_no_patient(tmp_path, capsys):
    paths = [save(film(script), tmp_path / f"{script}.dcm") for script in ("raise", "negative")]
    assert analyse_jobs(plan_jobs(paths), Models(ScriptedModel, None), tmp_path / "out", None) == 1
    written = (tmp_path / "out" / "findings.json").read_text()
    failed, finished = json.loads(written)
    assert (failed["outcome"], finished["outcome"]) == ("failed", "no_stone_detected")
    assert "internal error: ValueError" in failed["reason"]
    assert "Test^Film" not in written + capsys.readouterr().out
