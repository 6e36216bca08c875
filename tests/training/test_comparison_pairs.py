from itertools import islice

import numpy as np

from kubnode.compare.changes import Change
from kubnode.findings import Film, SizeBasis
from kubnode.phantom.kub import THREE_STONES, make_phantom
from kubnode.pipeline.models import load_models
from kubnode.training.comparison.films import film_cases
from kubnode.training.comparison.pairs import FollowUp, PairedCase, TrueStone
from kubnode.training.comparison.scoring import analyse, score
from kubnode.training.data.kub import VALIDATION
from kubnode.training.kub.corpus import public_films


def test_the_seed_fixes_the_pairs_and_every_second_has_no_change(shared_data):
    films = [film for film in public_films(shared_data) if film.part == VALIDATION]
    [one], [again] = (islice(film_cases(films, 0, for_test=False), 1) for _ in range(2))
    for follow_up, same in zip(one.follow_ups, again.follow_ups, strict=True):
        assert np.array_equal(follow_up.image.pixels, same.image.pixels)
        assert not np.array_equal(follow_up.image.pixels, one.earlier.pixels)
    assert {stone.change for each in one.follow_ups[::2] for stone in each.stones} <= {
        "unchanged",
        "not_assessed",
    }
    assert {stone.change for each in one.follow_ups[1::2] for stone in each.stones} != {"unchanged"}


def test_a_wrong_change_counts_against_both_figures():
    whole = make_phantom()
    kidney, bladder = (np.array(whole.stones[at].mask.centre) for at in (0, 2))
    earlier, later = (
        Film(phantom.pixels, (0.4, 0.4), SizeBasis.DETECTOR)
        for phantom in (whole, make_phantom(stones=THREE_STONES[:2]))
    )
    # The bladder's stone is gone, though the truth says that it stayed.
    truth = [TrueStone(Change.UNCHANGED, centre, centre) for centre in (kidney, bladder)]
    figures = score(analyse([PairedCase("phantom", earlier, [FollowUp(later, truth)])], load_models()))
    assert (figures["found"], figures["found_right"]) == (2, 1)
    assert (figures["no_change_pairs"], figures["no_change_pairs_with_a_claim"]) == (1, 1)
