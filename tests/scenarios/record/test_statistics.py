"""Statistics, analytics and usage, against a recount of messages written straight into the past."""

import math
import random
from collections import Counter
from datetime import UTC, datetime, time, timedelta
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
import trio
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rig.operators import OperatorClient
from waybill_api.node.open_database import DatabaseLocation
from waybill_storage.ids import first_id_at, parse_id, time_of
from waybill_storage.messages import rollups

SETTLED = ["delivered", "bounced", "complained", "failed", "rejected"]
ZONES = [
    "UTC",
    "Europe/London",
    "America/Havana",  # midnight is skipped in spring and repeated in autumn
    "America/Santiago",
    "America/St_Johns",
    "Asia/Kathmandu",
    "Australia/Lord_Howe",  # its clocks move by half an hour
    "Pacific/Chatham",  # 45 minutes off, with daylight saving
    "Pacific/Kiritimati",
    "Pacific/Pago_Pago",
]
DAY, MILLISECOND = timedelta(days=1), timedelta(milliseconds=1)


class History:
    """The mail of one new sending domain."""

    def __init__(self, sender, database):
        self.sender, self.database = sender, database
        self.domain = sender.sdk.domains.create(f"{uuid4().hex}.example.com")["id"]

    def add(self, mail, *, tags=(), stream="transactional", provider=None, delay=None):
        """Store (created, status, milliseconds from due to delivered); return the ids."""
        mail = [(time_of(first_id_at(at)), *rest) for at, *rest in mail]  # whole milliseconds
        ids = [UUID(int=first_id_at(each[0]).int | uuid4().int >> 48) for each in mail]
        domain = parse_id("dom", self.domain)
        self.database.query(
            "insert into messages (account, id, group_id, domain_id, stream, sender, recipient,"
            " address, header_id, tags, metadata, scheduled_at)"
            " select account, m, m, id, $3, 'a@x.test', 'b@x.test', 'b@x.test', m::text, $4, '{}',"
            " created + $6::interval"
            " from domains, unnest($2::uuid[], $5::timestamptz[]) u (m, created) where id = $1",
            *(domain, ids, stream, list(tags), [each[0] for each in mail], delay),
        )
        delivered = [
            None if took is None else created + (delay or timedelta()) + took * MILLISECOND
            for created, _, took in mail
        ]
        self.database.query(
            "insert into statuses (account, id, updated_at, status, delivered_at, provider)"
            " select account, m, now(), s, d, $5"
            " from domains, unnest($2::uuid[], $3::text[], $4::timestamptz[]) u (m, s, d)"
            " where id = $1",
            *(domain, ids, [each[1] for each in mail], delivered, provider),
        )
        return ids

    def bounce(self, ids):
        self.database.query(
            "update statuses set status = 'bounced', reported = true where id = any($1)", ids
        )

    def fold(self):
        """Fold now, rather than when housekeeping next does."""
        self.database.query("select fold_shifts(1000000)")

    def get(self, path, **parameters):
        response = self.sender.request("GET", path, params=parameters | {"domain": self.domain})
        return response.raise_for_status().json()

    def analytics(self, kind, **parameters):
        return {row["name"]: row for row in self.get("/v1/analytics/delivery", **parameters)[kind]}


@pytest.fixture(scope="module")
def new_history(node, new_sender, shared_database):
    sender = new_sender(node, test=True)
    return lambda: History(sender, shared_database)


def counts(statuses):
    counted = Counter(status if status in SETTLED else "pending" for status in statuses)
    return {name: counted[name] for name in [*SETTLED, "pending"]} | {"total": len(statuses)}


def totals(statuses):
    counted = counts(statuses)
    settled = counted["total"] - counted["pending"]
    rates = {"deliveryRate": "delivered", "bounceRate": "bounced", "complaintRate": "complained"}
    return {**counted, "settled": settled} | {
        rate: round(100 * counted[name] / settled, 2) if settled else None
        for rate, name in rates.items()
    }


@st.composite
def windows(draw):
    """A zone, a number of days, and mail that crowds the midnights where a count can go wrong."""
    zone = ZoneInfo(draw(st.sampled_from(ZONES)))
    days = draw(st.sampled_from([365, 1, 2, 30]) | st.integers(1, 365))
    now = datetime.now(zone)

    def midnight(ago):
        return datetime.combine(now.date() - ago * DAY, time(), zone)

    edges = [0, days - 1, 2 * days - 1]
    shifts = [n for n in range(730) if midnight(n).utcoffset() != midnight(n + 1).utcoffset()]
    ago = st.sampled_from(edges + shifts + [n + 1 for n in shifts]) | st.integers(0, 2 * days + 1)
    offset = st.sampled_from([-1, 0, -900_000, 1_800_000]) | st.integers(0, 86_400_000)
    status = st.sampled_from([*SETTLED, "queued", "sending"])
    rows = draw(st.lists(st.tuples(ago, offset, status, st.booleans()), min_size=10, max_size=40))
    mail = [
        (min(midnight(n).astimezone(UTC) + ms * MILLISECOND, now - MILLISECOND), *rest)
        for n, ms, *rest in rows
    ]
    return zone, days, now.date(), mail


