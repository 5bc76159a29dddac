"""What a call is billed, and the limit on it."""

import asyncio
import pickle
from decimal import Decimal

import pytest
from support import ON_WINDOWS

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, ErrorReply, HttpReply, Reply, Stall

HUNDRED, CLAUDE = sf.Usage(90, 10), "claude-sonnet-4-5"
A_CENT = Reply("Fine", End(usage=HUNDRED, cost=0.01))
A_CALL = Reply(CallTool("look"), End(usage=HUNDRED, cost=0.25))
LIST_PRICES = pytest.mark.skipif(ON_WINDOWS, reason="Wine cannot load the pydantic that genai-prices needs")


def look():
    return "Seen"


def from_claude(*steps):
    body = Reply(*steps).body("anthropic").replace(b'"scripted"', f'"{CLAUDE}"'.encode())
    return HttpReply(body, headers={"content-type": "text/event-stream"})


def test_one_limit_adds_up_every_kind_of_call(serve):
    provider, limit = serve(A_CENT), sf.SpendLimit(cost=0.06)
    client = provider.client("openrouter", spend_limit=limit)
    client.complete("Hi"), client.run("Hi").result(), client.chat().complete("Hi")
    client.map(["Hi", "Ho"], progress=False)
    asyncio.run(provider.async_client("openrouter").complete("Hi", spend_limit=limit))
    assert (limit.spent_cost, limit.spent_tokens) == (Decimal("0.06"), 600)
    with pytest.raises(sf.SpendLimitError, match=r"\$0.06 of \$0.06") as caught:
        client.complete("Hi")
    assert "$" not in caught.value.summary and len(provider.requests) == 6
    limit.cost = 1
    assert client.complete("Hi").text == "Fine"


def test_no_retry_or_fallback_goes_out_past_it(serve):
    first, spare = serve(Reply("word " * 100, Cut())), serve()
    client = first.client(resume=True, fallbacks=[spare.client()])
    with pytest.raises(sf.PartialResponseError) as caught:
        client.complete("Hi", spend_limit=sf.SpendLimit(tokens=50))
    assert type(caught.value.response.error) is sf.SpendLimitError and caught.value.response.text
    assert (len(first.requests), spare.requests) == (1, [])


def test_a_fallbacks_own_limit_holds_too(serve):
    own, of_the_call = sf.SpendLimit(tokens=100), sf.SpendLimit()
    client = serve(ErrorReply(401)).client(fallbacks=[serve(A_CENT).client(spend_limit=own)])
    client.complete("Hi", spend_limit=of_the_call)
    assert own.spent_tokens == of_the_call.spent_tokens == 100
    with pytest.raises(sf.SpendLimitError):
        client.complete("Hi")


def test_a_fallback_whose_own_limit_is_reached_is_passed_over(serve):
    spent = serve()
    fallbacks = [spent.client(spend_limit=sf.SpendLimit(tokens=0)), serve("Whole").client()]
    assert serve(ErrorReply(401)).client(fallbacks=fallbacks).complete("Hi").text == "Whole"
    assert spent.requests == []


def test_a_batch_overshoots_by_its_requests_in_flight_and_goes_on_from_its_checkpoint(serve, tmp_path):
    provider, prompts, limit = serve(A_CENT), list(map(str, range(40))), sf.SpendLimit(cost=0.1)
    options = {"checkpoint": tmp_path / "rows.jsonl", "concurrency": 4, "progress": False}
    rows = provider.client("openrouter").map(prompts, spend_limit=limit, **options)
    sent = len(provider.requests)
    assert 10 <= sent < 10 + 4 and limit.spent_cost == sent * Decimal("0.01")
    assert [type(row.error) for row in rows if row.error] == [sf.SpendLimitError] * (40 - sent)
    limit = sf.SpendLimit(cost=1)
    rows = provider.client("openrouter").map(prompts, spend_limit=limit, **options)
    assert {row.text for row in rows} == {"Fine"} and len(provider.requests) == 40
    assert limit.spent_tokens == (40 - sent) * 100


def test_a_chat_stops_between_turns_and_goes_on_with_no_tool_run_twice(serve, tmp_path):
    looks, limit = [], sf.SpendLimit(tokens=100)
    tool = sf.make_tool(lambda: looks.append(1), name="look")
    chat = (
        serve(A_CALL, A_CENT)
        .client("openrouter")
        .chat(tmp_path / "chat.jsonl", tools=[tool], spend_limit=limit)
    )
    with pytest.raises(sf.SpendLimitError):
        chat.complete("Hi")
    limit.tokens = 500
    assert chat.proceed().result().text == "Fine" and looks == [1]
    assert chat.estimate_cost() == limit.spent_cost == Decimal("0.26")


