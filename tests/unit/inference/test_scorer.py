import pytest

from kubnode.inference.scorer import Scorer, Term

FEATURES = {"size": 3.0, "inside": 0.5}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ({"weight": -2}, -6),
        ({"ramp": (2, 6)}, 0.25),
        ({"ramp": (6, 2)}, 0.75),
        ({"ramp": (0, 2)}, 1),
        ({"ramp": (4, 8)}, 0),
        ({"clip": (None, 2), "weight": 3}, 6),
        ({"clip": (4, None)}, 4),
        ({"times": Term(feature="inside")}, 1.5),
        ({"at_least": Term(feature="inside", weight=10)}, 5),
    ],
)
def test_a_term_applies_its_steps_to_its_feature(steps, expected):
    assert Term(feature="size", **steps).value(FEATURES) == expected


def test_a_logit_is_the_bias_plus_the_terms():
    assert Scorer(bias=-1, terms=(Term(feature="size"), Term(feature="inside"))).logit(FEATURES) == 2.5