@settings(max_examples=25)
@given(window=windows(), fold_before=st.booleans(), fold_after=st.booleans())
def test_statistics_equal_a_naive_recount(new_history, window, fold_before, fold_after):
    zone, days, today, mail = window
    history = new_history()
    ids = history.add([(at, "delivered" if late else status, None) for at, status, late in mail])
    if fold_before:
        history.fold()
    history.bounce([id for id, (_, _, late) in zip(ids, mail, strict=True) if late])
    if fold_after:
        history.fold()

    stats = history.get("/v1/stats/messages", days=days, tz=zone.key)

    assume(datetime.now(zone).date() == today)
    aged = [
        ((today - at.astimezone(zone).date()).days, "bounced" if late else status)
        for at, status, late in mail
    ]
    assert stats["data"] == [
        {"day": str(today - ago * DAY)} | counts([status for age, status in aged if age == ago])
        for ago in reversed(range(days))
    ]
    assert stats["totals"] == totals([status for age, status in aged if age < days])
    assert stats["previous"] == totals([status for age, status in aged if days <= age < 2 * days])


def test_an_empty_window_has_thirty_zero_days_and_no_rates(new_history):
    stats = new_history().get("/v1/stats/messages")

    assert [row["total"] for row in stats["data"]] == [0] * 30
    assert stats["totals"] == stats["previous"] == totals([])
    assert (stats["busiest"], set(stats["change"].values())) == (None, {None})
    assert stats["thresholds"] == {"complaintRate": 0.3, "bounceRate": 5}
    assert (stats["range"]["days"], stats["range"]["tz"]) == (30, "UTC")


def test_change_compares_with_the_window_before(new_history):
    history, now = new_history(), datetime.now(UTC)
    history.add([(now - 9 * DAY, status, None) for status in ["delivered"] * 3 + ["bounced"]])
    history.add([(now - 2 * DAY, status, None) for status in ["delivered"] * 4 + ["complained"]])
    history.add([(now - DAY, "queued", None)])

    stats = history.get("/v1/stats/messages", days=7)

    assert stats["change"] == {
        "total": 50,
        "deliveryRate": 5,
        "bounceRate": -25,
        "complaintRate": 20,
    }
    assert (stats["busiest"]["day"], stats["busiest"]["total"]) == (str(now.date() - 2 * DAY), 5)


@pytest.mark.parametrize("median", [3, 40, 900, 60_000, 20_000_000])
def test_percentiles_are_within_five_percent(new_history, median):
    history, chance, created = new_history(), random.Random(median), datetime.now(UTC) - 20 * DAY
    times = [round(median * chance.lognormvariate(0, 1)) for _ in range(401)]
    history.add([(created, "delivered", ms) for ms in times[:200]], provider="Google", tags=["t"])
    history.fold()
    history.add([(created, "delivered", ms) for ms in times[200:]], provider="Google", tags=["t"])

    for row in (history.analytics("providers")["Google"], history.analytics("tags")["t"]):
        assert (row["total"], row["settled"], row["deliveryRate"]) == (401, 401, 100)
        for key, share in (("p50Ms", 0.5), ("p95Ms", 0.95)):
            assert row[key] == pytest.approx(sorted(times)[math.ceil(share * 401) - 1], rel=0.05)


def test_analytics_invent_nothing_and_time_scheduled_mail_from_when_it_was_due(new_history):
    history, created = new_history(), datetime.now(UTC) - 5 * DAY
    history.sender.sdk.streams.create(slug="news", name="News")
    history.add([(created, "queued", None)], tags=["waiting", "all"])
    history.add([(created, "failed", None)], tags=["lost", "all"], stream="news")
    history.add([(created, "delivered", 2000)], tags=["due", "all"], delay=DAY)
    history.bounce(history.add([(created, "delivered", 2000)], tags=["all"]))

    rows = history.analytics("tags")

    figures = ("total", "settled", "deliveryRate", "p50Ms", "p95Ms")
    about = pytest.approx(2000, rel=0.05)
    assert {name: [row[key] for key in figures] for name, row in rows.items()} == {
        "waiting": [1, 0, None, None, None],
        "lost": [1, 1, 0, None, None],
        "due": [1, 1, 100, about, about],
        "all": [4, 3, 33.33, about, about],
    }
    assert history.analytics("tags", stream="news").keys() == {"lost", "all"}
    assert history.analytics("tags", days=3) == {}


def test_the_provider_follows_the_mx(start_node, new_sender, listen, dns, domain):
    live = new_sender(start_node(destinations={"Partner": {"mx_suffix": ["partner.test"]}}))
    hosts = [
        "ASPMX.L.Google.com",
        "x.mail.protection.outlook.com",
        "notgoogle.com",
        "a.partner.test",
    ]
    for number, host in enumerate(hosts):
        dns.set(host, "A", listen().host)
        dns.set(f"r{number}.{domain}", "MX", f"10 {host}.")
        live.attempt(f"a@r{number}.{domain}")

    rows = live.request("GET", "/v1/analytics/delivery").json()["providers"]

    assert {
        row["name"].lower(): (row["total"], row["deliveryRate"]) for row in rows
    } == dict.fromkeys(("google", "microsoft", "other", "partner"), (1, 100))


