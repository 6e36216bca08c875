import json
from dataclasses import dataclass, replace

import numpy as np
import pytest

from kubnode.datasets import DatasetOptions, read_ct_dataset
from kubnode.evaluation.headlines import cautions
from kubnode.evaluation.run import score_ct_cases, write_results
from kubnode.evaluation.statistics import area_under_roc
from kubnode.findings import Analysis, CtStone, KeySlice, Outcome, Site
from kubnode.geometry import VoxelMask
from kubnode.inference.bundle import BundleError
from kubnode.inference.components import Candidate
from tests.support import datasets as flat
from tests.support.ct_datasets import LEFT_STONE, RIGHT_STONE, numbered, scan, write_nifti, write_series
from tests.support.results import IDENTITY

PART_OF_LEFT = VoxelMask(LEFT_STONE.corner, LEFT_STONE.voxels[:2])
ABOVE_RIGHT = replace(RIGHT_STONE, corner=(12, *RIGHT_STONE.corner[1:]))


def mark(mask, score, site=Site.KIDNEY):
    return CtStone(1, None, site, None, 9.0, 216.0, 800, 900, score, mask)


@dataclass
class Outliner:
    """The same marks on every series, and the same candidates on every slice."""

    marks: tuple = ()
    candidates: tuple = ()
    identity = IDENTITY

    @property
    def slices(self):
        return self

    def analyze(self, volume):
        return Analysis(Outcome.STONES, IDENTITY, self.marks)

    def candidates_on_slice(self, pixels, spacing_mm):
        return list(self.candidates)


class Classifier:
    """Its score is the highest HU, in thousands."""

    identity, slices = IDENTITY, None

    def analyze(self, volume):
        score = volume.hu.max().item() / 1000
        return Analysis(Outcome.STONES, IDENTITY, key_slices=(KeySlice(0, score),), score=score)


def evaluated(folder, model, **options):
    cases = read_ct_dataset(folder, DatasetOptions(**options))
    results = write_results(IDENTITY, cases, score_ct_cases(model, cases), folder / "out")
    assert results == json.loads((folder / "out/evaluation.json").read_text())
    return results, " ".join((folder / "out/report.html").read_text("utf-8").split())


def counts(estimate):
    return estimate["count"], estimate["of"]


def test_series_figures_are_by_stone_in_three_dimensions(tmp_path):
    write_nifti(tmp_path / "a.nii", scan(0, LEFT_STONE, RIGHT_STONE), "RAS")
    write_nifti(tmp_path / "a_mask.nii", numbered(LEFT_STONE, RIGHT_STONE))
    write_series(tmp_path / "normal/b", scan(1))
    (tmp_path / "stones.csv").write_text("file,value,site,long_axis_mm\na.nii,1,kidney,\na.nii,2,ureter,3\n")
    marks = mark(PART_OF_LEFT, 0.9), mark(ABOVE_RIGHT, 0.8), mark(RIGHT_STONE, 0.2)
    results, report = evaluated(tmp_path, Outliner(marks))

    by_site, by_size = results["sensitivity"]["by_site"], results["sensitivity"]["by_size"]
    assert {site: counts(each) for site, each in by_site.items()} == {"kidney": (1, 1), "ureter": (0, 1)}
    assert list(by_size) == ["under 4 mm", "6 to under 10 mm"]
    assert counts(results["marks"]["false_per_film"]) == (3, 2)
    outlines = {name: estimate["value"] for name, estimate in results["outlines"].items()}
    assert outlines["mean_dice"] == pytest.approx(2 * 40 / (40 + 60))
    assert outlines["median_volume_bias"] == pytest.approx(216 / (60 * 2 * 1.5**2) - 1)
    assert outlines["median_long_axis_bias_mm"] == pytest.approx(9 - np.linalg.norm([4, 4.5, 6]) - 1.5 / 2)
    assert results["films"][0]["stones"][1] | {"row": 0, "column": 0} == {
        **{"row": 0, "column": 0, "slice": 16, "site": "ureter", "long_axis_mm": 3, "volume_mm3": 81},
        **{"contrast": None, "shape": None, "marks": 0},
    }
    for words in (
        "False positives per series",
        "3 on 2 series",
        "-20.0%",
        "slice 17 from the head, scored 0.20",
    ):
        assert words in report
    assert "film" not in report.partition("<body>")[2].replace('class="film"', "")