def test_a_run_costs_all_its_turns(serve):
    run = serve(A_CALL, A_CALL, A_CENT).client("openrouter").run("Hi", tools=[look])
    assert run.estimate_cost() is None
    assert (run.result().estimate_cost(), run.estimate_cost()) == (Decimal("0.01"), Decimal("0.51"))


@LIST_PRICES
def test_each_request_is_priced_by_itself(serve):
    """Above 200,000 tokens of input, this model costs twice as much."""
    turn = from_claude("{}", End(usage=sf.Usage(150_000, 10)))
    client = serve(turn).client("anthropic")
    one = client.complete("Hi").estimate_cost()
    twice = client.complete("Hi", schema={"type": "object", "required": ["n"]}, schema_retries=1)
    assert twice.billed_usage.input_tokens == 300_000
    for response in twice, sf.loads(sf.dumps([twice]))[0], pickle.loads(pickle.dumps(twice)):
        assert response.estimate_cost() == 2 * one > 0


def stopped(client, **options):
    stream = client.stream("Hi", **options)
    for count, _ in enumerate(stream.iter_text(), 1):
        if count == 150:
            stream.cancel()
    return stream.snapshot()


def test_output_that_was_never_counted_is_estimated_from_its_length(serve, wire):
    limit = sf.SpendLimit()
    response = stopped(serve(Reply("word" + " one" * 149, Stall())).client(wire), spend_limit=limit)
    assert response.billed_usage.output_tokens == 150 and response.billed_usage.input_tokens
    assert limit.spent_tokens == response.billed_usage.total_tokens


@pytest.mark.parametrize("fault", [Stall(), Cut()])
def test_a_prompt_that_was_accepted_is_billed_though_no_token_came(serve, fault):
    provider, limit = serve(Reply(fault)), sf.SpendLimit(tokens=150)
    client = provider.client(timeouts=sf.Timeouts(first_token=0.1), spend_limit=limit)
    with pytest.raises(sf.SpendLimitError):
        client.complete("word" * 95)
    assert (len(provider.requests), limit.spent_tokens) == (2, 200)


@LIST_PRICES
def test_a_stopped_answer_whose_count_had_been_read_costs_that(serve):
    client = serve(from_claude("word " * 200)).client("anthropic")
    assert stopped(client).estimate_cost() >= client.complete("Hi").estimate_cost() * Decimal("0.75")


@LIST_PRICES
def test_a_limit_on_cost_needs_a_price(serve):
    limit = sf.SpendLimit(cost=1)
    with pytest.raises(sf.ConfigError, match="no price is known for 'llama3'.*tokens="):
        sf.Client("ollama:llama3").stream("Hi", spend_limit=limit)
    provider = serve("Fine")  # a gateway may report a cost, so only its answer can show that it does not
    for _ in range(2):
        with pytest.raises(sf.ConfigError, match="no price is known"):
            provider.client("openrouter").complete("Hi", spend_limit=limit)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    "ask",
    [
        lambda client: client.complete("Hi", resume=True),
        lambda client: client.run("Hi").result(),
        lambda client: client.chat().complete("Hi"),
    ],
    ids=["resume", "run", "chat"],
)
@LIST_PRICES
def test_the_answer_that_shows_that_there_is_no_price_says_so_in_every_kind_of_call(serve, ask, caplog):
    with pytest.raises(sf.ConfigError, match="no price is known.*genai-prices$") as caught:
        ask(serve("Fine").client("openrouter", spend_limit=sf.SpendLimit(cost=1)))
    assert caught.value.response.text == "Fine" and "could not be finished" not in caplog.text


def test_an_answer_that_loses_only_its_count_does_not_block_later_calls(serve):
    ending = b'data: {"choices": [{"delta": {"content": "Fine"}, "finish_reason": "stop"}]}\n\n'
    cut = HttpReply([ending, Cut()], headers={"content-type": "text/event-stream"})
    limit = sf.SpendLimit(cost=1)
    client = serve(cut, A_CENT).client("openrouter", spend_limit=limit)
    assert [client.complete("Hi").text for _ in range(2)] == ["Fine"] * 2
    assert limit.spent_cost == Decimal("0.01")


def test_ctrl_c_while_spending_is_added_stays_a_keyboard_interrupt(serve):
    class Interrupted(sf.SpendLimit):
        def __setattr__(self, name, value):
            if name == "spent_tokens" and value:
                raise KeyboardInterrupt
            super().__setattr__(name, value)

    with pytest.raises(KeyboardInterrupt):
        serve(A_CENT).client("openrouter").complete("Hi", spend_limit=Interrupted())


@pytest.mark.parametrize("amount", [-1, "5", True, float("nan")])
def test_a_limit_is_a_number(amount):
    with pytest.raises(sf.ConfigError, match="a number from 0 up"):
        sf.SpendLimit(cost=amount)
