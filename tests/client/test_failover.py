"""A fallback takes over at once, and a host that keeps failing is skipped."""

import asyncio
import copy
import json
import logging
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, SSE_ONLY, eventually, free_port, in_thread, of_type, windows_lacks

import streamfold as sf
from streamfold.testing import CallTool, Cut, ErrorReply, Fail, HttpReply, Reply, Stall

DAMAGED = b'data: {"choices": [{"delta\n\n'
SOON = {name: sf.Timeouts(**{name: 0.2}) for name in ("first_byte", "first_token", "idle")}
LONG_WAIT = {"retry-after": "60"}


def refusal(status, **error):
    return HttpReply(
        json.dumps({"error": error}).encode(), status=status, headers={"content-type": "application/json"}
    )


UNSAFE = refusal(400, code="content_policy_violation", message="No")
#: The first host's answers, its client's options, the requests that it gets, and who finishes the answer.
SCENARIOS = {
    "one overload": ([ErrorReply(503), "One two"], {}, 2, "first"),
    "a short rate limit": ([ErrorReply(429, headers={"retry-after-ms": "20"}), "One two"], {}, 2, "first"),
    "a reset": ([Cut(), "One two"], {}, 2, "first"),
    "a lasting error": ([ErrorReply(500)], {}, 3, "spare"),
    "a lasting rate limit": ([ErrorReply(429, headers=LONG_WAIT)], {}, 1, "spare"),
    "a spent quota": ([refusal(429, code="insufficient_quota", message="Pay")], {}, 1, "spare"),
    "a wrong key": ([ErrorReply(401)], {}, 1, "spare"),
    "a retired model": ([ErrorReply(404)], {}, 1, "spare"),
    "a page in place of a stream": (
        [HttpReply(b"<html>", headers={"content-type": "text/html"})],
        {},
        1,
        "spare",
    ),
    "silence": ([Stall()], {"timeouts": SOON["first_byte"]}, 1, "spare"),
    "pings and no token": ([Reply(Stall(pings=0.02))], {"timeouts": SOON["first_token"]}, 1, "spare"),
    "a stall in the text": ([Reply("One", Stall())], {"timeouts": SOON["idle"]}, 1, "spare"),
    "a cut in the text": ([Reply("One", Cut()), "One two"], {}, 2, "first"),
    "an error in the text": ([Reply("One", Fail("Overloaded")), "One two"], {}, 2, "first"),
    "a damaged event in the text": ([Reply("One", DAMAGED, " lost"), "One two"], {}, 2, "first"),
    "a rejected prompt": ([UNSAFE], {}, 1, "spare"),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_answer_arrives_whole_with_no_needless_attempt(serve, name):
    answers, options, requests, finisher = SCENARIOS[name]
    first, spare = serve(*answers), serve("One two")
    client = first.client("openai-chat", fallbacks=[spare.client()], resume=True, **options)
    assert "".join(client.stream("Count").iter_text()) == "One two"
    assert (len(first.requests), len(spare.requests)) == (requests, finisher == "spare")


@pytest.mark.parametrize("budget", [{"retry": sf.Retry(2, delay=0)}, {"max_retries": 2}])
def test_a_budget_that_was_set_is_used_up_first(serve, budget):
    silent = serve(Stall())
    client = silent.client(timeouts=SOON["first_byte"], fallbacks=[serve("Whole").client()], **budget)
    assert client.complete("Hi").text == "Whole" and len(silent.requests) == 3


def test_a_host_gets_five_seconds_of_waiting_in_all(serve):
    down = serve(*(ErrorReply(503, headers={"retry-after-ms": wait}) for wait in ("100", "4950")))
    assert down.client(fallbacks=[serve("Whole").client()]).complete("Hi").text == "Whole"
    assert len(down.requests) == 2


def test_a_call_does_not_wait_out_its_total_for_a_rate_limit(serve):
    limited, spare = serve(ErrorReply(429, headers={"retry-after": "4"})), serve("Whole").client()
    client = limited.client(fallbacks=[spare], timeouts=sf.Timeouts(total=3))
    assert [client.complete("Hi").text for _ in range(2)] == ["Whole"] * 2


def test_the_text_of_a_damaged_event_is_not_logged(serve, caplog):
    with caplog.at_level(logging.DEBUG, "streamfold"):
        provider = serve(
            Reply(CallTool("pay", "{", closed=False), b'data: {"content": "Private\n\n'), "Whole"
        )
        assert provider.client().complete("Hi").text == "Whole"
    assert "does not fit" in caplog.text and "Private" not in caplog.text


@SSE_ONLY
def test_a_damaged_event_is_a_cut_and_is_never_skipped(serve, wire):
    client = serve(
        Reply(CallTool("pay", "{", closed=False), DAMAGED), Reply("Kept", DAMAGED, " lost")
    ).client(wire)
    with pytest.raises(sf.PartialResponseError) as caught:
        client.complete("Hi")
    response = caught.value.response
    assert (response.text, response.attempts, type(response.error)) == ("Kept", 2, sf.ProtocolError)


@pytest.mark.parametrize(
    "rejection",
    [
        UNSAFE,
        refusal(
            400,
            code="content_filter",
            message="Filtered",
            innererror={"code": "ResponsibleAIPolicyViolation"},
        ),
        refusal(400, code="invalid_prompt", message="Your prompt was flagged as violating our usage policy."),
        refusal(403, message="Input was flagged", metadata={"reasons": ["violence"]}),
        refusal(400, type="invalid_request_error", message="Output blocked by content filtering policy"),
    ],
)
def test_when_keeps_a_rejected_prompt_from_another_vendor(serve, rejection):
    spare, failover = (
        serve("Whole"),
        sf.Failover(when=lambda error: not isinstance(error, sf.ContentPolicyError)),
    )
    client = serve(rejection, ErrorReply(400)).client(fallbacks=[spare.client()], failover=failover)
    with pytest.raises(sf.BadRequestError) as caught:
        client.complete("Hi")
    assert type(caught.value) is sf.ContentPolicyError and spare.requests == []
    assert client.complete("Hi").text == "Whole"


@pytest.mark.parametrize("when", [lambda error: False, lambda error: 1 / 0])
def test_a_failure_that_may_not_fall_back_keeps_its_retries(serve, when):
    spare, options = serve(), {"timeouts": SOON["first_byte"], "failover": sf.Failover(when=when)}
    assert serve(Stall(), "Late").client(fallbacks=[spare.client()], **options).complete("Hi").text == "Late"
    assert spare.requests == []


@pytest.mark.parametrize("when", [True, sf.ContentPolicyError, asyncio.sleep])
def test_when_must_be_a_plain_function(when):
    with pytest.raises(sf.ConfigError, match="plain function"):
        sf.Failover(when=when)


def cooling(serve, *later_answers, cooldown=15, **options):
    """A client whose first host has just failed two calls, and that host."""
    down = serve(*[ErrorReply(503)] * 6, *later_answers)
    client = down.client(
        fallbacks=[serve("Spare").client("gemini")], failover=sf.Failover(cooldown), **options
    )
    assert [client.complete("Hi").text for _ in range(2)] == ["Spare"] * 2 and len(down.requests) == 6
    return client, down


def test_a_dead_host_is_skipped_by_every_kind_of_call_and_copy(serve, caplog):
    statuses = []
    with caplog.at_level(logging.WARNING, "streamfold"):
        client, down = cooling(serve, on_status=statuses.append)
    assert caplog.text.count("keeps failing, so calls skip it for 15 s") == 1
    statuses.clear()
    answers = [
        client.complete("Hi"),
        client.run("Hi").result(),
        client.chat().complete("Hi"),
        *client.map(["Hi"] * 4, progress=False),
        client.with_options(temperature=0).complete("Hi"),
        copy.copy(client).complete("Hi"),
    ]
    assert {(each.text, each.attempts) for each in answers} == {("Spare", 1)} and len(down.requests) == 6
    assert len(of_type(statuses, sf.FallingBack)) == len(statuses) == len(answers)
    assert all(0 < each.cooldown <= 15 and each.cause.status_code == 503 for each in statuses)
    assert "for the next" in str(statuses[0])


def test_an_async_client_skips_it_too(serve):
    down = serve(ErrorReply(503))
    client = down.async_client(fallbacks=[serve("Spare").async_client()])
    assert [asyncio.run(client.complete("Hi")).attempts for _ in range(3)] == [4, 4, 1]


def test_a_closed_port_is_skipped(serve):
    address = f"http://127.0.0.1:{free_port()}"
    client = serve().client(base_url=address, fallbacks=[serve("Spare").client()])
    assert [client.complete("Hi").attempts for _ in range(3)] == [4, 4, 1]


def test_another_model_or_key_or_a_pickle_has_its_own_health(serve):
    client, _ = cooling(serve, "Back")
    others = (
        client.with_options(model="other"),
        client.with_options(api_key="other"),
        pickle.loads(pickle.dumps(client)),
    )
    assert [other.complete("Hi").text for other in others] == ["Back"] * 3


def test_a_refused_request_says_nothing_against_the_host(serve):
    picky = serve(ErrorReply(400))
    client = picky.client(fallbacks=[serve("Spare").client()])
    assert [client.complete("Hi").attempts for _ in range(3)] == [2, 2, 2]


def test_a_request_that_was_never_sent_says_nothing_for_the_host(serve):
    client = serve(ErrorReply(503)).client(fallbacks=[serve("Spare").client()])
    client.complete("Hi")
    with pytest.raises(sf.ConfigError, match="not sent"):
        client.complete("Hi", on_request=lambda request: 1 / 0)
    assert [client.complete("Hi").attempts for _ in range(2)] == [4, 1]


def test_a_key_that_could_not_be_had_says_nothing_for_the_host(serve):
    keys = ["key"] * 6
    client = serve(ErrorReply(503)).client(api_key=keys.pop, fallbacks=[serve("Spare").client()])
    client.complete("Hi")
    keys.clear()
    assert client.complete("Hi").text == "Spare"
    keys += ["key"] * 6
    assert [client.complete("Hi").attempts for _ in range(2)] == [4, 1]


def test_after_the_cooldown_one_call_tries_it_once(serve):
    release = threading.Event()
    client, down = cooling(serve, ErrorReply(503), Reply(release.wait, "Back"), cooldown=0.3)
    assert eventually(lambda: client.complete("Hi").attempts - 1) == 1 and len(down.requests) == 7
    trial = in_thread(eventually, lambda: client.complete("Hi").text == "Back")
    eventually(lambda: len(down.requests) == 8 or trial.done())
    with ThreadPoolExecutor(8) as pool:
        assert {each.text for each in pool.map(client.complete, ["Hi"] * 16)} == {"Spare"}
    release.set()
    assert trial.result(PATIENCE) and client.complete("Hi").text == "Back" and len(down.requests) == 9


def test_hosts_that_are_all_cooling_down_are_tried_anyway(serve):
    first, last = serve(*[ErrorReply(503)] * 6, "Back"), serve(ErrorReply(503))
    client = first.client(fallbacks=[last.client(retry=sf.Retry(0))])
    assert [each.error.status_code for each in client.map(["Hi"] * 2, concurrency=1, progress=False)] == [
        503
    ] * 2
    assert client.complete("Hi").text == "Back"


def test_a_cooldown_of_zero_skips_nothing(serve):
    assert cooling(serve, "Back", cooldown=0)[0].complete("Hi").text == "Back"


@windows_lacks("fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_process_knows_what_its_parent_knew_though_the_lock_was_held(serve):
    from streamfold._engine.threads import serialized

    client, down = cooling(serve)
    holds, release = threading.Event(), threading.Event()
    in_thread(serialized(lambda: holds.set() or release.wait()))
    holds.wait()
    if not (child := os.fork()):
        try:
            os._exit(client.complete("Hi").attempts)
        finally:
            os._exit(99)
    release.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1 and len(down.requests) == 6
