"""What one attempt or turn leaves to the next: nothing but its bill, and its cure."""

import asyncio
import logging

import pytest
import requests
from support import eventually, in_thread, of_type, sse

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, ErrorReply, Fail, HttpReply, Pause, Reply, Stall, Think

STARTED = HttpReply(
    [
        sse({"type": "message_start", "message": {"id": "m", "model": "x", "usage": {"input_tokens": 9}}}),
        Cut(),
    ],
    headers={"request-id": "first"},
)
TOKEN = "made-up-token-0123456789abcdef"


def pay(amount: int) -> str:
    return "paid"


def test_a_failed_turn_does_not_show_the_one_before(serve):
    provider = serve(Reply("Paying.", CallTool("pay", {"amount": 5})), ErrorReply(400))
    run = provider.client().run("Hi", tools=[pay])
    for response in (sf.fold(run.events()), run.snapshot()):
        assert (response.blocks, response.id, response.usage) == ((), None, None)
        assert isinstance(response.error, sf.BadRequestError)
    assert [entry.text for entry in run.new_messages] == ["Paying.", "paid"]


def test_a_turn_that_is_cancelled_before_its_headers_does_not_either(serve):
    provider = serve(Reply("Paying.", CallTool("pay", {"amount": 5})), Stall())
    run = provider.client().run("Hi", tools=[pay])
    folded = in_thread(sf.fold, run.events())
    eventually(lambda: len(provider.requests) == 2)
    run.cancel()
    for response in (folded.result(20), run.snapshot()):
        assert (response.blocks, response.finish_reason) == ((), "cancelled")


def test_a_failed_fallback_has_none_of_the_first_hosts_fields(serve):
    fallback = serve(ErrorReply(400)).client("gemini")
    stream = serve(STARTED).client("anthropic", retry=sf.Retry(0), fallbacks=[fallback]).stream("Hi")
    for response in (sf.fold(stream.events()), stream.snapshot()):
        assert (response.host, response.model, response.id, response.usage) == ("gemini", None, None, None)
        assert (response.request_id, response.billed_usage) == ("req_1", sf.Usage(9))


def test_a_first_attempt_that_fails_yields_only_its_finish(serve):
    assert [type(chunk) for chunk in serve(ErrorReply(400)).client().stream("Hi").events()] == [sf.Finish]


@pytest.mark.parametrize(("first", "own"), [(None, 0.3), (0.3, None), (0.3, 30), (30, 0.3)])
def test_a_fallback_ends_at_the_sooner_total(serve, first, own):
    fallback = serve(Reply(Stall(pings=0.05))).client(timeouts=sf.Timeouts(total=own))
    client = serve(ErrorReply(401)).client(timeouts=sf.Timeouts(total=first), fallbacks=[fallback])
    with pytest.raises(sf.StreamTimeoutError, match=r"within 0\.3 s \(the total"):
        client.complete("Hi")


@pytest.mark.parametrize("step", [" again" * 400, Think(" again" * 400)], ids=["text", "reasoning"])
def test_repetition_is_neither_retried_nor_sent_to_a_fallback(serve, step):
    provider, spare = serve(Reply(step, Stall())), serve()
    client = provider.client(limits=sf.Limits(repetition_chars=500), fallbacks=[spare.client()])
    assert sf.fold(client.stream("Hi").events()).finish_reason == "repetition"
    assert (len(provider.requests), spare.requests) == (1, [])


def test_voided_attempts_are_billed_and_saved(serve):
    provider = serve(STARTED, STARTED, Reply(CallTool("pay", {"amount": 5})), "Done")
    run = provider.client("anthropic").run("Hi", tools=[pay])
    last, first = run.result(), run.new_messages[0]
    assert (first.billed_usage, last.billed_usage) == (first.usage + sf.Usage(18), last.usage)
    assert run.billed_usage == run.usage + sf.Usage(18)
    assert sf.loads(sf.dumps([first]))[0].billed_usage == first.billed_usage


def test_a_cancel_keeps_the_bill(serve):
    provider = serve(STARTED, Stall())
    stream = provider.client("anthropic").stream("Hi")
    folded = in_thread(sf.fold, stream.events())
    eventually(lambda: len(provider.requests) == 2)
    stream.cancel()
    assert folded.result(20).billed_usage == stream.snapshot().billed_usage == sf.Usage(9)


@pytest.mark.parametrize("header", ["authorization", "x-gateway"])
def test_what_the_sessions_auth_adds_is_redacted(serve, caplog, header):
    def sign(request):
        request.headers[header] = f"Bearer {TOKEN}"
        return request

    provider = serve(lambda request: ErrorReply(503, f"Bad: {request.headers[header]}"))
    with requests.Session() as session, caplog.at_level(logging.WARNING):
        session.auth = sign
        response = sf.fold(provider.client(session=session, api_key="").stream("Hi", max_retries=1).events())
    assert "[redacted]" in str(response.error) and TOKEN not in sf.dumps([response]) + caplog.text


def test_a_sessions_credentials_do_not_follow_with_options_to_another_server(serve):
    first, other = serve(), serve()
    with requests.Session() as session:
        session.headers.update({"x-gateway-token": TOKEN, "x-team": "blue"})
        session.auth = ("name", TOKEN)
        client = first.client("anthropic", session=session)
        client.with_options(model="gemini:m", base_url=other.url, api_key="k").complete("Hi")
        client.with_options(model="gemini:m", base_url=first.url, api_key="k").complete("Hi")
    assert other.requests[0].headers.keys() & {"x-gateway-token", "authorization", "x-team"} == {"x-team"}
    assert first.requests[0].headers["x-gateway-token"] == TOKEN


@pytest.mark.parametrize("max_turns", [1, 2])
def test_an_async_consumer_can_stop_a_tool_on_any_turn(serve, max_turns):
    ran, provider = [], serve(Reply(CallTool("note"), End()))

    def note() -> None:
        ran.append(True)

    async def main():
        run = provider.async_client("anthropic").run("Hi", tools=[note], max_turns=max_turns)
        async for chunk in run:
            if of_type([chunk], sf.BlockEnd):
                await asyncio.sleep(0.3)  # long enough for a thread that runs ahead
                run.cancel()

    asyncio.run(main())
    assert ran == []


def test_tasks_share_a_result(serve):
    async def main():
        stream = serve(Reply("One", Pause(0.1), " two")).async_client().stream("Hi")
        return await asyncio.gather(stream.result(), stream.result(), stream.result())

    assert [response.text for response in asyncio.run(main())] == ["One two"] * 3


def test_a_restart_comes_ahead_of_the_wait(serve):
    seen = []
    client = serve(Reply(Think("Hm"), Fail()), "Whole").client(on_status=seen.append)
    for chunk in client.stream("Hi"):
        seen += of_type([chunk], sf.Restart)
    assert [type(each) for each in seen] == [sf.Restart, sf.Retrying]
