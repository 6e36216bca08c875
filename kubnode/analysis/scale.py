"""Whether a film's spacing can be true, by the size that it gives the patient.

A build is the size of the anatomy at the detector, over that of the average adult in the atlas.
"""

import numpy as np

from kubnode.findings import Film, SizeBasis

# Each range takes in the small and the large of that age, and leaves out half and twice their builds.
AGES_YEARS = (2, 5, 10, 16)
LEAST_BUILDS = (0.35, 0.4, 0.5, 0.67)
MOST_BUILDS = (0.8, 0.95, 1.2, 1.4)
# A small child has the build of a large adult whose film was halved. Only an age tells them apart.
LEAST_BUILD_WITHOUT_AGE = 0.6
# A corrected spacing leaves out the magnification that the atlas has, which is taken to lie between these.
ATLAS_MAGNIFICATIONS = (1.05, 1.15)


def size_objection(film: Film, width_by_anatomy_mm: float) -> str | None:
    """Why the film's spacing gives no sizes. The width is a pixel's, were the patient the atlas's."""
    if film.spacing_mm is None:
        return None
    least, most = _builds(film.age_years)
    low, high = (1, 1) if film.size_basis is SizeBasis.DETECTOR else ATLAS_MAGNIFICATIONS
    build = film.spacing_mm[1] / width_by_anatomy_mm
    if (too_small := build * high < least) or build * low > most:
        patient = "a patient of this age"
        if film.age_years is None:
            patient = "an adult, and the header gives no age" if too_small else "any patient"
        fault = "small" if too_small else "large"
        return f"No sizes: the pixel spacing makes the anatomy too {fault} for {patient}."
    if film.conflicting_width_mm and least <= film.conflicting_width_mm / width_by_anatomy_mm <= most:
        return "No sizes: the header gives two pixel spacings that disagree, and either could be true."
    return None


def _builds(age_years: float | None) -> tuple[float, float]:
    if age_years is None:
        return LEAST_BUILD_WITHOUT_AGE, MOST_BUILDS[-1]
    least, most = (float(np.interp(age_years, AGES_YEARS, ends)) for ends in (LEAST_BUILDS, MOST_BUILDS))
    return least, most
