"""`kubnode train scorer`, and the steps of it that `train ct --from` shares. Light to import."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.bundles import open_named
from kubnode.cli.common import fail
from kubnode.cli.dataset_options import (
    Data,
    MmPerPx,
    PatientPattern,
    StoneClasses,
    UnmarkedIsNormal,
    load_ct_cases,
    load_kub_cases,
)

from ..common.options import check_identity

if TYPE_CHECKING:
    from kubnode.datasets import Case, SeriesCase
    from kubnode.inference.bundle import Bundle

    from .candidates import CaseCandidates

SHIPPED = "shipped"


def train_scorer(
    data: Data,
    out: Annotated[Path, typer.Option(help="A new folder for the bundle.")],
    base: Annotated[
        str, typer.Option("--from", metavar="BUNDLE", help=f'The bundle to refit: a folder, or "{SHIPPED}".')
    ] = SHIPPED,
    name: Annotated[
        str | None, typer.Option(help="The model's name in results.", show_default="kub-site or ct-site")
    ] = None,
    version: Annotated[
        str | None,
        typer.Option(help="The model's version in results.", show_default="1, or the next of that name"),
    ] = None,
    include_test: Annotated[
        bool,
        typer.Option(
            "--include-test", help="Also learn from the cases whose use is test. They then test it no more."
        ),
    ] = False,
    mm_per_px: MmPerPx = None,
    patient_pattern: PatientPattern = None,
    stone_class: StoneClasses = None,
    unmarked_is_normal: UnmarkedIsNormal = False,
) -> None:
    """Refit a KUB or CT model's scorer and thresholds to your own labels. It needs no TensorFlow."""
    from kubnode.datasets.ct.read import holds_only_ct
    from kubnode.inference.bundle import shipped_folder

    named = ("ct" if holds_only_ct(data) else "kub") if base == SHIPPED else base
    parent = open_named(Path(named), shipped_folder)
    kind, manifest = parent.manifest.kind, parent.manifest
    name = name or f"{kind}-site"
    follows = name == manifest.name and manifest.version.isdecimal()
    version = version or str(int(manifest.version) + 1 if follows else 1)
    check_identity(name, version)
    if (name, version) == (manifest.name, manifest.version):
        fail(f"{parent.folder} is already {name} {version}; give another --name or --version")
    if out.exists() and any(out.iterdir()):  # it may be the bundle that the node serves
        fail(f"{out} is not empty; give --out a new folder")
    cases = (load_ct_cases if kind == "ct" else load_kub_cases)(
        data, mm_per_px, patient_pattern, stone_class, unmarked_is_normal
    )
    refit(parent, cases, out, name=name, version=version, include_test=include_test)


def refit(
    parent: Bundle,
    cases: Sequence[Case | SeriesCase],
    out: Path,
    *,
    name: str,
    version: str,
    include_test: bool = False,
    embed: Callable[[Sequence[Case | SeriesCase]], list[CaseCandidates]] | None = None,
) -> None:
    """`embed` gives more to learn from: simulated stones in the cases that are learnt."""
    from kubnode.datasets import Label, SliceCase, without_tests
    from kubnode.evaluation.run import trained_on
    from kubnode.inference.bundle import Bundle

    from .bundles import TOO_FEW_STONES, refit_bundle
    from .candidates import labelled_candidates
    from .fit import has_enough_stones

    if any(isinstance(case, SliceCase) for case in cases):
        fail("the dataset holds single slices; refitting needs whole series")
    read = [case for case in cases if case.label in (Label.STONE, Label.NORMAL)]
    if not (to_learn := read if include_test else without_tests(read)):
        fail(
            "every labelled case is for testing; add others, or learn from these with --include-test"
            if read
            else "no case is labelled stone or normal, so there is none to learn from"
        )
    found, groups = labelled_candidates(parent, read), {case.group for case in to_learn}
    learnt = [case for case in found if case.group in groups]
    tests = [case for case in found if case.group not in groups]
    typer.echo(_describe(learnt, len(cases) - len(read)))
    if seen := len(trained_on(parent, read)):
        typer.secho(
            f"Warning: {parent.manifest.name} was trained on {seen} of these cases, "
            "so the figures before and after are too optimistic.",
            fg="yellow",
            err=True,
        )
    used = sum(case.analysed for case in learnt)
    learnt += embed(to_learn) if embed else []
    if not has_enough_stones(learnt):
        fail(f"{TOO_FEW_STONES}; label more stones by an outline, a box or a point")
    manifest = parent.manifest
    data = (
        f"{manifest.name} {manifest.version}, with its scorer and thresholds refitted to {used} labelled "
        f"cases{', and to simulated stones and mimics embedded in them' if embed else ''}."
    )
    record = manifest.training.model_copy(update={"data": data, "parent": parent.digest})
    source = Bundle(parent.folder, manifest.model_copy(update={"training": record}))
    bundle = refit_bundle(source, learnt, tests, out, name=name, version=version)
    typer.echo(f"{name} {version} is in {out}, with a threshold of {bundle.manifest.threshold:g}.")


def _describe(learnt: Sequence[CaseCandidates], unlabelled: int) -> str:
    used = [case for case in learnt if case.analysed]
    remarks = {
        "Model-labelled, at half weight": sum(case.model_labelled for case in used),
        "Labelled stone without saying where, so used only for the thresholds": sum(
            not case.located for case in used
        ),
        "Left out, since the model skips them": len(learnt) - len(used),
        "Left out, since they are unread or to be skipped": unlabelled,
    }
    head = f"Cases to learn from: {len(used)}. Stones: {sum(case.stones for case in used)}."
    return "\n".join([head, *(f"{remark}: {count}." for remark, count in remarks.items() if count)])
