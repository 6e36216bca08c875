import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from kubnode.dicom.read.ct.choose import choose
from kubnode.dicom.read.ct.slices import CtInstance, describe
from kubnode.dicom.read.files import read_file
from tests.support.films import changed, item
from tests.support.series import ct_series, enhanced, turned, with_uids_of

WHOLE = range(0, -200, -10)
CORONAL = (1, 0, 0, 0, 0, -1)
MPR = ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MPR"]
MIP = ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]
DERIVED = ["DERIVED", "SECONDARY", "AXIAL"]
CHEST = range(300, -20, -10)


def headers(heights=WHOLE, **attributes):
    usual = {"SliceThickness": 10, "AcquisitionTime": "101010", "ConvolutionKernel": "B30f"}
    return ct_series(heights, shape=(2, 2), **usual | attributes)


def series(heights=WHOLE, **attributes):
    return [describe(header) for header in headers(heights, **attributes)]


def one_series(*parts):
    """Each part is heights and attributes. The numbering runs on."""
    joined = [one for heights, tags in parts for one in headers(heights, SeriesInstanceUID="1.5", **tags)]
    return [describe(changed(one, InstanceNumber=number)) for number, one in enumerate(joined, 1)]


def uids(instances):
    return tuple(instance.uid for instance in instances)


def analysed(*lists, **options):
    choices = choose([instance for instances in lists for instance in instances], **options)
    return {choice.stacks[0].uids for choice in choices if not choice.reason}


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ({"ConvolutionKernel": "B70f"}, {"ImageType": ["DERIVED", "SECONDARY", "AXIAL"]}),
        ({}, {"SeriesDescription": "MonoE 70keV", "SliceThickness": 8}),
        ({"ConvolutionKernel": "B70f"}, {"ImageType": MPR, "SliceThickness": 8}),
        ({"ImageType": DERIVED}, {"ImageType": MPR, "SliceThickness": 8}),
        *(
            (whole | {"SliceThickness": 8}, {"heights": half})
            for whole in ({"ImageType": DERIVED}, {"ImageType": MPR}, {"ConvolutionKernel": "B70f"})
            for half in (WHOLE[:10], WHOLE[10:], WHOLE[:15], WHOLE[6:14])
        ),
        *(({}, {"ConvolutionKernel": kernel}) for kernel in ("BONEPLUS", ["Br59d", "3"], "FC52", "YB")),
        ({}, {"heights": range(0, -150, -5), "SliceThickness": 5}),
        ({"heights": range(0, -195, -5), "SliceThickness": 5}, {}),
        ({"ConvolutionKernel": "FC08"}, {"ConvolutionKernel": "FC30"}),
        ({"ConvolutionKernel": "BODY_SHARP"}, {"ConvolutionKernel": "BONE", "SliceThickness": 8}),
        ({"RescaleType": "Hounsfield Unit"}, {"ConvolutionKernel": "BONE"}),
    ],
)
def test_one_reconstruction_of_an_acquisition_is_chosen(better, worse):
    better, worse = series(SeriesNumber=3, **better), series(**worse)
    chosen, skipped = choose(worse + better)
    assert (chosen.uids, chosen.reason, chosen.related) == (uids(better), None, set(uids(better + worse)))
    assert (set(skipped.uids), skipped.announce) == (set(uids(worse)), False)
    assert skipped.reason == "Series 3 is a better reconstruction of the same acquisition."


@pytest.mark.parametrize("tags", [{}, {"ImageType": DERIVED}])
def test_a_narrow_field_around_the_spine_loses_to_thicker_slices_of_the_whole_body(tags):
    spine = [changed(one, Rows=512, PixelSpacing=[0.3, 0.3]) for one in headers(SliceThickness=8)]
    body = [describe(changed(one, Rows=512, PixelSpacing=[0.8, 0.8])) for one in headers(**tags)]
    assert analysed(map(describe, spine), body) == {uids(body)}