def test_series_that_the_pipeline_skips_misses_its_stones_and_clears_nobody(tmp_path):
    class Skipper(Outliner):
        def analyze(self, volume):
            return Analysis(Outcome.SKIPPED, IDENTITY, reason="A contrast phase.")

    write_nifti(tmp_path / "a.nii", scan(0, LEFT_STONE))
    write_nifti(tmp_path / "m.nii", numbered(LEFT_STONE))
    write_nifti(tmp_path / "b.nii", scan(1))
    write_series(tmp_path / "c", scan(2)[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    (tmp_path / "index.csv").write_text("file,mask,label\na.nii,m.nii,\nb.nii,,normal\nc,,skip\n")
    results, report = evaluated(tmp_path, Skipper())
    assert counts(results["sensitivity"]["all"]) == (0, 1)
    assert results["by_film"]["specificity"]["value"] is None
    assert (counts(results["gate"]["analysed"]), counts(results["gate"]["not_kub_skipped"])) == (
        (0, 2),
        (1, 1),
    )
    assert "skipped: A contrast phase." in report


@pytest.fixture
def labelled_scans(tmp_path):
    for name, highest_hu in {
        "stone/1": 900,
        "stone/2": 700,
        "stone/3": 300,
        "normal/4": 600,
        "normal/5": 100,
    }.items():
        hu = scan(name)
        hu[5, 9, 9] = highest_hu
        write_nifti(tmp_path / f"{name}.nii", hu)
    return tmp_path


def test_classifier_is_scored_by_scan(labelled_scans):
    results, report = evaluated(labelled_scans, Classifier())
    figures = {name: estimate["value"] for name, estimate in results["by_film"].items()}
    expected = {
        "sensitivity": 2 / 3,
        "specificity": 1 / 2,
        "accuracy": 3 / 5,
        "precision": 2 / 3,
        "f1": 2 / 3,
    }
    assert figures == pytest.approx(expected | {"auc": 5 / 6, "sensitivity_on_a_stone": None})
    [point] = (point for point in results["froc"] if point["threshold"] == 0.65)
    assert (point["sensitivity_by_film"], point["normal_films_flagged"]) == (2 / 3, 0)
    assert (report.count("<figure>"), report.count("<polyline")) == (2, 1)
    assert "False positives" not in report
    assert "Dice" not in report


def test_marks_on_a_scan_with_only_a_label_are_neither_true_nor_false(labelled_scans):
    results, _ = evaluated(labelled_scans, Outliner((mark(LEFT_STONE, 0.9),)))
    assert counts(results["marks"]["false_per_film"]) == (2, 2)
    assert counts(results["by_film"]["sensitivity"]) == (3, 3)
    assert any("3 of the 5 series have the label stone and no outlines" in line for line in cautions(results))


def test_slice_figures_say_that_they_are_per_slice_and_count_patients(tmp_path):
    flat.write_films(tmp_path, "1_a.png", "1_b.png", "normal/2_a.png")
    flat.write_mask(tmp_path / "1_a_mask.png", flat.STONE)
    flat.write_mask(tmp_path / "1_b_mask.png", flat.OTHER_STONE)
    found = [(flat.STONE, 0.9), (flat.OTHER_STONE, 0.1)]
    model = Outliner(candidates=[Candidate(m.top, m.left, m.pixels.astype(np.float32), s) for m, s in found])
    results, report = evaluated(tmp_path, model, patient_pattern=r"\d")
    assert (results["unit"], results["patients"], counts(results["sensitivity"]["all"])) == (
        "slice",
        2,
        (1, 2),
    )
    assert results["outlines"]["mean_dice"]["value"] == 1
    assert [counts(results["marks"][f"false_per_{each}film"]) for each in ("", "stone_", "normal_")] == [
        (2, 3),
        (1, 2),
        (1, 1),
    ]
    assert "These are per-slice figures" in report
    with pytest.raises(BundleError, match="cannot score pictures"):
        evaluated(tmp_path, Classifier())


def test_area_under_the_roc_counts_ties_as_half_and_has_an_interval_around_it():
    rng = np.random.default_rng(0)
    positive = np.arange(60) % 2 == 0
    scores = np.round(rng.normal(positive, 1))
    area = area_under_roc(zip(map(str, range(60)), positive, scores, strict=True))
    pairs = np.subtract.outer(scores[positive], scores[~positive])
    assert area["value"] == pytest.approx((pairs > 0).mean() + (pairs == 0).mean() / 2)
    assert area["value"] - 0.2 < area["low"] < area["value"] < area["high"] < area["value"] + 0.2
    assert area_under_roc([("a", True, 0.9), ("b", False, 0.1)])["low"] is None
