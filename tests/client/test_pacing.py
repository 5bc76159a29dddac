"""A client holds back the requests that a rate limit would refuse."""

import asyncio
import threading

import pytest
from rate_limiter import VENDORS, RateLimiter
from support import PATIENCE, in_thread, of_type

import streamfold as sf
from streamfold.testing import ErrorReply, Reply


def spent(serve, **options):
    """A client whose next request must wait half a minute, its provider and its statuses."""
    provider, statuses = serve(RateLimiter("openai", requests=2)), []
    client = provider.client(**{"on_status": statuses.append, **options})
    assert [client.complete("Hi").text for _ in range(2)] == ["Fine"] * 2 and statuses == []
    return client, provider, statuses


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_batch_learns_the_limit_from_each_vendors_headers(serve, vendor):
    # So low a rate that a slow machine meets it too.
    limiter, statuses = RateLimiter(vendor, share=0.02, requests=450), []
    client = serve(limiter).client(on_status=statuses.append)
    assert {each.text for each in client.map(["Hi"] * 50, concurrency=4, progress=False)} == {"Fine"}
    assert limiter.refused <= 2 and of_type(statuses, sf.Pacing)


def test_the_wait_is_reported_and_can_be_cancelled(serve):
    client, provider, _ = spent(serve)
    statuses, waits = [], threading.Event()
    stream = client.with_options(on_status=lambda status: statuses.append(status) or waits.set()).stream("Hi")
    reading = in_thread(list, stream)
    assert waits.wait(PATIENCE)
    stream.cancel()
    assert reading.result(PATIENCE)[-1].reason == "cancelled" and len(provider.requests) == 2
    assert 5 < statuses[0].wait <= 30 and "for the rate limit of openai" in str(statuses[0])


def test_the_wait_of_an_async_call_leaves_the_loop_free(serve):
    provider = serve()

    async def main():
        client = provider.async_client(rate=sf.Rate(requests=1))
        await client.complete("Hi")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(client.complete("Hi"), 0.2)

    asyncio.run(main())
    assert len(provider.requests) == 1


def test_the_wait_counts_against_total(serve):
    client, provider, _ = spent(serve)
    with pytest.raises(sf.StreamTimeoutError, match="total"):
        client.with_options(timeouts=sf.Timeouts(total=0.2)).complete("Hi")
    assert len(provider.requests) == 2


def test_a_long_wait_goes_to_a_fallback_with_nothing_sent(serve):
    client, provider, statuses = spent(serve, fallbacks=[serve("Spare").client()])
    assert client.complete("Hi").text == "Spare" and len(provider.requests) == 2
    assert [type(status.cause) for status in statuses] == [sf.RateLimitError]


def test_false_turns_it_off(serve):
    client, provider, _ = spent(serve, rate=False, retry=sf.Retry(0))
    with pytest.raises(sf.RateLimitError):
        client.complete("Hi")
    assert len(provider.requests) == 3


def test_a_request_larger_than_the_callers_limit_fails_at_once(serve):
    provider = serve()
    with pytest.raises(sf.RateLimitError, match=r"more than Rate\(tokens=1000\)"):
        provider.client(rate=sf.Rate(tokens=1000)).complete("Hi", max_tokens=2000)
    assert provider.requests == []


@pytest.mark.parametrize(
    "answer",
    [
        ErrorReply(429, "Request too large on tokens per min (TPM): Limit 30000, Requested 36055."),
        RateLimiter("anthropic", tokens=2000),
    ],
)
def test_a_request_larger_than_the_hosts_limit_is_sent_once(serve, answer):
    provider = serve(answer, "Small")
    client = provider.client()
    with pytest.raises(sf.RateLimitError):
        client.complete("word " * 2000)
    assert client.complete("Hi").text == "Small" and len(provider.requests) == 2


def test_absurd_headers_stall_nothing(serve):
    headers = {
        "x-ratelimit-limit-tokens": "1",
        "x-ratelimit-remaining-tokens": "0",
        "x-ratelimit-reset-tokens": "99h",
    }
    statuses = []
    client = serve(Reply("Fine", headers=headers)).client(on_status=statuses.append)
    assert [client.complete("Hi").text for _ in range(4)] == ["Fine"] * 4 and statuses == []


@pytest.mark.parametrize(
    ("refusal", "seconds"),
    [
        (ErrorReply(429, "Rate limit reached. Please try again in 1m2.5s."), 62.5),
        (ErrorReply(429, "Please retry after 20 seconds."), 20),
        (ErrorReply(429, headers={"x-ms-retry-after-ms": "1500"}), 1.5),
        (ErrorReply(429, "Try again in 9s", headers={"retry-after": "4"}), 4),
    ],
)
def test_the_hosts_wait_is_read_wherever_it_is(serve, refusal, seconds):
    with pytest.raises(sf.RateLimitError) as caught:
        serve(refusal).client().complete("Hi", max_retries=0)
    assert caught.value.retry_after == seconds


def test_a_number_is_no_rate():
    with pytest.raises(sf.ConfigError, match=r"Rate\(requests=60\)"):
        sf.Client("ollama:m", rate=60)
