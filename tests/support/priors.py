"""Scripted models whose studies can be compared, and one patient's films."""

from dataclasses import dataclass, replace

import numpy as np

from kubnode.findings import Analysis, AtlasMap, ModelIdentity, Outcome, SideBasis, Volume
from kubnode.pipeline.models import Models
from kubnode.store.tables import prior_searches
from tests.support.films import radiograph
from tests.support.jobs import rows
from tests.support.node import ROWS, ScriptedCtModel, ScriptedModel
from tests.support.programs import wait_until

CHEST_ROWS = 210
CORNERS_MM = np.array([[(-80, -200), (80, -200)], [(-80, 0), (80, 0)]], float)


@dataclass(frozen=True)
class LocatingModel:
    identity: ModelIdentity = ScriptedModel.identity
    device: str = "cpu"

    def analyze(self, image):
        if isinstance(image, Volume):
            analysis, shape = ScriptedCtModel().analyze(image), image.hu.shape[::2]
        elif image.shape[0] == CHEST_ROWS:
            return Analysis(Outcome.SKIPPED, self.identity, reason="Not an abdomen.", abdominal=False)
        else:
            analysis, shape = ScriptedModel().analyze(image), image.shape
        atlas = AtlasMap(CORNERS_MM, tuple(slice(0, size) for size in shape))
        return replace(analysis, atlas=atlas, side_basis=SideBasis.TAG)


def locating_models():
    return Models(LocatingModel, LocatingModel)


def film_of(year, script="stone", **attributes):
    """Of one patient, in a study of its own, with pixels of its own."""
    pixels = np.random.default_rng(year).integers(0, 4096, (ROWS.get(script, CHEST_ROWS), 160))
    return radiograph(pixels, 2.0, **{"StudyDate": f"{year}0102"} | attributes)


def searches_end(node, count):
    """Returns the searches, once so many have ended and every job has settled."""

    def ended():
        found = rows(node.store, prior_searches)
        are_over = all(row.state in ("analysed", "skipped", "failed") for row in found)
        return len(found) >= count and are_over and all(job.settled for job in node.jobs()) and found

    return wait_until(ended, f"{count} searches to end", 120)


def comparisons(node):
    return [job for job in node.jobs() if job.comparison]


def dates_of(job):
    return [job.comparison[name]["study_date"][:4] for name in ("earlier", "later")]
