"""How closely a batch keeps to a rate limit that it learns from the headers."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

#: For each minute. The buckets begin with a third of a batch, as if the key had been in use.
LIMITS = {"requests": {"requests": 600, "tokens": 2_000_000}, "tokens": {"requests": 5000, "tokens": 250_000}}


def run_batch(url, rows, rate):
    import streamfold

    client = streamfold.Client("openai-chat:m", base_url=url, api_key="", rate=rate)
    chance = random.Random(rows)
    prompts = ["word " * chance.randint(40, 400) for _ in range(rows)]
    assert {response.text for response in client.map(prompts, progress=False)} == {"Fine"}


def rows(bench, new_process):
    from rate_limiter import VENDORS, RateLimiter

    from streamfold.testing import ScriptedProvider

    count = 600 // bench.shrink

    def measure(vendor, scarce, processes, rate=True):
        limiter = RateLimiter(vendor, share=count / 1800, **LIMITS[scarce])
        with ExitStack() as stack:
            provider = stack.enter_context(ScriptedProvider(limiter))
            workers = [stack.enter_context(new_process()) for _ in range(processes)]
            for batch in [each.submit(run_batch, provider.url, count // processes, rate) for each in workers]:
                batch.result()
            seconds = time.monotonic() - provider.requests[0].received_at
        return f"{limiter.refused / count:.1%}, {seconds / limiter.least_seconds():.2f}x"

    def row(vendor, rate=True):
        cases = [(vendor, scarce, processes, rate) for processes in (1, 2) for scarce in LIMITS]
        with ThreadPoolExecutor(len(cases)) as pool:  # they mostly wait
            return list(pool.map(lambda case: measure(*case), cases))

    yield [
        "Headers",
        "Short of requests",
        "Short of tokens",
        "Two processes: requests",
        "Two processes: tokens",
    ]
    for vendor in VENDORS[: 1 if bench.shrink > 1 else None]:
        yield [vendor, *row(vendor)]
    yield ["`rate=False`", *row("openai", rate=False)]
