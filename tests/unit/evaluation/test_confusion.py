"""The figures are those of Bioengineering 2023, 10(8), 970."""

import math

import numpy as np
import pytest

from kubnode.evaluation.statistics import Confusion


def figures(confusion, *names):
    return [round(getattr(confusion, name), 3) for name in names]


def test_table_6_follows_from_table_5():
    crops = Confusion(tp=184, fp=1, tn=185, fn=0)
    names = "accuracy", "sensitivity", "specificity", "precision", "f1"
    assert figures(crops, *names) == [0.997, 1.000, 0.995, 0.995, 0.997]


def test_first_column_of_table_9_gives_that_of_table_11():
    pixels = Confusion(tp=270_382, fp=72_813, tn=1_480_475, fn=26_330)
    names = "accuracy", "sensitivity", "precision", "f1", "iou", "mean_iou", "frequency_weighted_iou"
    # The paper heads the stone's figures "Negative" and the background's "Positive".
    assert figures(pixels, *names) == [0.946, 0.911, 0.788, 0.845, 0.732, 0.834, 0.904]
    assert figures(pixels.background, *names) == [0.946, 0.953, 0.983, 0.968, 0.937, 0.834, 0.904]


def test_matrices_are_counted_and_added():
    truth, predicted = np.array([[1, 1, 1, 0, 0, 0, 0], [1, 0, 0, 1, 0, 0, 0]], dtype=bool)
    assert Confusion.of(truth, predicted) + Confusion(tp=10) == Confusion(tp=11, fp=1, tn=3, fn=2)


def test_metric_with_nothing_to_count_is_not_a_number():
    no_stones = Confusion(tn=9, fp=1)
    assert math.isnan(no_stones.sensitivity)
    assert no_stones.frequency_weighted_iou == pytest.approx(0.9)
