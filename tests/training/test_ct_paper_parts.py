from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from kubnode.ct.classifier import SliceClassifier, flanks, views, windowed
from kubnode.findings import Side, Site, Volume
from kubnode.inference.bundle import SliceClassifierSettings
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.stones import StonePlan
from kubnode.training.common.errors import TrainingError
from kubnode.training.papers.ct import trainer
from kubnode.training.papers.ct.batches import Sampler, augmented
from kubnode.training.papers.ct.dataset import ScoreUnit, SliceSample, split
from kubnode.training.papers.ct.metrics import Predictions, paired_p
from kubnode.training.papers.ct.settings import WINDOW_HU, CtPaperSettings

RANDOM = np.random.default_rng(0)


def sample(patient, stone, row=0, side=0, fingerprint=None):
    fingerprint = fingerprint or RANDOM.bytes(32).hex()
    positive = np.array([bool(stone)])
    return SliceSample(
        f"{row}", f"{patient}", bool(patient), fingerprint, stone, range(row, row + 1), positive, side
    )


def test_the_defaults_are_the_papers():
    plan = CtPaperSettings()
    assert (plan.backbone, plan.size_px, plan.folds, plan.rate, plan.epochs) == ("resnet50", 512, 5, 1e-4, 30)
    assert WINDOW_HU == (-200, 1000)


def test_a_slice_is_clipped_resampled_and_z_scored():
    settings = SliceClassifierSettings(size_px=4, window_hu=WINDOW_HU)
    hu = np.kron([[-1000, -200, 1000, 3000]] * 3 + [[400] * 4], np.ones((8, 8))).astype(np.int16)
    (view,) = views(windowed(hu, settings), settings)
    np.testing.assert_allclose(view * 0.75**0.5, [[-1, -1, 1, 1]] * 3 + [[0] * 4], atol=1e-5)


@pytest.mark.parametrize("field", ["slice", "flanks"])
def test_an_empty_slice_gives_an_empty_view(field):
    settings = SliceClassifierSettings(size_px=8, field=field)
    assert not views(np.zeros((64, 48), np.float32), settings).any()


@pytest.mark.parametrize("window_hu", [WINDOW_HU, (-20, 200)])
def test_each_flank_holds_its_kidney_wherever_the_patient_lies(window_hu):
    plans = [StonePlan(Site.KIDNEY, side, 8) for side in (Side.RIGHT, Side.LEFT)]
    phantom = make_ct_phantom(0, plans, slice_mm=5, pixel_mm=1.6, span_mm=(-160, -70))
    for stone in phantom.stones:
        at, row, column = stone.mask.indices.mean(axis=0).round().astype(int)
        moved = np.pad(phantom.hu[at], ((0, 40), (60, 0)), constant_values=-1000)
        boxes = flanks(windowed(moved, SliceClassifierSettings(size_px=8, window_hu=window_hu)))
        rows, columns = boxes[stone.side is Side.LEFT]
        assert rows.start < row < rows.stop
        assert columns.start < column + 60 < columns.stop


def test_a_slices_score_is_that_of_its_best_flank():
    hu = np.zeros((7, 100, 100), np.int16)
    hu[1, 50:54, 30:34] = hu[6, 50:54, 70:74] = 900
    settings = SliceClassifierSettings(size_px=16, field="flanks")
    classifier = SliceClassifier(settings, lambda batch: [np.float32(batch.max(axis=(1, 2)) > 3)])
    assert classifier.scores(Volume.regular(hu, 3, 1), [0, 1, 3, 4, 5, 6]).tolist() == [0, 1, 0, 0, 0, 1]


def test_augmentation_flips_turns_by_ten_degrees_and_changes_brightness():
    view = np.zeros((101, 101), np.float16)
    view[49:52, 89:92] = 5
    rng = np.random.default_rng(0)
    results = [augmented(view, rng) for _ in range(200)]
    down, across = (np.array([np.argwhere(result > 2).mean(axis=0) for result in results]) - 50).T
    assert 9 < np.degrees(np.abs(np.arctan(down / across))).max() < 11
    assert 70 < (across < 0).sum() < 130
    assert 0.35 < np.ptp([result[0, 0] for result in results]) <= 0.4


