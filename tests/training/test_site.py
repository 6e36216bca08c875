"""The simulated site. Its full size, and so its result, is measured by the command itself."""

import csv
import json

from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.training.data.kub import VALIDATION
from kubnode.training.kub.corpus import public_films
from kubnode.training.site.films import split_patients


def test_the_two_halves_share_no_patient_and_hold_none_that_a_network_or_the_test_set_has(shared_data):
    first, second = split_patients(public_films(shared_data), seed=0)
    assert not {film.patient for film in first} & {film.patient for film in second}
    assert {film.part for film in first + second} == {VALIDATION}


def test_a_small_site_goes_from_reviews_to_a_comparison_that_says_it_is_simulated(shared_data, tmp_path):
    options = ["--data", shared_data, "--out", tmp_path, "--reviews", 8, "--others", 3, "--seed", 0]
    result = CliRunner().invoke(app, ["experiment", "site", *map(str, options)])
    assert result.exit_code == 0, result.output
    with (tmp_path / "labels" / "kub" / "index.csv").open(newline="") as file:
        assert [row["use"] for row in csv.DictReader(file)] == ["training"] * 8
    compared = json.loads((tmp_path / "comparison" / "evaluation.json").read_text())
    assert (compared["model"]["name"], compared["against"]["model"]["name"]) == ("kub-site", "kub")
    assert compared["counts"]["films"] == 3
    assert "simulated" in compared["about"]
