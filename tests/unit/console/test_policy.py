from types import SimpleNamespace

import pytest

from kubnode.console.guesses import Guesses, TooManyGuesses
from kubnode.console.timeline import SHOWN, timeline
from kubnode.console.words import person
from kubnode.jobs.records import Event, Story
from kubnode.jobs.stats import Spread


def test_wrong_guesses_shut_out_only_their_address_and_only_for_a_while():
    now = 0
    guesses = Guesses(allowed=2, clock=lambda: now)
    assert [guesses.judge("a", lambda right=right: right) for right in (False, True, False)] == [
        False,
        True,
        False,
    ]
    now = 45
    with pytest.raises(TooManyGuesses, match="Wait 15 s"):
        guesses.judge("a", lambda: True)
    assert guesses.judge("b", lambda: True)
    now = 60
    assert guesses.judge("a", lambda: True)


def test_timeline_of_a_long_outage_keeps_both_ends():
    objects = [SimpleNamespace(id=number, peer="pacs", kind=kind) for number, kind in ((1, "sc"), (2, "sr"))]
    states = ["pending", "sending"] * 500 + ["sent"]
    events = [Event(at, each.id, state, None) for at, state in enumerate(states) for each in objects]
    first, left_out, last = timeline(Story(SimpleNamespace(deliveries=objects), (), events))
    assert (first[0].at, left_out, len(last)) == (0, len(states) - 2 * SHOWN, SHOWN)
    assert (last[-1].subject, last[-1].state) == ("2 objects for pacs", "sent")


def test_spread_is_by_rank():
    assert Spread.of(range(100, 0, -1)) == Spread(100, 50, 95)
    assert Spread.of([]) is None


@pytest.mark.parametrize(
    ("name", "shown"),
    [("Doe^Jane^Q^^", "Doe, Jane Q"), ("Yamada^Tarou=山田^太郎", "Yamada, Tarou=山田, 太郎"), (None, "")],
)
def test_names_read_as_people_write_them(name, shown):
    assert person(name) == shown