def test_the_resnet50_tunes_its_last_stage_and_a_linear_head():
    model = trainer.classifier("resnet50", 512)
    trainer.freeze(model, CtPaperSettings.frozen_stages)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 14_964_736 + 2048 + 1


def test_no_part_of_a_validation_patient_is_trained_or_pretrained_on():
    samples = [sample(patient, label) for patient in range(1, 13) for label in (patient > 5, None)]
    nameless = [sample("", True), sample("", None)]
    copy = sample(99, None, fingerprint=samples[0].fingerprint)
    folds = split([*samples, *nameless, copy], 5, seed=0)
    assert Counter(each for fold in folds for each in fold.validation) == Counter(samples[::2])
    for fold in folds:
        assert not {each.group for each in fold.validation} & {each.group for each in fold.pretraining}
        assert (copy in fold.pretraining) != (samples[0] in fold.validation)
        assert set(nameless) < set(fold.pretraining)
        assert {each.stone for each in fold.validation} == {True, False}


def test_too_few_patients_of_one_class_are_refused():
    with pytest.raises(TrainingError, match="7 patients with stones and 3 without"):
        split([sample(patient, patient > 3) for patient in range(1, 11)], 5, seed=0)


def test_neither_the_side_nor_the_patient_gives_the_label_away():
    one_sided = [(1, 0)] * 8 + [(2, 0), (3, 1)]
    samples = [sample(patient, side == at, side=side) for patient, at in one_sided for side in (0, 1)]
    totals = Counter()
    for each, chance in zip(samples, Sampler.balanced(samples).probabilities, strict=True):
        totals[each.group, each.side, each.stone] += chance
    expected = {("3", 0, False): 1 / 4, ("3", 1, True): 1 / 4}
    expected |= {(patient, side, not side): 1 / 8 for patient in "12" for side in (0, 1)}
    assert totals == pytest.approx(expected)


def test_the_five_metrics_count_a_scan_once_and_a_patients_slices_once_together():
    samples = [sample(1, True)] * 3 + [sample(1, False), sample(2, True), sample(2, False)]
    scores = np.float32([0.9, 0.9, 0.9, 0.1, 0.3, 0.6])
    by_scan = Predictions.of(samples, scores, ScoreUnit.SCAN).measure(0.5)
    assert list(by_scan.values()) == pytest.approx([4 / 6, 3 / 4, 3 / 4, 3 / 4, 7 / 8])
    assert Predictions.of(samples, scores, ScoreUnit.SLICE).measure(0.5)["Accuracy"] == pytest.approx(1 / 2)


def test_the_threshold_lies_halfway_between_the_classes():
    predictions = Predictions(
        np.array([True, True, False, False]), np.float32([1, 0.9, 0.8, 0.1]), np.ones(4)
    )
    assert predictions.best_threshold() == pytest.approx(0.85)


def test_the_t_test_is_paired_and_two_sided():
    # The differences 1, 2 and 3 give t = 2 * sqrt(3); with two degrees of freedom, P has a closed form.
    assert paired_p([11, 52, 93], [10, 50, 90]) == pytest.approx(1 - (12 / 14) ** 0.5)
    assert paired_p([1, 1], [1, 1]) is None


def test_a_patient_whose_use_is_training_is_in_no_fold_of_the_experiments_figures():
    samples = [
        replace(sample(patient, patient % 2 == 0), only_training=patient > 4) for patient in range(1, 9)
    ]
    folds = split(samples, 2, 0, for_figures=True)
    assert sorted(one.group for fold in folds for one in fold.validation) == ["1", "2", "3", "4"]
    assert all(len(fold.training) == 6 for fold in folds)
    with pytest.raises(TrainingError, match="4 more have the use training"):
        split(samples[4:], 2, 0, for_figures=True)
