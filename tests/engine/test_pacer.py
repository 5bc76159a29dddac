"""The pacer alone, with the time passed in."""

import heapq
import random
from itertools import count

import pytest
from rate_limiter import VENDORS, RateLimiter

import streamfold as sf
from streamfold._engine.pacer import Pacer, Ticket, can_never_fit
from streamfold._engine.transport.rate_headers import Reading, read_limits

EPOCH = 1_800_000_000.0


def headers_of(unit="requests", **fields):
    return {f"x-ratelimit-{field}-{unit}": str(value) for field, value in fields.items()}


def send(pacer, now, headers=None, status=200, tokens=10):
    """Returns the wait. If there is none, the request is sent and answered at once."""
    ticket = Ticket(tokens, 0, 0)
    if not (wait := pacer.wait_for(ticket, now)):
        pacer.hear(ticket, status, read_limits(headers or {}, EPOCH + now), now)
    pacer.end(ticket, tokens * (not wait), now)
    return wait


def simulate(limiter, rows, *, processes=1, workers=8, miscount=1.3, seed=0):
    """A batch in simulated time. Returns when the host let the last row in."""
    chance, left, clock, last = random.Random(seed), iter(range(rows)), [0.0], [0.0]

    def work(pacer):
        for _ in left:
            estimate, refusals = chance.randint(50, 500), 0
            while True:
                ticket = Ticket(estimate, 0, 0)
                while wait := pacer.wait_for(ticket, clock[0]):
                    yield min(wait, max(0.05, wait / 8))
                yield chance.uniform(0.005, 0.05)
                size = round(estimate * miscount * chance.uniform(0.9, 1.1))
                wait, headers = limiter.admit(size, EPOCH + clock[0])
                last[0] = clock[0]
                yield chance.uniform(0.005, 0.05 if wait else 0.3)
                pacer.hear(ticket, 429 if wait else 200, read_limits(headers, EPOCH + clock[0]), clock[0])
                pacer.end(ticket, 0, clock[0])
                if not wait:
                    break
                pacer.hold(ticket, clock[0] + int(headers["retry-after"]))
                yield max(int(headers["retry-after"]), 0.5 * 2**refusals)
                refusals += 1

    order, pacers = count(), [Pacer(sf.Rate()) for _ in range(processes)]
    due = [(0.0, next(order), work(pacer)) for pacer in pacers for _ in range(workers)]
    while due:
        clock[0], _, worker = heapq.heappop(due)
        if (pause := next(worker, None)) is not None:
            heapq.heappush(due, (clock[0] + pause + 1e-4, next(order), worker))
    return last[0]


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize(
    ("vendor", "requests", "tokens", "rows"),
    [
        *((vendor, 600, 2_000_000, 600) for vendor in VENDORS),
        *((vendor, 5000, 200_000, 600) for vendor in VENDORS),
        ("anthropic", 50, 40_000, 100),
        ("openai", 500, 30_000, 200),
    ],
)
@pytest.mark.in_turns("processes")
def test_a_batch_is_seldom_refused_and_takes_little_longer_than_it_must(
    vendor, requests, tokens, rows, processes
):
    limiter = RateLimiter(vendor, share=1 / 3, requests=requests, tokens=tokens)
    seconds = simulate(limiter, rows, processes=processes)
    assert limiter.refused < rows * 0.05
    assert seconds < limiter.least_seconds() * 1.15


@pytest.mark.parametrize("miscount", [0.3, 3])
def test_a_host_that_counts_tokens_differently_is_followed(miscount):
    limiter = RateLimiter("openai", share=1 / 3, requests=5000, tokens=round(150_000 * miscount))
    seconds = simulate(limiter, 600, miscount=miscount)
    assert limiter.refused < 600 * 0.05 and seconds < limiter.least_seconds() * 1.15


def test_a_request_is_held_only_while_it_would_be_refused():
    pacer = Pacer(sf.Rate())
    waits = [send(pacer, 0, headers_of(limit=60, remaining=left, reset=60 - left)) for left in (2, 1, 0, 0)]
    assert waits == [0, 0, 0, 1]
    assert (send(pacer, 0.75), send(pacer, 1)) == (0.25, 0)


def test_requests_go_out_in_the_order_in_which_they_came():
    pacer, large, small = Pacer(sf.Rate(tokens=600)), Ticket(500, 0, 0), Ticket(10, 0, 0)
    assert send(pacer, 0, tokens=500) == 0
    assert (pacer.wait_for(large, 0), pacer.wait_for(small, 0)) == (40, 41)
    pacer.end(large, 0, 1)  # cancelled
    assert pacer.wait_for(small, 1) == 0


def test_the_callers_numbers_start_full_and_refill_evenly():
    pacer = Pacer(sf.Rate(requests=3))
    assert [send(pacer, now) for now in (0, 0, 0, 0, 15, 20, 20)] == [0, 0, 0, 20, 5, 0, 20]


def test_the_callers_tokens_are_settled_by_what_was_billed():
    pacer, first = Pacer(sf.Rate(tokens=600)), Ticket(100, 500, 500)
    assert pacer.wait_for(first, 0) == 0 and send(pacer, 0, tokens=400) == 40
    pacer.end(first, 150, 0)
    assert send(pacer, 0, tokens=400) == 0


