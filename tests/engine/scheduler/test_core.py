"""The scheduler's core on a mock clock. The simulation itself checks the limits at every step."""

import random
from itertools import pairwise

import pytest

from rig.simulation import SILENT_SECONDS, Simulation, World
from waybill_engine.config.settings import DeliverySettings, DestinationSettings, Settings
from waybill_engine.config.units import Rate
from waybill_storage.queue.claims import Lane

BULK = 1


def by_prefix(usual, **others):
    return lambda domain: others.get(domain.partition("-")[0], usual)


def simulation(world, **delivery):
    return Simulation(world, Settings(delivery=DeliverySettings(**delivery)))


def resets(run, account, seconds):
    return [run.send(Lane(account, 0, f"fresh-{account}-{n}"), at=1 + n) for n in range(seconds)]


def test_with_100_000_domains_and_1000_accounts_no_limit_is_passed_and_nobody_starves():
    world = World(
        by_prefix(0.01, slow=1.0, lame=10.0),
        by_prefix(0.05, silent=SILENT_SECONDS, far=0.4),
        by_prefix(None, hosted="Google"),
    )
    google = {"google": DestinationSettings(max_rate=Rate.parse("50/s"))}
    run, choose = Simulation(world, Settings(destinations=google)), random.Random(1)
    kinds = ["near"] * 60 + ["far"] * 20 + ["slow"] * 10 + ["hosted"] * 5 + ["lame", "silent"] * 2
    mail = {}
    for number in range(100_000):  # one account has half of the domains
        account = 1 if number % 2 else 2 + number // 2 % 999
        lane = Lane(account, choose.choice([0, BULK, BULK]), f"{choose.choice(kinds)}-{number}")
        mail[run.send(lane, at=0 if account == 1 else choose.uniform(0, 60))] = lane
    probes = resets(run, 2000, 60)

    run.run()

    assert run.waits.keys() == {*mail, *probes}
    assert max(run.waits[id] for id in probes) < 1
    healthy = [id for id, lane in mail.items() if lane.domain.startswith("near")]
    assert max(run.waits[id] for id in healthy if mail[id].account != 1) < 30
    starts = run.starts["Google"]
    assert min(later - first for first, later in zip(starts, starts[50:], strict=False)) > 0.94
    assert sum(run.lookups.values()) < 1.05 * len(run.lookups)
    assert run.peak_destinations < 8000 and not run.core.destinations


@pytest.mark.parametrize("priority", [0, BULK])
@pytest.mark.parametrize("kind", ["slow", "lame", "silent"])
def test_a_newsletter_in_trouble_delays_no_reset(kind, priority):
    run = simulation(
        World(by_prefix(0.01, slow=1, lame=10), by_prefix(0.05, silent=SILENT_SECONDS))
    )
    for number in range(3000):
        run.send(Lane(1, priority, f"{kind}-{number}"))
    probes = resets(run, 2, 5) + (resets(run, 1, 5) if priority == BULK else [])
    run.run(until=7)
    assert max(run.waits[id] for id in probes) < 0.2


@pytest.mark.parametrize(("theirs", "ours"), [(0, 0), (BULK, BULK), (BULK, 0)])
def test_mail_that_can_get_no_session_does_not_fill_a_shared_destination(theirs, ours):
    run = simulation(World(reply_seconds=by_prefix(0.05, silent=SILENT_SECONDS)), max_sessions=100)
    for number in range(100):
        run.send(Lane(1, theirs, f"silent-{number}"))
    for _ in range(100):
        run.send(Lane(1, theirs, "provider"), at=3)
    probe = run.send(Lane(2, ours, "provider"), at=5)
    run.run(until=7)
    assert run.waits[probe] < 1


def test_stalled_sessions_yield_until_the_shares_are_even_and_the_rest_reach_their_timeout():
    run = simulation(World(reply_seconds=by_prefix(0.4, silent=SILENT_SECONDS)), max_sessions=20)
    stalled = [run.send(Lane(1, BULK, f"silent-{n}")) for n in range(18)]
    others = [run.send(Lane(2, BULK, f"near-{n}"), at=1) for n in range(7000)]
    run.run(until=SILENT_SECONDS + 1)
    assert 7 <= sum(id in run.waits for id in stalled) <= 11
    assert sum(id in run.waits for id in others) > 4000


def test_an_accounts_own_healthy_mail_gets_past_its_stalled_destinations():
    run = simulation(World(reply_seconds=by_prefix(0.05, silent=SILENT_SECONDS)), max_sessions=200)
    for number in range(400):
        run.send(Lane(1, 0, f"silent-{number % 20}"))
    probes = resets(run, 1, 5)
    run.run(until=7)
    assert max(run.waits[id] for id in probes) < 1


def test_a_domains_rate_is_remembered_while_it_has_no_mail():
    limits = {"a.example": DestinationSettings(max_rate=Rate.parse("1/h"))}
    run = Simulation(World(), Settings(destinations=limits))
    for at in (0, 1800, 4000):
        run.send(Lane(1, 0, "a.example"), at)
    run.run()
    assert [round(b - a) for a, b in pairwise(run.starts["mx.a.example"])] == [3600, 3600]


def test_mail_that_arrives_during_a_claim_that_finds_nothing_is_not_forgotten():
    run, lane = simulation(World()), Lane(1, 0, "a.example")
    run.send(lane)
    run.run(until=1)
    core = run.core
    core.lane_due(lane, 1, 1)
    assert core.claims_wanted(1)
    core.lane_due(lane, 1, 1)
    core.claim_ended({lane: None}, {lane}, 1)
    assert [list(wanted) for _, wanted in core.claims_wanted(1)] == [[lane]]


async def test_a_follower_that_is_put_back_keeps_its_turn():
    one = {"default": DestinationSettings(max_connections=1)}
    run = Simulation(World(reply_seconds=lambda _: 10), Settings(destinations=one))
    for _ in range(5):
        run.send(Lane(1, 0, "example.org"))
    run.run(until=1)
    [destination] = run.core.destinations.values()
    [slot], waiting = destination.slots, list(destination.ready)

    run.core.put_follower_back(run.core.follower_for(slot, 1, run.now).job, run.now)

    assert len(waiting) == 2 and destination.ready == waiting
