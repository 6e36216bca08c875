import subprocess
import sys

import pytest

from kubnode.report.dictation import dictate, report_text
from kubnode.report.study import study_report_text


def stone(side="left", site="kidney", mm=8.0, **more):
    return {"side": side, "site": site, "level": None, "long_axis_mm": mm, "score": 0.9, **more}


def film(*stones, not_assessed=(), **more):
    return {
        "outcome": "stones" if stones else "no_stone_detected",
        "stones": list(stones),
        "not_assessed": list(not_assessed),
        "size_basis": "calibrated",
        "side_basis": "tag",
        "model": {"name": "kub", "version": "2", "threshold": 0.5},
        **more,
    }


def ct(*stones, **more):
    return film(*({"volume_mm3": 100, "mean_hu": 700} | each for each in stones), slices=90, **more)


def test_a_ct_is_dictated_with_the_ureter_first_and_possible_stones_apart():
    measures = {"axial_mm": 9.0, "craniocaudal_mm": 12.4, "skin_to_stone_mm": 138, "image": 50}
    entry = ct(
        stone(mm=4.5, subsite="upper_pole"),
        stone(mm=14.2, subsite="renal_pelvis"),
        stone("left", "ureter", 3.2, level="lower", certainty="possible", alternative="phlebolith"),
        stone("right", "ureter", 12.6, level="upper", subsite="ureteropelvic_junction", **measures),
        not_assessed=["bladder"],
    )
    assert report_text(entry).splitlines() == [
        "FINDINGS",
        "Ureters: 13 mm stone at the right ureteropelvic junction (9 mm axial, 12 mm craniocaudal, "
        "mean 700 HU, skin-to-stone distance 138 mm, image 50).",
        "Right kidney: no stone detected.",
        "Left kidney: 14 mm stone in the left renal pelvis (mean 700 HU); 5 mm stone in the upper pole.",
        "Bladder: not assessed.",
        "Possible: 3 mm stone in the left lower ureter (mean 700 HU), which may instead be a phlebolith.",
        "Right side: 1 stone, 100 mm3. Left side: 2 stones, 200 mm3.",
        "",
        "IMPRESSION",
        "13 mm stone at the right ureteropelvic junction.",
        "2 stones in the left kidney, the largest 14 mm.",
        "Possible 3 mm stone in the left lower ureter; may instead be a phlebolith.",
        "Not assessed: bladder.",
        "Obstruction is not assessed.",
        "",
        "Model: kub 2, threshold 0.5. Research use. Not for diagnosis.",
    ]


def test_only_possible_marks_read_as_neither_positive_nor_negative():
    report = dictate(film(stone(certainty="possible")))
    assert report.findings[2] == "Left kidney: no probable stone."
    assert report.findings[4] == "Possible: 8 mm stone projecting over the left kidney."
    assert report.impression == [
        "Possible 8 mm stone projecting over the left kidney.",
        "Indeterminate: a stone is neither confirmed nor excluded.",
    ]


@pytest.mark.parametrize(
    ("gaps", "left", "right"),
    [
        (["left kidney"], "not assessed", "no stone detected"),
        (["kidneys"], "not assessed", "not assessed"),
        (["what metal obscures"], *["no stone detected in the part assessed"] * 2),
        (["part of the right kidney"], "no stone detected", "no stone detected in the part assessed"),
    ],
)
def test_an_organ_that_was_not_assessed_is_never_called_clear(gaps, left, right):
    findings = dictate(film(stone(None, "bladder"), not_assessed=gaps)).findings
    assert findings[1:3] == [f"Right kidney: {right}.", f"Left kidney: {left}."]


def test_no_side_or_size_is_dictated_where_none_is_known():
    said = report_text(film(stone(None, mm=None), side_basis="unknown", size_basis=None))
    assert "Stone projecting over the kidney." in said
    assert not any(word in said.lower() for word in ("left", "right", " mm"))


def test_a_cut_stone_is_at_least_its_size_and_many_stones_are_summed_up():
    findings = dictate(film(stone(mm=20, cut_by_edge=True), *(stone(mm=mm) for mm in range(2, 9)))).findings
    assert findings[2].startswith("Left kidney: stone of at least 20 mm projecting over it; 8 mm stone")
    assert findings[2].endswith("; 4 more, the largest 5 mm.")


def test_an_image_that_was_not_analysed_has_no_findings():
    said = report_text(film(outcome="skipped", reason="A lateral view."))
    assert said.startswith("IMPRESSION\nNot analysed.\nA lateral view.\nThis is not a negative result.")


@pytest.mark.parametrize(
    ("second", "count"),
    [
        ([stone(atlas_mm=[75, -100])], 1),
        ([stone(None, atlas_mm=[-75, -100])], 1),
        ([stone(mm=3, cut_by_edge=True, atlas_mm=[75, -100])], 1),
        ([stone(certainty="possible", atlas_mm=[75, -100])], 1),
        ([stone()], 1),  # from an older release
        ([stone("right", atlas_mm=[-70, -110])], 2),
        ([stone(atlas_mm=[70, -170])], 2),
        ([stone(mm=3, atlas_mm=[70, -110])], 2),
        ([stone(atlas_mm=[70, -110]), stone(atlas_mm=[72, -120])], 2),
    ],
)
def test_a_stone_on_both_films_counts_once(second, count):
    findings = study_report_text([film(stone(atlas_mm=[70, -110])), film(*second)]).partition("IMPRESSION")[0]
    assert findings.count(" mm stone") == count
    assert "Left kidney: 8 mm stone" in findings and "Possible" not in findings


@pytest.mark.parametrize(
    ("upper", "lower", "said"),
    [
        (["bladder"], ["kidneys"], []),
        (["bladder"], ["bladder", "kidneys"], ["Not assessed: bladder."]),
        (["part of the left kidney"], ["kidneys"], ["Not assessed: part of the left kidney."]),
        (
            ["part of the ureters"],
            ["part of the ureters"],
            ["No single image shows the whole of the ureters."],
        ),
    ],
)
def test_not_assessed_means_on_neither_film(upper, lower, said):
    report = study_report_text([film(not_assessed=upper), film(not_assessed=lower)])
    impression = report.partition("IMPRESSION\n")[2].splitlines()[:-2]
    assert impression == ["No stone detected on these 2 images.", "This does not exclude a stone.", *said]


def test_a_studys_report_says_that_a_film_was_left_out():
    assert "Not analysed: 1 of the study's 2 images." in study_report_text([film(outcome="failed"), film()])


def test_reports_need_no_pixel_library():
    code = "import sys, kubnode.report.study; assert not {'numpy', 'pydicom', 'PIL'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