def test_a_refusal_holds_back_every_request_unless_a_smaller_one_would_fit():
    for remaining, wait in (None, 7), (0, 7), (900, 0):
        pacer, refused = Pacer(sf.Rate()), Ticket(5000, 0, 0)
        headers = {} if remaining is None else headers_of("tokens", limit=60_000, remaining=remaining)
        pacer.wait_for(refused, 0)
        pacer.hear(refused, 429, read_limits(headers, EPOCH), 0)
        pacer.hold(refused, 7)
        assert send(pacer, 0) == wait


@pytest.mark.parametrize(
    ("size", "remaining", "never"), [(36_000, 30_000, True), (36_000, 10, False), (900, 10, False)]
)
def test_a_request_that_is_larger_than_the_bucket_can_never_fit(size, remaining, never):
    refused = Ticket(
        size, 0, 0, readings=read_limits(headers_of("tokens", limit=30_000, remaining=remaining), EPOCH)
    )
    assert can_never_fit(refused) is never


@pytest.mark.parametrize(
    ("headers", "reading"),
    [
        (headers_of(limit=400, remaining=399, reset="150ms"), ("requests", 400, 399, 1 / 0.15)),
        (headers_of("tokens", limit=900, remaining=180, reset="6m0s"), ("tokens", 900, 180, 2)),
        (headers_of(limit=100, remaining=100, renewalperiod=10), ("requests", 100, 100, 10)),
        (headers_of("requests-day", limit=86400, remaining=86400), ("requests", 86400, 86400, 1)),
        (
            {"X-RateLimit-Limit-Req-Minute": "60", "X-RateLimit-Remaining-Req-Minute": "5"},
            ("requests", 60, 5, 1),
        ),
        (
            {
                "anthropic-ratelimit-input-tokens-limit": "8000",
                "anthropic-ratelimit-input-tokens-remaining": "2000",
                "anthropic-ratelimit-input-tokens-reset": "2027-01-15T09:00:09+01:00",
            },
            ("input", 8000, 1500, 650),
        ),
    ],
)
def test_the_headers_of_each_vendor_are_read(headers, reading):
    assert list(read_limits(headers, EPOCH).values()) == [pytest.approx(Reading(*reading))]


@pytest.mark.parametrize(
    "fields",
    [
        {"limit": 0, "remaining": 0, "reset": "1s"},
        {"limit": -1, "remaining": -1, "reset": 0},
        {"limit": 10, "remaining": 99},
        {"limit": "nan", "remaining": 0},
        {"remaining": 0, "reset": "20s"},
        {"limit": 10, "remaining": 0, "reset": "2001-01-01T00:00:00Z"},
        {"limit": 10, "remaining": 0, "reset": "2999-01-01T00:00:00Z"},
        {"limit": 10, "remaining": 0, "reset": "1900000000"},
        {"limit": 10, "remaining": 0, "reset": "999h"},
    ],
    ids=str,
)
def test_absurd_or_stale_headers_hold_nothing_back(fields):
    pacer = Pacer(sf.Rate())
    assert [send(pacer, now, headers_of(**fields)) for now in range(20)] == [0] * 20


def test_headers_that_never_change_are_believed_once_at_most():
    pacer, fixed, now, waits = Pacer(sf.Rate()), headers_of(limit=10, remaining=0, reset="60s"), 0, []
    for _ in range(20):
        waits.append(send(pacer, now, fixed))
        now += waits[-1]
    assert list(filter(None, waits)) == [6]


def test_a_limit_is_forgotten_when_an_answer_comes_without_it():
    pacer = Pacer(sf.Rate())
    for left in (1, 0):
        send(pacer, 0, headers_of(limit=60, remaining=left))
    assert [send(pacer, now) for now in (0, 1, 1, 1)] == [1, 0, 0, 0]


def test_no_headers_hold_a_request_for_more_than_a_minute():
    chance = random.Random(5)
    values = [
        "0",
        "1",
        "7",
        "1000",
        "1e9",
        "1e308",
        "1e-320",
        "inf",
        "-3",
        "",
        "x",
        "1ms",
        "9999h",
        "9" * 400,
    ]
    values += [
        "0001-01-01T00:00:00Z",
        "9999-12-31T23:59:59-23:59",
        "2027-01-15T08:00:30Z",
        "2027-13-45T99:00:00Z",
    ]
    for _ in range(300):
        pacer, now = Pacer(sf.Rate()), 0.0
        for _ in range(12):
            headers = {}
            for unit in "requests", "tokens":
                fields = {name: chance.choice(values[:4] * 6 + values) for name in ("limit", "remaining")}
                fields |= {name: chance.choice(values) for name in ("reset", "renewalperiod")}
                headers |= headers_of(unit, **fields)
            wait = send(
                pacer, now, headers, chance.choice([200, 200, 429, 500]), chance.choice([1, 900, 10**6])
            )
            assert 0 <= wait <= 60, headers
            now += wait + chance.choice([0, 0.01, 5])