@pytest.mark.parametrize(
    "difference",
    [
        {"AcquisitionTime": "101130"},
        {"AcquisitionNumber": 2},
        {"IrradiationEventUID": "1.9"},
        {"FrameOfReferenceUID": "1.9"},
        {"PatientPosition": "HFP"},
        {"ContrastBolusAgent": "IOHEXOL"},
        {"SeriesDescription": "Portal venous"},
        {"heights": range(300, -50, -8)},
    ],
    ids=lambda difference: next(iter(difference)),
)
def test_a_thinner_series_never_displaces_another_acquisition(difference):
    marks = {"AcquisitionNumber": 1, "IrradiationEventUID": "1.8", "PatientPosition": "HFS"}
    plain, other = series(**marks), series(SliceThickness=8, **marks | difference)
    assert analysed(plain, other) == {uids(plain), uids(other)}


def test_a_longer_chest_never_stands_for_the_abdomen_of_the_same_scan():
    chest, abdomen = series(range(120, -120, -10)), series()
    assert analysed(chest, abdomen) == {uids(chest), uids(abdomen)}


@pytest.mark.parametrize("count", [1, 12, 20])
@pytest.mark.parametrize(
    "tags", [{"orientation": CORONAL}, {"AcquisitionTime": "101500"}, {"ConvolutionKernel": "LUNG"}]
)
def test_a_series_that_reuses_instance_uids_displaces_no_slice_of_another(tags, count):
    first = headers()
    second = with_uids_of(first, headers(WHOLE[:count], SeriesNumber=3, **tags))
    instances = [describe(header) for header in first + second]
    choices = choose(instances)
    assert (choices[0].reason, choices[0].series_uid) == (None, first[0].SeriesInstanceUID)
    assert choices[0].keys == tuple(one.key for one in instances[:20])
    assert sorted(key for one in choices for key in one.keys) == sorted(one.key for one in instances)


def test_a_slice_that_comes_again_in_its_series_displaces_the_earlier_one():
    sent = headers()
    instances = [describe(header) for header in sent]
    [choice] = choose([*instances, describe(changed(sent[4], InstanceNumber=99))])
    assert [frame.instance_number for frame in choice.stacks[0].frames[3:6]] == [4, 99, 6]


def test_a_scan_across_midnight_is_one_stack_though_its_date_stays():
    instances = one_series(
        (WHOLE[:10], {"AcquisitionTime": "235959"}), (WHOLE[10:], {"AcquisitionTime": "000001"})
    )
    assert analysed(instances) == {uids(instances)}


@pytest.mark.parametrize("time", [None, "000000"])
def test_series_that_nothing_tells_apart_wait_their_turn_in_one_job(time):
    thick, thin = series(AcquisitionTime=time), series(AcquisitionTime=time, SliceThickness=8)
    chosen, skipped = choose(thick + thin)
    assert [stack.uids for stack in chosen.stacks] == [uids(thin), uids(thick)]
    assert chosen.uids == uids(thin + thick)
    assert "is tried first" in skipped.reason


@pytest.mark.parametrize("tags", [{"ContrastBolusAgent": "APPLIED"}, {"BodyPartExamined": "HEAD"}])
def test_tags_alone_rule_out_neither_a_phase_nor_a_body_part(tags):
    assert len(analysed(series(**tags))) == 1


@pytest.mark.parametrize(
    ("tags", "claimed"),
    [
        ({"ContrastBolusAgent": "Omnipaque 350"}, True),
        ({"ContrastBolusAgent": "none"}, False),
        ({"SeriesDescription": "ABD_Non-Contrast"}, False),
        ({"SeriesDescription": "w/o contrast", "ContrastBolusAgent": "APPLIED"}, False),
        ({"SeriesDescription": "Excretory 3.0"}, True),
    ],
)
def test_a_claim_of_contrast_is_read_as_people_type_it(tags, claimed):
    assert series([0], **tags)[0].frames[0].contrast_claimed is claimed


