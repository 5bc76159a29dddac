"""Holds back the requests that a host's rate limit would refuse. The time is passed in."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import takewhile

import attrs

from .._vocabulary.settings import Rate
from .threads import serialized
from .transport.rate_headers import Reading, Unit

_MINUTE = 60.0
#: If headers call for a longer wait than this, the request goes out, and the host decides.
_LONGEST_LEARNED_WAIT = _MINUTE
#: Requests that go out within so many seconds may reach the host in any order.
_REORDERING = 1.0
#: How much of what earlier requests cost still counts after one more.
_MEMORY = 0.98
#: A request is taken to need at most this many times its estimate, or what refills in this many seconds.
_MOST_MULTIPLE, _MOST_SECONDS = 4, 2
_MARGIN_ON_TOKENS = 1.25
#: If a bucket falls by this much for each of our requests, another process spends from it too.
_SHARED_FROM = 1.1


@attrs.define(eq=False)
class Ticket:
    """One request's place in the queue."""

    #: An estimate.
    input_tokens: int
    #: The output cap that the caller asked for, and the one that is sent, which may be a default of ours.
    asked_cap: int
    sent_cap: int
    sent_at: float = math.inf
    readings: Mapping[str, Reading] = attrs.Factory(dict)

    def size(self, unit: Unit, cap: int) -> int:
        sizes = {"requests": 1, "input": self.input_tokens, "output": cap, "tokens": self.input_tokens + cap}
        return max(1, sizes[unit])


class Bucket:
    """It refills evenly. This class is for the caller's own numbers."""

    def __init__(self, reading: Reading, now: float) -> None:
        self.reading = reading
        self._level, self._level_time = reading.remaining, now

    def cost(self, ticket: Ticket) -> float:
        return ticket.size(self.reading.unit, ticket.asked_cap)

    def level(self, now: float) -> float:
        return min(self.reading.limit, self._level + self.reading.refill * max(0, now - self._level_time))

    def take(self, amount: float, now: float) -> None:
        self._level, self._level_time = self.level(now) - amount, max(now, self._level_time)

    def wait_for(self, ticket: Ticket, ahead: Iterable[Ticket], now: float) -> float:
        return (self.cost(ticket) + sum(map(self.cost, ahead)) - self.level(now)) / self.reading.refill


class LearnedBucket(Bucket):
    """It follows the host's headers.

    Hosts count tokens in ways of their own, and other processes spend from the same bucket. So a request's
    cost is its estimate, scaled by how far the bucket has fallen for each of our recent requests.
    """

    def __init__(self, reading: Reading, now: float) -> None:
        super().__init__(reading, now)
        self._heard_at = self._level_heard_at = -math.inf
        self._fallen = self._estimated = 0.0
        #: The headers have changed or the host has refused a request, so they are no fixed text.
        self._is_live = self._is_repeated = self._has_refused = False

    @property
    def _scale(self) -> float:
        return self._fallen / self._estimated if self._estimated else 1

    def cost(self, ticket: Ticket) -> float:
        unit, limit, _, refill = self.reading
        estimate = ticket.size(unit, ticket.sent_cap)
        is_at_least_one = unit == "requests" or (self._has_refused and estimate <= limit)
        scale = max(1, self._scale) if is_at_least_one else self._scale
        cost = estimate * scale * (1 if unit == "requests" else _MARGIN_ON_TOKENS)
        most = min(max(estimate * _MOST_MULTIPLE, refill * _MOST_SECONDS), limit / 2)
        return max(1, min(cost, max(estimate, most), limit))

    def wait_for(self, ticket: Ticket, ahead: Iterable[Ticket], now: float) -> float:
        unit, limit, _, refill = self.reading
        is_doubtful = not self._is_live and (self._is_repeated or limit > refill * 2 * _MINUTE)
        # No wait can help a request that is larger than the bucket, and our estimate may be wrong.
        is_too_large = ticket.size(unit, ticket.asked_cap) > limit and self.cost(ticket) >= limit
        # Another process may send in the same moment, so there must be room for its request too.
        is_shared = self._scale > _SHARED_FROM and (unit == "requests" or self._has_refused)
        others = [ticket] * (is_shared and 2 * self.cost(ticket) <= limit)
        if is_doubtful or is_too_large or super().wait_for(ticket, others, now) > _LONGEST_LEARNED_WAIT:
            return 0
        return super().wait_for(ticket, [*ahead, *others], now)

    def hear(
        self, reading: Reading, ticket: Ticket, unanswered: Iterable[Ticket], now: float, *, refused: bool
    ) -> None:
        last, is_first = self.reading, self._heard_at == -math.inf
        estimate = 0 if refused else ticket.size(reading.unit, ticket.sent_cap)
        fallen = min(last.limit, last.remaining + last.refill * (now - self._heard_at)) - reading.remaining
        self._fallen = self._fallen * _MEMORY + (min(fallen, estimate) if is_first else fallen)
        self._estimated = self._estimated * _MEMORY + estimate
        self._has_refused |= refused
        self._is_live |= refused or reading.remaining != last.remaining
        self._is_repeated, expected = not is_first, self.level(now)
        self.reading, self._heard_at = reading, now
        uncounted = (each for each in unanswered if each.sent_at > ticket.sent_at - _REORDERING)
        level = reading.remaining - sum(map(self.cost, uncounted))
        # Of two requests that were out at the same time, the host saw last the one with less remaining.
        if ticket.sent_at >= self._level_heard_at or level < expected:
            self._level, self._level_time, self._level_heard_at = level, now, now


