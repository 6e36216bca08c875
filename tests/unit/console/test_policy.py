from types import SimpleNamespace

import pytest

from kubnode.admin.records import Event, JobHistory, timeline
from kubnode.admin.status import Latency
from kubnode.console.rate_limit import RateLimit, RateLimited
from kubnode.console.render import person


def test_failed_attempts_block_only_their_address_and_only_for_a_while():
    now = 0
    limit = RateLimit(allowed=2, clock=lambda: now)
    assert [limit.check("a", lambda right=right: right) for right in (False, True, False)] == [
        False,
        True,
        False,
    ]
    now = 45
    with pytest.raises(RateLimited, match="Wait 15 s"):
        limit.check("a", lambda: True)
    assert limit.check("b", lambda: True)
    now = 60
    assert limit.check("a", lambda: True)


def test_timeline_folds_the_tries_of_an_outage_and_not_a_later_resend():
    objects = [SimpleNamespace(id=number, peer="pacs", kind=kind) for number, kind in ((1, "sc"), (2, "sr"))]
    states = ["pending", "sending"] * 500 + ["sent", "pending"]
    events = [Event(at, each.id, state, None) for at, state in enumerate(states) for each in objects]
    steps = timeline(
        JobHistory(SimpleNamespace(deliveries=objects, name_of=lambda each: each.kind), (), events)
    )
    assert {step.subject for step, _ in steps} == {"2 objects for pacs"}
    assert [(step.state, len(times), times[-1]) for step, times in steps] == [
        ("pending", 500, 998),
        ("sending", 500, 999),
        ("sent", 1, 1000),
        ("pending", 1, 1001),
    ]


def test_latency_percentiles_are_by_rank():
    assert Latency.of(range(100, 0, -1)) == Latency(100, 50, 95)
    assert Latency.of([]) is None


@pytest.mark.parametrize(
    ("name", "shown"),
    [("Doe^Jane^Q^^", "Doe, Jane Q"), ("Yamada^Tarou=山田^太郎", "Yamada, Tarou=山田, 太郎"), (None, "")],
)
def test_names_read_as_people_write_them(name, shown):
    assert person(name) == shown