@pytest.mark.parametrize(
    ("tags", "cause", "announced"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer", False),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "dose report", False),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage}, "Not a CT image", False),
        ({"ImageType": MIP}, "projection", True),
        ({"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "MIN IP"]}, "projection", True),
        ({"ImageType": MPR, "SeriesDescription": "Abd ax MIP10"}, "projection", True),
        ({"ImageType": MPR, "VolumeBasedCalculationTechnique": "MAX_IP"}, "projection", True),
        ({"ImageType": MPR, "SliceThickness": 50}, "projection", True),
        ({"ImageType": MPR, "SeriesDescription": "DE Iodine 3.0"}, "dual-energy", True),
        ({"ImageType": [*MPR, "VNC"]}, "dual-energy", True),
        ({"ImageType": [*MPR, "SUBTRACTION"]}, "not Hounsfield", True),
        ({"ImageType": MPR, "RescaleType": "MGML"}, "not Hounsfield", True),
        ({"ImageType": MPR, "orientation": CORONAL}, "not axial", True),
        ({"orientation": CORONAL}, "not axial", True),
        ({"orientation": CORONAL, "StudyDescription": "CT HEAD"}, "not axial", False),
        ({"orientation": turned((1, 0, 0, 0, 1, 0), roll_degrees=45)}, "not axial", True),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "MAT_REMOVED"]}, "dual-energy", True),
        ({"SeriesDescription": "DE_Abd VNC 2.0"}, "dual-energy", True),
        ({"SeriesDescription": "MonoE 40keV"}, "dual-energy", True),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI", "ME40KEV"]}, "dual-energy", True),
        ({"ImageComments": "140 keV"}, "dual-energy", True),
        (
            {"MultienergyCTCharacteristicsSequence": [item(MonoenergeticEnergyEquivalent=40)]},
            "dual-energy",
            True,
        ),
        ({"RescaleType": "MGML"}, "not Hounsfield", True),
        ({"ImagePositionPatient": None}, "where the slices lie", True),
        ({"PixelSpacing": [0, 0]}, "where the slices lie", True),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "where the slices lie", True),
        ({"heights": [0] * 12}, "Too few|repeat", False),
        ({"heights": WHOLE[:3], "BodyPartExamined": "ABDOMEN"}, "Too few", True),
    ],
)
def test_other_series_are_skipped_and_announced_only_when_nothing_else_is_analysed(tags, cause, announced):
    other, good = series(**tags), series()
    alone = choose(other)
    assert all(any(words in choice.reason for words in cause.split("|")) for choice in alone)
    assert [choice.announce for choice in alone].count(True) == announced
    assert analysed(other, good) == {uids(good)}
    assert not any(choice.announce for choice in choose(other + good))


@pytest.mark.parametrize(
    "kind",
    [
        MPR,
        ["DERIVED", "SECONDARY", "MPR"],
        ["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"],
        ["DERIVED", "SECONDARY", "AXIAL", "CSA MPR THICK"],
    ],
)
def test_an_axial_reformat_is_analysed_alone_and_beside_a_chest(kind):
    reformat, chest = series(ImageType=kind, SeriesDescription="Hemipelvis"), series(CHEST)
    assert analysed(reformat) == {uids(reformat)}
    assert analysed(reformat, chest) == {uids(reformat), uids(chest)}


@pytest.mark.parametrize("marks", [{"AcquisitionTime": "103000"}, {"AcquisitionNumber": 7}])
def test_a_reformat_with_marks_of_its_own_waits_behind_its_source(marks):
    contrast = series(AcquisitionTime="101500", ContrastBolusAgent="APPLIED", SeriesNumber=1)
    plain, reformat = series(AcquisitionNumber=1), series(ImageType=MPR, SliceThickness=8, **marks)
    assert [[stack.uids for stack in choice.stacks] for choice in choose(contrast + plain + reformat)] == [
        [uids(contrast)],
        [uids(plain), uids(reformat)],
        [],
    ]


@pytest.mark.parametrize("bottom", [-500, -900])
def test_a_longer_reconstruction_waits_behind_a_better_one_that_may_hold_the_tract(bottom):
    soft, sharp = series(range(0, -400, -10)), series(range(0, bottom, -10), ConvolutionKernel="BONE")
    chosen, skipped = choose(soft + sharp)
    assert [stack.uids for stack in chosen.stacks] == [uids(soft), uids(sharp)]
    assert not skipped.announce