class Pacer:
    """For one model and one key. Requests go out in the order in which they came."""

    def __init__(self, rate: Rate) -> None:
        numbers: dict[Unit, float | None] = {"requests": rate.requests, "tokens": rate.tokens}
        self._given = {
            unit: Bucket(Reading(unit, max(1, limit), max(1, limit), limit / _MINUTE), -math.inf)
            for unit, limit in numbers.items()
            if limit
        }
        self._learned: dict[str, LearnedBucket] = {}
        self._held_until = -math.inf
        #: Both are ordered sets.
        self._waiting: dict[Ticket, None] = {}
        self._unanswered: dict[Ticket, None] = {}

    def given_limit_below(self, ticket: Ticket) -> float | None:
        """The caller's limit on tokens, if the request is larger than all of it."""
        bucket = self._given.get("tokens")
        return bucket.reading.limit if bucket and bucket.cost(ticket) > bucket.reading.limit else None

    @serialized
    def wait_for(self, ticket: Ticket, now: float) -> float:
        """The seconds that a request must still wait. At 0 it counts as sent."""
        self._waiting[ticket] = None
        ahead = list(takewhile(lambda each: each is not ticket, self._waiting))
        buckets = [*self._given.values(), *self._learned.values()]
        wait = max([0, self._held_until - now, *(each.wait_for(ticket, ahead, now) for each in buckets)])
        if not wait:
            for bucket in buckets:
                bucket.take(bucket.cost(ticket), now)
            ticket.sent_at, self._unanswered[ticket] = now, self._waiting.pop(ticket)
        return wait

    @serialized
    def hear(self, ticket: Ticket, status_code: int, readings: Mapping[str, Reading], now: float) -> None:
        """The headers of a response have come."""
        self._unanswered.pop(ticket, None)
        ticket.readings = readings
        if readings or status_code < 300:
            known = self._learned
            self._learned = {name: known.get(name) or LearnedBucket(readings[name], now) for name in readings}
        for name, reading in readings.items():
            self._learned[name].hear(reading, ticket, self._unanswered, now, refused=status_code == 429)

    @serialized
    def hold(self, refused: Ticket, until: float) -> None:
        """One refusal holds back every request, unless its headers show that a smaller one would fit."""
        readings = refused.readings.values()
        short = [each for each in readings if each.remaining < refused.size(each.unit, refused.asked_cap)]
        if not (short and all(each.remaining for each in short)):
            self._held_until = max(self._held_until, until)

    @serialized
    def end(self, ticket: Ticket, billed_tokens: int, now: float) -> None:
        """A request is over, or will not be sent."""
        self._waiting.pop(ticket, None)
        self._unanswered.pop(ticket, None)
        if (bucket := self._given.get("tokens")) and ticket.sent_at < math.inf:
            bucket.take(billed_tokens - bucket.cost(ticket), now)


def can_never_fit(refused: Ticket) -> bool:
    """Whether the host refused a request that is larger than one of its buckets, while none was low."""
    readings = refused.readings.values()
    is_larger = any(refused.size(each.unit, refused.asked_cap) > each.limit for each in readings)
    return is_larger and all(each.remaining >= each.limit / 2 for each in readings)
