"""An outline as JSON."""

import numpy as np
import pytest

from kubnode.geometry import Mask, outline_from_json, outline_to_json

BOX = {"slice": 0, "top": 1, "left": 2, "rows": 2, "columns": 2, "runs": [0, 3, 1]}


def test_an_outline_comes_back_from_its_json_pixel_for_pixel():
    random = np.random.default_rng(0)
    for share in (0.1, 0.5, 0.9, 1):
        outline = {index: Mask(3, 4, random.random((5, 7)) < share) for index in (2, 9)}
        back = outline_from_json(outline_to_json(outline))
        assert back.keys() == outline.keys()
        assert all(np.array_equal(back[at].on((9, 12)), mask.on((9, 12))) for at, mask in outline.items())


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ([BOX | {"top": -1}], "whole numbers"),
        ([BOX | {"rows": 2.0}], "whole numbers"),
        ([BOX | {"runs": [1]}], "fill that box"),
        ([BOX, BOX], "one box for each slice"),
        ([BOX | {"rows": 2**15, "columns": 2**15, "runs": [2**30]}], "too large"),
        ([{"slice": 0}], "needs slice"),
        (None, "needs slice"),
    ],
)
def test_a_bad_outline_is_refused(sections, cause):
    with pytest.raises(ValueError, match=cause):
        outline_from_json(sections)
