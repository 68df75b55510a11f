"""The destinations that this node has leased, and what it tells the cluster about them."""

import math
import time
from collections.abc import Iterable, Mapping

import trio

from waybill_engine.lease import Lease
from waybill_engine.scheduler.health import Health
from waybill_engine.scheduler.limits import Placement
from waybill_storage.db.database import Database
from waybill_storage.queue import destinations
from waybill_storage.queue.claims import Lane
from waybill_storage.queue.destinations import Post, Report

REPORT_SECONDS = 0.5
FIRST_REFUSAL = 0.2  # for so long a new destination is left to one node, which spreads them


class Tenancy:
    """Only the scheduler's task calls these, so taking and leaving keep their order."""

    def __init__(self, database: Database, lease: Lease) -> None:
        self._database = database
        self._lease = lease
        self._held: dict[Post, set[str]] = {}  # with the domains that are on record for each
        self._refused: dict[Post, float] = {}
        self._leaving: set[Post] = set()
        self._reported: dict[Post, object] = {}
        self._news: dict[Post, Health] = {}
        self._reported_at = -math.inf

    def holds(self, post: Post) -> bool:
        return post in self._held

    def ask_again_at(self, post: Post) -> float:
        return self._refused.get(post, trio.current_time() + FIRST_REFUSAL)

    def doubt(self) -> None:
        """Ask afresh about every post: a node has died, and it may be this one."""
        self._held.clear()
        self._refused.clear()
        self._reported.clear()

    async def take(self, lanes: Mapping[Lane, Placement]) -> None:
        now = trio.current_time()
        unsure = {
            lane: (post, placement)
            for lane, placement in lanes.items()
            if lane.domain
            not in self._held.get(post := Post(placement.destination, lane.source), ())
            and self._refused.get(post, -math.inf) <= now
        }
        if not unsure:
            return
        posts = {post: post in self._refused for post, _ in unsure.values()}
        placements = {
            lane.domain: (p.destination, p.in_words, p.hosts) for lane, (_, p) in unsure.items()
        }
        taken = await destinations.take(self._database, self._lease.term.node, posts, placements)
        self._leaving -= taken  # only now, because a destination may have retired meanwhile
        self._refused = {
            post: until
            for post, until in self._refused.items()
            if until > now - self._lease.seconds
        }
        for lane, (post, _) in unsure.items():
            if post in taken:
                self._held.setdefault(post, set()).add(lane.domain)
                self._refused.pop(post, None)
            else:
                self._held.pop(post, None)
                self._refused[post] = now + (
                    self._lease.seconds / 2 if posts[post] else FIRST_REFUSAL
                )

    def leave(self, post: Post) -> None:
        for table in (self._held, self._reported, self._news):
            table.pop(post, None)
        self._leaving.add(post)

    def note(self, post: Post, health: Health) -> None:
        self._news[post] = health

    @property
    def report_at(self) -> float:
        return self._reported_at + REPORT_SECONDS if self._news or self._leaving else math.inf

    async def report(self) -> None:
        if trio.current_time() < self.report_at:
            return
        self._reported_at, node = trio.current_time(), self._lease.term.node
        news, self._news = self._news, {}
        if leaving := set(self._leaving):
            await destinations.leave(self._database, node, leaving)
            self._leaving -= leaving
        if changed := dict(self._changed(news)):
            await destinations.report(self._database, node, changed)

    def _changed(self, news: Mapping[Post, Health]) -> Iterable[tuple[Post, Report]]:
        for post, health in news.items():
            until = health.breaker.until if health.breaker.tripped else None
            report = Report(
                health.width, health.window.ceiling, health.cause, until, health.last_error
            )
            if self._reported.get(post) != report:
                self._reported[post] = report
                if until is not None:
                    until = time.time() + max(until - trio.current_time(), 0)
                yield post, report._replace(suspended_until=until)
