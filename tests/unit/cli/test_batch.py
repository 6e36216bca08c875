import json
import shutil

from kubnode.cli.batch import analyse_jobs, find_inputs, plan_jobs
from kubnode.pipeline.models import Models
from tests.support.films import changed, save
from tests.support.node import ScriptedModel, film
from tests.support.series import CONTRAST_HU, Thresholder, ct_series, enhanced, save_series


def test_an_internal_error_fails_its_own_file_and_quotes_no_patient(tmp_path, capsys):
    paths = [save(film(script), tmp_path / f"{script}.dcm") for script in ("raise", "negative")]
    assert analyse_jobs(plan_jobs(paths), Models(ScriptedModel, None), tmp_path / "out", None) == 1
    written = (tmp_path / "out" / "findings.json").read_text()
    failed, finished = json.loads(written)
    assert (failed["outcome"], finished["outcome"]) == ("failed", "no_stone_detected")
    assert "internal error: ValueError" in failed["reason"]
    assert "Test^Film" not in written + capsys.readouterr().out


def test_a_folder_of_ct_studies_gives_an_entry_for_each_series_and_mixes_no_patients(tmp_path):
    plain = ct_series(AcquisitionTime="101010")
    study = {
        "plain": plain[::2],
        "plain too": plain[1::2],
        "bone": ct_series(AcquisitionTime="101010", ConvolutionKernel="BONE"),
        "contrast": ct_series(AcquisitionTime="101500", tissue_hu=CONTRAST_HU),
        "scout": ct_series([0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        "stranger": [changed(enhanced(plain), PatientID="OTHER")],
        "reformat alone": ct_series(
            StudyInstanceUID="1.9", ImageType=["DERIVED", "SECONDARY", "REFORMATTED", "MIP"]
        ),
    }
    for name, datasets in study.items():
        save_series(datasets, tmp_path / name)
    shutil.copytree(tmp_path / "plain", tmp_path / "plain, copied")
    inputs, out = find_inputs([tmp_path]), tmp_path / "out"
    assert analyse_jobs(plan_jobs(inputs), Thresholder(), out, None) == 0
    entries = json.loads((out / "findings.json").read_text())
    assert [(entry["outcome"], len(entry["source_uids"]), len(entry["outputs"])) for entry in entries] == [
        ("skipped", 20, 0),  # bone
        ("skipped", 20, 2),  # contrast
        ("stones", 20, 8),
        ("skipped", 20, 2),  # reformat alone
        ("skipped", 1, 0),  # scout
        ("stones", 1, 8),
    ]
    assert sorted(file for entry in entries for file in entry["files"]) == sorted(map(str, inputs))
    assert len(list(out.iterdir())) == 21
    assert find_inputs([tmp_path]) == inputs
