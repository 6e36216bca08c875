"""Refitting a scorer to a site's labels. None of this needs TensorFlow or scikit-learn."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.datasets import Label, Use
from kubnode.evaluation.comparison import compare
from kubnode.inference.bundle import open_bundle, shipped_folder
from kubnode.inference.ct_parameters import CT_FEATURES
from kubnode.inference.kub_parameters import KUB_FEATURES
from kubnode.training.refit.bundles import refit_bundle
from kubnode.training.refit.candidates import CaseCandidates, LabelledCandidate
from kubnode.training.refit.correction import NONE, corrected, fit_correction
from kubnode.training.refit.fit import Refit, fit, held_out
from tests.support.public_phantoms import SPACING_MM, write_site_phantoms

BASE = Refit(NONE, 0.5, 0.7)
PLAIN_INSTALL = (
    "import sys; sys.modules.update(tensorflow=None, keras=None, sklearn=None); "
    "from kubnode.cli import app; app()"
)


def site(seed, count, look_alikes=0.4, names=KUB_FEATURES):
    """A third have a stone. The look-alike scores like one, and differs only in place and shape together."""
    random = np.random.default_rng(seed)

    def candidate(logit, finds=(), **given):
        features = dict(zip(names, random.normal(size=len(names)), strict=True))
        return LabelledCandidate({**features, names[0]: logit, **given}, logit, finds)

    def look_alike():
        level_mm, midline_mm, elongation = random.normal((0.8, 0.8, -0.6), 0.12)
        return candidate(random.normal(2, 1), level_mm=level_mm, midline_mm=midline_mm, elongation=elongation)

    cases = []
    for number in range(count):
        stones = int(number % 3 == 0)
        candidates = [
            *(candidate(random.normal(2, 2), (0,)) for _ in range(stones)),
            *(candidate(random.normal(-5, 2.2)) for _ in range(6)),
            *(look_alike() for _ in range(int(random.random() < look_alikes))),
        ]
        label, name = Label.STONE if stones else Label.NORMAL, f"{seed}-{number}"
        cases.append(
            CaseCandidates(name, name, label, stones, tuple(candidates), fingerprint=f"{number:064x}")
        )
    return cases


def counted(refit, cases):
    """The stones found, and the false marks: each before and after."""
    figures = compare(held_out([], cases, BASE, refit))["figures"]
    return [
        [figures[key][when]["count"] for when in ("before", "after")]
        for key in ("sensitivity", "false_marks_per_film")
    ]


def test_a_hundred_cases_teach_a_look_alike_and_keep_sensitivity_on_other_patients():
    others = site(99, 600)
    found, false = np.sum([counted(fit(site(seed, 100), BASE), others) for seed in range(4)], axis=0)
    assert false[1] < false[0] / 2
    assert found[1] >= found[0]


def test_a_rule_leaves_what_is_unlike_the_false_marks_that_it_was_learnt_from():
    correction = fit_correction(site(0, 100), freedom=1)
    typical = dict.fromkeys(KUB_FEATURES, 0) | {"network_logit": 2}
    typical |= {"level_mm": 0.8, "midline_mm": 0.8, "elongation": -0.6}
    assert correction.logit(typical) < -3
    for name in ("level_mm", "midline_mm", "elongation"):
        for step in (-1.2, 1.2):
            assert abs(correction.logit(typical | {name: typical[name] + step})) < 0.5


def test_false_marks_that_recur_in_few_patients_make_no_rule():
    cases = [replace(case, group=f"{at % 4}") for at, case in enumerate(site(0, 100))]
    assert not any(term.times for term in fit_correction(cases, freedom=1).terms)


def test_a_site_with_nothing_to_teach_keeps_about_the_same_model():
    refit = fit(site(0, 100, look_alikes=0), BASE)
    found, false = counted(refit, site(99, 600, look_alikes=0))
    assert refit.threshold <= BASE.threshold
    assert found[1] >= 0.95 * found[0]
    assert false[1] <= 1.3 * false[0]


def test_a_stone_case_that_does_not_say_where_is_never_learnt_as_background():
    def whole(case):
        unknown = tuple(replace(one, finds=()) for one in case.candidates)
        return replace(case, stones=0, candidates=unknown, located=False)

    cases = site(0, 100)
    unlocated = [whole(case) for case in site(1, 300, look_alikes=0) if case.stones]
    refit = fit(cases + unlocated, BASE)
    flagged = [
        sum(
            case.tally(corrected([case], each.correction)[case], each.threshold).flagged for case in unlocated
        )
        for each in (BASE, refit)
    ]
    assert refit.correction.terms
    assert flagged[1] >= flagged[0] - 1


def test_training_and_model_labelled_cases_enter_no_figure():
    cases = site(0, 30)
    learnt = [replace(one, use=Use.TRAINING) for one in cases[:10]] + cases[20:25]
    learnt += [replace(one, model_labelled=True) for one in cases[10:20]]
    pairs = held_out(learnt, cases[25:], BASE, BASE)
    assert {pair.after.name for pair in pairs} == {one.name for one in cases[20:]}


@pytest.mark.parametrize(
    ("kind", "names", "key"), [("kub", KUB_FEATURES, "scorer"), ("ct", CT_FEATURES, "any_site")]
)
def test_the_bundle_scores_as_the_fit_did(tmp_path, capsys, kind, names, key):
    parent, cases = open_bundle(shipped_folder(kind)), site(0, 60, names=names)
    base = Refit(NONE, parent.manifest.threshold, parent.manifest.probable_threshold)
    refit = fit(cases, base)
    learnt = [replace(one, use=Use.TRAINING) for one in cases]
    manifest = refit_bundle(parent, learnt, site(1, 12, names=names), tmp_path).manifest

    features = cases[0].candidates[0].features
    old, new = (getattr(each.detector.scoring, key).logit(features) for each in (parent.manifest, manifest))
    assert new - old == pytest.approx(refit.correction.logit(features), abs=1e-3) != 0
    assert manifest.threshold == refit.threshold <= manifest.probable_threshold
    assert {case.fingerprint for case in cases} <= set(manifest.training.films)
    assert "too few labels to tell" in capsys.readouterr().out


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    folder = write_site_phantoms(tmp_path_factory.mktemp("site") / "films", 5)
    for name, uses in (("index", ["training"] * 3 + ["test"] * 2), ("tests", ["test"] * 5), ("one", [""])):
        rows = [f"images/p{at}_1.png,p{at},{SPACING_MM},{use}" for at, use in enumerate(uses)]
        (folder / f"{name}.csv").write_text("\n".join(["file,patient,mm_per_px,use", *rows]))
    return folder


def test_a_plain_install_refits_a_new_bundle_and_compares_it_on_the_test_patients(films, tmp_path):
    command = ["train", "scorer", "--data", films, "--out", tmp_path / "site"]
    run = subprocess.run([sys.executable, "-c", PLAIN_INSTALL, *command], capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    assert "Cases to learn from: 3. Stones: 9." in run.stdout
    assert "on 2 films of held-out patients." in run.stdout
    parent, bundle = open_bundle(shipped_folder("kub")), open_bundle(tmp_path / "site")
    manifest = bundle.manifest
    assert (manifest.name, manifest.version, manifest.training.parent) == ("kub-site", "1", parent.digest)
    assert manifest.networks == parent.manifest.networks
    assert len(manifest.training.films) == len(parent.manifest.training.films) + 3

    options = ["--data", films, "--model", bundle.folder, "--against", "kub", "--out", tmp_path / "report"]
    result = CliRunner().invoke(app, ["evaluate", *map(str, options)], catch_exceptions=False)
    results = json.loads((tmp_path / "report/evaluation.json").read_text())
    assert (results["counts"]["films"], results["for_training"]) == (2, 3)
    assert results["against"]["model"]["digest"] == parent.digest
    [printed] = (line.split() for line in run.stdout.splitlines() if line.startswith("  Sensitivity"))
    assert printed in [line.split() for line in result.output.splitlines()]


@pytest.mark.parametrize(
    ("index", "out", "message"),
    [
        ("tests.csv", "new", "--include-test"),
        ("one.csv", "new", "too few labels to tell"),
        ("index.csv", shipped_folder("kub"), "new folder"),
    ],
)
def test_a_refit_that_cannot_be_made_says_why_and_writes_nothing(films, tmp_path, index, out, message):
    options = ["--data", films / index, "--out", tmp_path / out]
    result = CliRunner().invoke(app, ["train", "scorer", *map(str, options)], catch_exceptions=False)
    assert result.exit_code != 0
    assert message in result.output
    assert not any(tmp_path.iterdir())
