"""What kind of CT image a header describes, in the standard's terms and in the makers' own."""

import re

from pydicom import Dataset

from kubnode.dicom import tags

LOCALIZER = "A localizer."
DOSE_REPORT = "A dose report or a screen capture."
PROJECTION = "A projection or a curved reformat, such as a MIP; only plain axial slices are analysed."
MAP = "A dual-energy map, which is not in true Hounsfield units."
NOT_HU = "The values are not Hounsfield units."

_CONVENTIONAL_KEV = (60, 80)  # a single energy in this range gives the usual attenuations

_LOCALIZER = re.compile(r"\b(LOCALIZER|SCOUT|TOPOGRAM)\b")
_DOSE_REPORT = re.compile(r"\b(SCREEN SAVE|DOSE ?(INFO|REPORT)|PROT)\b")
_REFORMAT = re.compile(r"\b(REFORMAT\w*|(CSA)?MPR)\b")
_PROJECTION = re.compile(
    r"\b((AX|CSA|SLAB|THICK|THIN)?(MIPS?|M(AX|IN) ?IP)(\d\w*)?|M(AX|IN)\w* INTENSITY|CPR|CURVED"
    r"|VRT|SSD|VOLREN|(VOLUME|SURFACE) RENDER\w*)\b"
)
_PROJECTION_TYPE = re.compile(r"\b(PROJECTION|MAXIMUM|MINIMUM)\b")  # in a description they may mean anything
_ARITHMETIC = re.compile(r"\b(SUBTRACT\w*|STD DEVIATION|DIVISION|MULTIPLICATION)\b")
_MATERIAL = re.compile(r"\b(IODINE|CALCIUM|HAP|RHO|SUB|FUSED|FUSION)\b")  # a map, in a reformat's name
_MAP = re.compile(
    r"\b(VNC|VUE|VNCA|VIRTUAL (NON|UN)\w*|MAT (SPECIFIC|REMOVED|FRACTIONAL|VALUE|MODIFIED)|GSI MD"
    r"|EFF ATOMIC|Z ?EFF\w*|EFF\w* Z|ELECTRON DENSITY|URIC ACID|IODINE (MAP|DENSITY|NO WATER|OVERLAY|WATER)"
    r"|WATER IODINE)\b"
)
_SINGLE_ENERGY = re.compile(r"\b(VMI|MONO ?E\w*|\d+ ?KEV)\b")
_HOUNSFIELD = re.compile(r"|HU|HOUN.*|US|UNSPECIFIED")  # converters write the last two
_SHARP = re.compile(
    r"BONE|LUNG|EDGE|(?<!BODY )SHARP"  # GE, and the standard's groups; Canon's Body Sharp is for soft tissue
    r"|^[A-Z]{1,2}[5-9]\d[A-Z]?\b(?<!FC\d\d)"  # Siemens
    r"|^FC(3[015]|[58]\d)"  # Canon
    r"|^(D|E|L|Y[A-F])$"  # Philips
)
_NO_AGENT = re.compile(r"|0|N|N A|NIL|NONE|(NO|NON|WITHOUT|W O)\b.*|ORAL( CONTRAST)?|WATER")
_PHASE = re.compile(r"\b(ARTERIAL|PORTAL|VENOUS|NEPHRO(GRA|GEN)\w*|EXCRET\w*|DELAY\w*|CONTRAST|ENHANCED)\b")
_PLAIN = re.compile(r"\b(NON?|PRE|UN|WITHOUT|WO|W O) ?(IV )?(CONTRAST|ENHANCED)\b")


def kind_skip_reason(header: Dataset) -> str | None:
    """Why this is no plain slice in Hounsfield units, in any plane."""
    kind, description = _kind(header), _words(header, "SeriesDescription")
    if _LOCALIZER.search(kind):
        return LOCALIZER
    if _DOSE_REPORT.search(kind):
        return DOSE_REPORT
    if _MAP.search(f"{kind} / {description}") or not _has_conventional_energy(
        header, f"{kind} {description}"
    ):
        return MAP
    # Many workstations give all their output one Image Type, so only the description shows a MIP or a map.
    made = f"{kind} / {_words(header, 'VolumeBasedCalculationTechnique')}"
    if is_reformat(header) or "DERIVED" in kind:
        made += f" / {description}"
    if is_reformat(header):
        made += f" / {_words(header, 'DerivationDescription')}"
    if _PROJECTION.search(made) or _PROJECTION_TYPE.search(kind):
        return PROJECTION
    if is_reformat(header) and _MATERIAL.search(made):
        return MAP
    if (
        _ARITHMETIC.search(made)
        or not _HOUNSFIELD.fullmatch(tags.term(header, "RescaleType"))
        or not tags.term(header, "PhotometricInterpretation").startswith("MONOCHROME")
        or (tags.number(header, "BitsStored") or 16) <= 8
    ):
        return NOT_HU
    return None


def is_derived(header: Dataset) -> bool:
    """Made from other images, by a converter, a lossy archive or a dual-energy workstation."""
    kind = _kind(header)
    return "DERIVED" in kind or bool(_SINGLE_ENERGY.search(f"{kind} {_words(header, 'SeriesDescription')}"))


def is_reformat(header: Dataset) -> bool:
    """Resampled from other slices, in whatever plane."""
    return bool(_REFORMAT.search(_kind(header)))


def is_sharp(header: Dataset) -> bool:
    """An unknown kernel counts as soft."""
    kernel = _words(header, "ConvolutionKernelGroup") or _words(header, "ConvolutionKernel")
    return bool(_SHARP.search(kernel or _words(header, "SeriesDescription")))


def claims_contrast(header: Dataset) -> bool:
    """Scanners name the agent on every series of a study, and de-identification removes it."""
    if given := tags.term(header, "ContrastBolusAgentAdministered"):
        return given == "YES"
    description = _words(header, "SeriesDescription")
    return not _PLAIN.search(description) and bool(
        not _NO_AGENT.fullmatch(_words(header, "ContrastBolusAgent"))
        or tags.items(header, "ContrastBolusAgentSequence")
        or _PHASE.search(description)
    )


def _has_conventional_energy(header: Dataset, words: str) -> bool:
    named = re.search(r"(?<!\d)(\d{2,3}) ?KEV\b", f"{words} {_words(header, 'ImageComments')}")
    stated = next(iter(tags.items(header, "MultienergyCTCharacteristicsSequence")), header)
    kev = tags.number(stated, "MonoenergeticEnergyEquivalent") or (int(named[1]) if named else None)
    return kev is None or _CONVENTIONAL_KEV[0] <= kev <= _CONVENTIONAL_KEV[1]


def _kind(header: Dataset) -> str:
    return _words(header, "FrameType") or _words(header, "ImageType")


def _words(header: Dataset, keyword: str) -> str:
    return " ".join(re.findall(r"[A-Z0-9]+", tags.term(header, keyword)))