@pytest.mark.parametrize("kind", [{"ImageType": MIP}, {"orientation": CORONAL}, {"RescaleType": "MGML"}])
@pytest.mark.parametrize(
    ("stack", "other", "announced"),
    [
        ({"heights": CHEST}, {}, True),
        ({"heights": CHEST, "StudyDescription": "CT CAP"}, {"StudyDescription": "CT CAP"}, True),
        ({"BodyPartExamined": "CHEST"}, {"BodyPartExamined": "ABDOMEN"}, True),
        (
            {"heights": CHEST, "StudyDescription": "CT CAP", "SeriesDescription": "Thorax"},
            {"StudyDescription": "CT CAP", "ImagePositionPatient": None},
            True,
        ),
        ({"heights": CHEST}, {"BodyPartExamined": "KNEE"}, False),
        ({"StudyDescription": "CT CAP"}, {"heights": CHEST, "StudyDescription": "CT CAP"}, False),
        (
            {"StudyDescription": "CT CAP", "BodyPartExamined": "CHEST"},
            {"SeriesDescription": "Abdomen"},
            False,
        ),
    ],
)
def test_a_skipped_abdomen_is_announced_beside_a_stack_of_another_region(stack, other, announced, kind):
    chosen, skipped = choose(series(**stack) + series(**other | kind))
    assert (chosen.reason, skipped.announce) == (None, announced)


def test_a_square_coronal_picture_of_a_short_stack_is_not_announced():
    coronal = [
        describe(changed(one, Rows=512, PixelSpacing=[1, 1], ImagePositionPatient=[0, at, 156]))
        for at, one in enumerate(headers(orientation=CORONAL, BodyPartExamined="ABDOMEN"))
    ]
    assert [choice.announce for choice in choose(series() + coronal)] == [False, False]


def test_descriptions_that_an_earlier_release_stored_are_still_read():
    instances = series()
    stored = [json.loads(one.to_json()) for one in instances]
    for one in stored:
        del one["span_mm"], one["names_other_part"], one["frames"][0]["reformat"]
    assert analysed([CtInstance.from_json(json.dumps(one)) for one in stored]) == {uids(instances)}


def test_a_localizer_and_repeated_positions_inside_a_series_are_left_out():
    localizer = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "orientation": CORONAL}
    instances = one_series(([0], localizer), (WHOLE, {}), ([-30, -120.01], {}))
    chosen, *skipped = choose(instances)
    assert chosen.uids == uids(instances[1:21])
    assert sorted(len(choice.uids) for choice in skipped) == [1, 2]


@pytest.mark.parametrize("marks", [{"AcquisitionNumber": 2}, {"AcquisitionTime": "101100"}])
@pytest.mark.parametrize("second", [WHOLE, range(-3, -150, -10), range(50, -250, -10)])
def test_two_acquisitions_in_one_series_are_two_stacks(marks, second):
    instances = one_series((WHOLE, {"AcquisitionNumber": 1}), (second, {"AcquisitionNumber": 1} | marks))
    assert analysed(instances) == {uids(instances[:20]), uids(instances[20:])}


def test_two_passes_that_only_the_numbering_tells_apart_are_never_interleaved():
    instances = one_series((WHOLE[:12], {}), (WHOLE, {}))
    chosen, _ = choose(instances)
    assert [stack.uids for stack in chosen.stacks] == [uids(instances[12:]), uids(instances[:12])]


def test_steps_of_one_scan_make_one_stack_though_each_has_its_own_number():
    marks = {at: {"AcquisitionNumber": at, "AcquisitionTime": f"1010{10 + 2 * at}"} for at in range(0, 20, 4)}
    instances = one_series(*((WHOLE[at : at + 4], tags) for at, tags in marks.items()))
    assert analysed(instances) == {uids(instances)}
    assert choose(instances[:8] + instances[12:])[0].has_gaps


