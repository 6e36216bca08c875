"""Labelled folders as users have them, read as cases that training and evaluation share."""

from kubnode.datasets.case import Case, Extent, Label, LabelledStone, Use
from kubnode.datasets.ct.case import SeriesCase, SliceCase
from kubnode.datasets.ct.read import read_ct_dataset
from kubnode.datasets.errors import DatasetError, Problem
from kubnode.datasets.fingerprints import KnownFilms, fingerprint, series_fingerprint
from kubnode.datasets.options import DatasetOptions
from kubnode.datasets.read import read_about, read_dataset
from kubnode.datasets.split import patients_known, split_by_patient, without_tests

__all__ = [
    "Case",
    "DatasetError",
    "DatasetOptions",
    "Extent",
    "KnownFilms",
    "Label",
    "LabelledStone",
    "Problem",
    "SeriesCase",
    "SliceCase",
    "Use",
    "fingerprint",
    "patients_known",
    "read_about",
    "read_ct_dataset",
    "read_dataset",
    "series_fingerprint",
    "split_by_patient",
    "without_tests",
]