def test_real_mail_is_counted_once_and_usage_is_in_fractions_of_all_sent(node, new_sender):
    sender = new_sender(node, test=True)
    assert sender.sdk.account.usage()["deliveryRate"] is None

    for name in ("a", "b", "bounce", "defer"):
        sender.attempt(f"{name}@example.org")

    stats, usage = sender.sdk.messages.stats(), sender.sdk.account.usage()
    assert stats["totals"] == totals(["delivered", "delivered", "bounced", "queued"])
    assert [usage[key] for key in ("sent", "delivered", "bounced", "complained")] == [4, 2, 1, 0]
    assert (usage["deliveryRate"], usage["bounceRate"], usage["complaintRate"]) == (0.5, 0.25, 0)
    assert usage["periodStart"].startswith(f"{datetime.now(UTC):%Y-%m}-01")
    assert sum(day["sent"] for day in usage["days"]) == 4


def test_every_short_time_is_within_five_percent(new_history):
    history, created = new_history(), datetime.now(UTC) - DAY
    for ms in range(1, 31):
        history.add([(created, "delivered", ms)], tags=[str(ms)])

    rows = history.analytics("tags")

    measured = [rows[str(ms)]["p50Ms"] for ms in range(1, 31)]
    assert measured == pytest.approx(list(range(1, 31)), rel=0.05)


@settings(max_examples=15)
@given(window=windows(), folds=st.tuples(st.booleans(), st.booleans()))
def test_every_breakdown_counts_the_same_days_in_any_zone(new_history, window, folds):
    zone, days, today, mail = window
    history, late, kept = new_history(), [], []
    kinds = [("transactional", ["a"]), ("news", ["a", "b"]), ("news", [])]
    for number, (stream, tags) in enumerate(kinds):
        own = mail[number::3]
        stored = [(at, "delivered" if bounces else status, 20) for at, status, bounces in own]
        ids = history.add(stored, stream=stream, tags=tags, provider=stream)
        late += [id for id, (_, _, bounces) in zip(ids, own, strict=True) if bounces]
        kept += [
            (stream, tags, "bounced" if bounces else status)
            for at, status, bounces in own
            if (today - at.astimezone(zone).date()).days < days
        ]
    for fold, bounced in zip(folds, (late, []), strict=True):
        if fold:
            history.fold()
        history.bounce(bounced)
    period = {"days": days, "tz": zone.key}

    narrowed = [{"stream": "news"}, {"tag": "a"}, {"stream": "news", "tag": "a"}]
    found = [history.get("/v1/stats/messages", **period, **each)["totals"] for each in narrowed]
    providers, tags = (history.analytics(kind, **period) for kind in ("providers", "tags"))

    assume(datetime.now(zone).date() == today)
    assert found == [
        totals([status for stream, _, status in kept if stream == "news"]),
        totals([status for _, tags, status in kept if "a" in tags]),
        totals([status for _, tags, status in kept if "b" in tags]),
    ]
    for row, expected in ((providers.get("news"), found[0]), (tags.get("a"), found[1])):
        figures = ("total", "settled", "deliveryRate")
        assert (row is None) == (expected["total"] == 0)
        assert row is None or [row[key] for key in figures] == [expected[key] for key in figures]
        assert row is None or row["p50Ms"] == (20 if expected["delivered"] else None)


@pytest.mark.parametrize("zone", ["Pacific/Pago_Pago", "UTC", "Pacific/Chatham"])
def test_the_list_of_accounts_has_the_totals_of_their_statistics(
    node, new_sender, shared_database, zone
):
    history, now = History(new_sender(node, test=True), shared_database), datetime.now(UTC)
    ids = history.add([(now - timedelta(hours=n), "delivered", 20) for n in range(100)])
    history.fold()
    history.bounce(ids[::3])
    period = {"days": 3, "tz": zone}

    accounts = OperatorClient(node, "viewer").get("/v1/admin/accounts", limit=1, **period)

    assert accounts["data"][0]["totals"] == history.get("/v1/stats/messages", **period)["totals"]
    assert 48 <= accounts["data"][0]["totals"]["total"] <= 72


def test_breakdowns_go_once_no_read_can_reach_them(new_history, shared_database):
    history, now = new_history(), datetime.now(UTC)
    history.add([(now - days * DAY, "delivered", 20) for days in (728, 735)], tags=["aged"])
    history.fold()

    async def sweep():
        async with DatabaseLocation(shared_database.url).open() as database:
            await rollups.remove_old(database, now)

    trio.run(sweep)

    assert len(shared_database.query("select from breakdowns where name = 'aged'")) == 1
    assert history.get("/v1/stats/messages", days=365, tag="aged")["previous"]["total"] == 1