@pytest.mark.parametrize(
    ("parts", "gaps"),
    [
        ([(WHOLE, {"SliceThickness": None})], False),
        ([(WHOLE, {}), (range(-198, -250, -5), {"SliceThickness": 5})], False),
        ([([*WHOLE, *range(-195, -250, -5)], {})], False),
        ([([0, -10, *WHOLE[3:]], {})], True),
        ([([0, *WHOLE[2:]], {"SliceThickness": None})], True),
        ([(WHOLE[::2], {})], True),
        ([([*WHOLE[:9], *WHOLE[10:]], {"SliceThickness": 20})], True),
    ],
)
def test_a_missing_slice_is_a_gap_and_a_change_of_spacing_is_not(parts, gaps):
    [choice] = choose(one_series(*parts))
    assert (choice.reason, choice.has_gaps) == (None, gaps)


def test_a_whole_series_wins_over_a_better_one_only_once_no_more_slices_are_awaited():
    thick, thin = series(), series(range(0, -200, -5), SliceThickness=5)
    del thin[7]
    assert analysed(thick, thin, still_coming=True) == {uids(thin)}
    assert analysed(thick, thin) == {uids(thick)}


def test_rounding_of_the_orientation_splits_no_series():
    wobbly = [
        changed(one, ImageOrientationPatient=[1, at % 3 * 1e-4, 0, 0, 1, 0])
        for at, one in enumerate(headers())
    ]
    assert [len(choice.uids) for choice in choose(map(describe, wobbly))] == [20]


def test_uids_that_a_de_identifier_made_up_for_each_slice_split_no_series():
    scrambled = [
        describe(changed(one, FrameOfReferenceUID=f"1.{at}", IrradiationEventUID=f"2.{at}"))
        for at, one in enumerate(headers())
    ]
    assert analysed(scrambled) == {uids(scrambled)}


def test_an_enhanced_file_with_two_acquisitions_is_one_job():
    whole = enhanced(headers(AcquisitionNumber=1) + headers(AcquisitionNumber=2))
    [choice] = choose([describe(whole)])
    assert [[frame.number for frame in stack.frames] for stack in choice.stacks] == [
        [*range(1, 21)],
        [*range(21, 41)],
    ]


STUDY = [
    *one_series((WHOLE, {"AcquisitionNumber": 1}), (WHOLE, {"AcquisitionNumber": 2}), ([-50], {})),
    *series(ConvolutionKernel="LUNG", AcquisitionNumber=1),
    *series(orientation=CORONAL),
]


@settings(max_examples=40)
@given(seed=st.integers(), count=st.integers(0, len(STUDY)))
def test_whatever_has_arrived_each_instance_is_accounted_for_in_any_order(seed, count):
    arrived = random.Random(seed).sample(STUDY, count)
    choices, again = choose(arrived), choose(sorted(arrived, key=lambda instance: instance.uid))
    assert [(one.uids, one.reason) for one in choices] == [(one.uids, one.reason) for one in again]
    assert {uid for choice in choices for uid in choice.uids} == set(uids(arrived))


@pytest.mark.parametrize(
    "damage",
    [
        {"AcquisitionTime": "99:99", "AcquisitionDateTime": "20259999999999"},
        {"SeriesNumber": 10**11, "NumberOfFrames": 3},
        {"ImageOrientationPatient": [1e308] * 6, "ConvolutionKernel": "\0\u2603"},
        {"PerFrameFunctionalGroupsSequence": [item()], "ImagePositionPatient": [1e300, 0, 0]},
    ],
)
def test_a_damaged_header_is_still_described_in_storable_text(damage):
    instance = describe(changed(headers([0])[0], **damage))
    assert CtInstance.from_json(instance.to_json()) == instance
    assert "Test" not in instance.to_json()
    assert choose([instance])[0].reason


def test_both_phases_of_a_real_study_get_their_turn_with_the_contrast_tags_removed(shared_data):
    paths = [
        sorted((shared_data / "ct-series" / f"kits-{name}").iterdir())[:30]
        for name in ("noncontrast", "excretory")
    ]
    phases = [
        [describe(changed(read_file(path, header_only=True), ContrastBolusAgent=None)) for path in phase]
        for phase in paths
    ]
    assert analysed(*phases) == set(map(uids, phases))
