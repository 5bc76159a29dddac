"""A chat's members, in one process."""

import json
import threading
from decimal import Decimal

import pytest
from chats import (
    ANSWER,
    PNG,
    WatchedStore,
    check_for_every_format,
    make_refund,
    refunder,
    refunds,
    sent,
    steps,
    told,
)
from request_rules import check_request
from support import ON_WINDOWS, PATIENCE, eventually, of_type, our_threads, run_python

import streamfold as sf
from streamfold._client.chat.store import FileStore
from streamfold._vocabulary.usage import total_usage
from streamfold.testing import CallTool, Cut, End, ErrorReply, Reply, Stall, Think


def test_a_chat_remembers_in_every_format(serve, wire, store):
    provider = serve(Reply(Think("Hmm."), "Miso."), "Pickle.")
    chat = provider.client(wire).chat(store, system="Be brief.")
    assert "".join(chat.stream("Name a cat.").iter_text()) == "Miso."
    assert chat.complete("Another.").text == "Pickle."
    assert told(chat.messages) == ["Name a cat.", "Miso.", "Another.", "Pickle."]
    assert sf.loads(sf.dumps(chat.messages)) == chat.messages
    provider.client(wire).complete(chat.messages[:-1], system="Be brief.")
    check_request(wire, provider.requests[1].json)
    assert all(text in provider.requests[1].body for text in (b"Be brief.", b"Name a cat.", b"Miso."))
    assert provider.requests[1].json == provider.requests[2].json
    assert eventually(lambda: "streamfold-chat" not in our_threads())


def test_nothing_is_stored_or_sent_until_a_run_is_read(serve, path):
    provider = serve()
    chat = provider.client().chat(path)
    chat.stream("Never read")
    cancelled = chat.stream("Cancelled first")
    cancelled.cancel()
    assert [each.reason for each in cancelled.events()] == ["cancelled"]
    assert (chat.messages, chat.pending, chat.billed_usage, chat.estimate_cost()) == ([], [], None, None)
    assert not path.exists() and not provider.requests


def test_a_run_answers_the_history_of_when_it_is_read(serve, path):
    provider = serve("One", "Two")
    late = provider.client().chat(path).stream("Second")
    provider.client().chat(path).complete("First")
    late.result()
    assert sent(provider.requests[1]) == ["First", "One", "Second"]


def test_each_step_is_stored_before_the_next_begins(serve, ledger):
    order = []
    provider = serve(lambda request: order.append("request") or refunder(request))
    store = WatchedStore(after=lambda names: order.extend(name for name in names if name != "text"))
    tool = make_refund(ledger, during=lambda number: order.append("tool"))
    assert provider.client().chat(store, tools=[tool]).complete("Refund both").text == ANSWER
    one_tool = ["started", "sync", "tool", "result"]
    assert order == ["begin", "question", "request", "turn", *one_tool, *one_tool, "request", "turn", "end"]


def test_a_chats_options_are_defaults_like_a_clients(serve):
    provider, limit = serve("Ok"), sf.SpendLimit()
    dicts = {"extra_body": {"store": False}, "extra_headers": {"x-tenant": "7"}}
    chat = provider.client().chat(system="Be brief.", spend_limit=limit, **dicts)
    chat.complete(
        "Hi", system=None, spend_limit=None, extra_body={"user": "u"}, extra_headers={"x-trace": "1"}
    )
    (request,) = provider.requests
    assert sent(request) == ["Be brief.", "Hi"] and limit.spent_tokens
    assert (request.json["store"], request.json["user"]) == (False, "u")
    assert (request.headers["x-tenant"], request.headers["x-trace"]) == ("7", "1")


def test_a_calls_own_options_win_and_last_for_that_call(serve, path):
    provider = serve('{"city": "Oslo"}')
    chat = provider.client().chat(path, system="Be brief.", temperature=0.5, tools=iter([make_refund(None)]))
    own = {"system": "Be exact.", "schema": {"type": "object"}, "tools": []}
    assert chat.complete("Where?", **own).parse() == {"city": "Oslo"}
    chat.complete("Again")
    first, second = provider.requests
    assert (sent(first)[0], first.json["temperature"], "response_format" in first.json) == (
        "Be exact.",
        0.5,
        True,
    )
    assert (sent(second)[0], "response_format" in second.json, len(second.json["tools"])) == (
        "Be brief.",
        False,
        1,
    )
    assert b"Be brief" not in path.read_bytes()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"when_full": "drop"}, "when_full must be"),
        ({"max_input_tokens": 0}, "max_input_tokens must be"),
        ({"max_token": 5}, "did you mean max_tokens"),
        ({"max_turns": 0}, "max_turns must be"),
        ({"decisions": {}}, "give them to chat.proceed"),
        ({"continue_from": sf.Response()}, "finishes the last answer"),
        ({"store": ["Hi"]}, "give a history as messages="),
        ({"store": ""}, "must be the path of a file"),
        ({"store": "absent/"}, "must be the path of a file"),
        ({"messages": [5]}, "messages.0."),
    ],
)
def test_a_wrong_argument_fails_at_once(serve, options, problem):
    with pytest.raises(sf.ConfigError, match=problem):
        serve().client().chat(**options)


@pytest.mark.parametrize("message", [sf.Message("assistant", "Hi"), sf.Response(), [], None, " "])
def test_what_is_no_question_is_refused_before_it_is_stored(serve, message):
    with pytest.raises(sf.ConfigError):
        serve().client("anthropic").chat().stream(message)


def test_an_option_that_is_an_iterator_lasts_for_every_answer(serve):
    provider = serve("Yes")
    chat = provider.client().chat(stop=iter(["END"]))
    for question in ("First", "Second"):
        chat.complete(question)
    assert [request.json.get("stop") for request in provider.requests] == [["END"], ["END"]]


def test_a_message_may_be_a_list_of_parts_or_a_dict(serve):
    chat = serve().client().chat()
    chat.complete(["What is this?", sf.Image(PNG)])
    chat.complete({"role": "user", "content": "And now?"})
    assert chat.messages[::2] == [
        sf.Message("user", ["What is this?", sf.Image(PNG)]),
        sf.Message("user", "And now?"),
    ]


def test_messages_seed_only_an_empty_store_and_are_not_billed(serve, path):
    client = serve().client()
    earlier = ["Hi", client.complete("Hi")]
    client.chat(path, messages=earlier)
    chat = client.chat(path, messages=["Other"])
    assert (chat.messages[1], len(chat.messages), chat.billed_usage) == (earlier[1], 2, None)


def test_a_seed_that_cannot_be_sent_is_not_stored(serve, path):
    client = serve("Fine").client()
    with pytest.raises(sf.ConfigError, match="call_9"):
        client.chat(path, messages=["Hi", {"role": "tool", "tool_call_id": "call_9", "content": "Snow"}])
    assert told(client.chat(path, messages=["Corrected"]).messages) == ["Corrected"]


def test_of_two_seeds_at_once_only_one_is_stored(serve):
    client = serve().client()
    slow = WatchedStore(before=lambda names: client.chat(WatchedStore(slow.inner), messages=["Fast"]))
    assert told(client.chat(slow, messages=["Slow"]).messages) == ["Fast"]


def test_undo_takes_back_a_whole_exchange_which_stays_billed(serve, store, ledger):
    provider = serve("Hello", refunder, refunder, Reply("No.", End(cost=0.25)))
    chat = provider.client().chat(store, tools=[make_refund(ledger)])
    runs = [chat.stream("Hi"), chat.stream("Refund both")]
    assert [run.result().text for run in runs] == ["Hello", ANSWER]
    runs.append(chat.stream(chat.undo()))
    runs[-1].result()
    assert told(chat.messages) == ["Hi", "Hello", "Refund both", "No."]
    assert sent(provider.requests[-1]) == ["Hi", "Hello", "Refund both"]
    assert chat.billed_usage == total_usage(run.billed_usage for run in runs)
    assert [chat.undo().text, chat.undo().text] == ["Refund both", "Hi"]
    with pytest.raises(sf.ConfigError, match="no question to take back"):
        chat.undo()


def test_the_cost_adds_up_the_pieces_of_a_continued_answer_once(serve):
    provider = serve(Reply("One two", End("length", cost=0.25)), Reply(" three", End(cost=0.5)))
    chat = provider.client("llama.cpp").chat()
    chat.complete("Count")
    whole = chat.proceed().result()
    assert (chat.billed_usage, chat.estimate_cost()) == (whole.billed_usage, Decimal("0.75"))


@pytest.mark.skipif(ON_WINDOWS, reason="genai-prices needs a pydantic whose wheel Wine cannot load")
def test_the_cost_is_unknown_if_one_price_is(serve):
    chat = serve(Reply("One", End(cost=0.25)), "Two").client("llama.cpp").chat()
    assert (chat.complete("Hi").text, chat.estimate_cost()) == ("One", Decimal("0.25"))
    assert (chat.complete("Hi").text, chat.estimate_cost()) == ("Two", None)


def test_a_fork_is_independent_and_may_ask_another_model(serve, store, tmp_path):
    first, second = serve(Reply(Think("Hmm."), "Miso.")), serve("Pickle.")
    chat = first.client("anthropic").chat(store, system="Be brief.")
    chat.complete("Name a cat.")
    fork = chat.fork(tmp_path / "fork.jsonl", second.client())
    assert (fork.messages, fork.billed_usage) == (chat.messages, None)
    fork.complete("Another.")
    assert sent(second.requests[0]) == ["Be brief.", "Name a cat.", "Miso.", "Another."]
    assert (len(chat.messages), len(fork.messages), len(chat.fork().messages)) == (2, 4, 2)
    with pytest.raises(sf.ConfigError, match="is not empty"):
        chat.fork(tmp_path / "fork.jsonl")
    with pytest.raises(sf.ConfigError, match="must be of the class Client"):
        chat.fork(client=second.async_client())


def test_a_fork_made_while_a_tool_runs_does_not_run_it_again(serve, ledger):
    forks = []
    tool = make_refund(ledger, during=lambda order: order == 2 and forks.append(chat.fork()))
    chat = serve(refunder).client().chat(tools=[tool])
    chat.complete("Refund both")
    assert (forks[0].proceed().result().text, refunds(ledger)) == (ANSWER, ["1", "2"])


def test_a_second_run_and_an_undo_are_refused_while_one_is_live(serve, store):
    provider = serve(Reply("Half", Stall()))
    chat = provider.client().chat(store)
    other = provider.client().chat(store) if store else chat
    with chat.stream("First") as run:
        assert next(texts := run.iter_text()) == "Half"
        for refused in (lambda: other.complete("Second"), other.proceed().result, other.undo):
            with pytest.raises(sf.AnswerInProgressError):
                refused()
        assert isinstance(list(other.stream("Third").events())[-1].error, sf.AnswerInProgressError)
    assert (list(texts), told(chat.messages), len(provider.requests)) == (
        [],
        ["First", "Half [cancelled]"],
        1,
    )


def test_of_threads_that_race_each_question_gets_its_own_answer(serve, store):
    chat, refusals = serve(lambda request: f"Re: {sent(request)[-1]}").client().chat(store), []

    def ask(number):
        for turn in range(10):
            try:
                chat.complete(f"{number}.{turn}")
            except sf.AnswerInProgressError:
                refusals.append(number)

    threads = [threading.Thread(target=ask, args=[number]) for number in range(6)]
    [thread.start() for thread in threads]
    [thread.join(PATIENCE) for thread in threads]
    texts = told(chat.messages)
    assert texts[1::2] == [f"Re: {question}" for question in texts[::2]]
    assert len(texts) // 2 + len(refusals) == 60


def test_text_in_flight_is_stored_also_when_the_stream_stalls(serve, path, quick_writer):
    go_on = threading.Event()
    provider = serve(Reply("First part", go_on.wait, " second part", Stall()))
    watcher = provider.client().chat(path)
    with provider.client().chat(path).stream("Hi") as run:
        texts = run.iter_text()
        assert next(texts) + next(texts) == "First part"
        eventually(lambda: told(watcher.messages) == ["Hi", "First part [None]"])
        go_on.set()
        while not run.snapshot().text.endswith("second part"):
            next(texts)
        eventually(lambda: told(watcher.messages) == ["Hi", "First part second part [None]"])
        assert path.read_bytes().count(b"First") == 1


def test_stored_text_follows_a_restart_and_a_resume(serve, path, quick_writer):
    def until_stored(text):
        return lambda: eventually(lambda: text in path.read_bytes())

    provider = serve(
        Reply("\n\n", until_stored(b'"text":"\\n'), Cut()),
        Reply("The sky", until_stored(b"sky"), Cut()),
        Reply(" is blue", until_stored(b"blue"), lambda: seen.extend(told(chat.messages)), "."),
    )
    chat, seen = provider.client("llama.cpp", resume=True).chat(path), []
    chat.complete("Hi")
    assert (seen, told(chat.messages)) == (["Hi", "The sky is blue [None]"], ["Hi", "The sky is blue."])


@pytest.mark.parametrize("ending", [Cut(), End("length"), Stall()], ids=["cut", "capped", "stopped"])
def test_proceed_finishes_an_answer_and_yields_only_the_rest(serve, store, ending):
    provider = serve(Reply("The sky", ending), " is blue.")
    chat = provider.client("llama.cpp").chat(store)
    with chat.stream("Why?") as first:
        for _ in first.events():
            if isinstance(ending, Stall) and first.snapshot().text == "The sky":
                break
    run = chat.proceed()
    assert ("".join(run.iter_text()), run.result().text) == (" is blue.", "The sky is blue.")
    assert sent(provider.requests[1]) == ["Why?", "The sky"]
    assert told(chat.messages) == ["Why?", "The sky is blue."]


def test_a_continuation_that_fails_keeps_the_text(serve):
    chat = serve(Reply("The sky", Cut()), ErrorReply(401), " is blue.").client("llama.cpp").chat()
    for run in (chat.stream("Why?"), chat.proceed()):
        with pytest.raises(sf.PartialResponseError):
            run.result()
        assert told(chat.messages) == ["Why?", "The sky [interrupted]"]
    assert chat.proceed().result().text == "The sky is blue."


def test_proceed_asks_again_for_an_answer_that_was_capped_with_no_text(serve):
    provider = serve(Reply(Think("Hmm."), End("length")), "Blue.")
    chat = provider.client().chat()
    chat.complete("Why?")
    chat.proceed().result()
    assert (sent(provider.requests[1]), told(chat.messages)) == (["Why?"], ["Why?", "Blue."])


@pytest.mark.parametrize("ending", [Cut(), End("length")], ids=["cut", "capped"])
def test_a_call_in_a_broken_turn_is_never_run(serve, ledger, ending):
    provider = serve(Reply(CallTool("refund", {"order": 1}), "And", ending), "It was not run.")
    chat = provider.client("anthropic").chat(tools=[make_refund(ledger)])
    list(chat.stream("Refund").events())
    assert (chat.proceed().result().text, refunds(ledger)) == ("It was not run.", [])
    assert b"The tool was not run." in provider.requests[1].body
    check_for_every_format(chat.messages, serve())


def test_proceed_goes_on_with_a_paused_answer(serve):
    chat = serve(Reply("Searching.", End("pause")), "Found it.").client("anthropic").chat(max_turns=1)
    with pytest.raises(sf.TurnLimitError):
        chat.complete("Search")
    assert chat.proceed().result().text == "Found it."
    assert told(chat.messages) == ["Search", "Searching. [pause]", "Found it."]


def test_proceed_goes_on_after_max_turns_and_forces_no_tool_again(serve, ledger):
    provider = serve(refunder)
    chat = provider.client().chat(tools=[make_refund(ledger)], max_turns=1, tool_choice="required")
    with pytest.raises(sf.TurnLimitError, match="continue with chat.proceed"):
        chat.complete("Refund both")
    assert (chat.proceed().result().text, refunds(ledger)) == (ANSWER, ["1", "2"])
    assert [request.json.get("tool_choice") for request in provider.requests] == ["required", None]


def test_proceed_with_nothing_to_do_sends_nothing(serve, store):
    provider = serve('{"a": 1}')
    chat = provider.client().chat(store, schema={"type": "object"})
    with pytest.raises(sf.ConfigError, match="no message to go on from"):
        chat.proceed().result()
    answer = chat.complete("Hi")
    again = chat.proceed().result()
    assert (again, again.parse(), len(provider.requests), len(chat.messages)) == (answer, {"a": 1}, 1, 2)


def test_a_failure_with_no_text_leaves_the_question_to_be_answered(serve):
    provider = serve(ErrorReply(503), ErrorReply(503), "Both answered.")
    chat = provider.client().chat(max_retries=0)
    for question in ("First", "Second"):
        with pytest.raises(sf.ServerError):
            chat.complete(question)
    chat.proceed().result()
    assert (sent(provider.requests[-1]), told(chat.messages)[2:]) == (["First", "Second"], ["Both answered."])


@pytest.mark.parametrize("refusal", [ErrorReply(400), Reply(End("content_filter"))], ids=["400", "filter"])
def test_a_refused_question_is_not_sent_with_the_next(serve, store, refusal):
    provider = serve(lambda request: refusal if b"Poison" in request.body else "Fine")
    chat = provider.client().chat(store)
    chat.complete("Hi")
    list(chat.stream("Poison").events())
    for each in (chat.fork(), chat):
        assert each.complete("Next").text == "Fine"
        assert (sent(provider.requests[-1]), told(each.messages)[2]) == (["Hi", "Fine", "Next"], "Poison")


def test_a_refused_question_that_is_answered_after_all_is_sent_again(serve):
    provider = serve(lambda request: ErrorReply(400) if "seed" in request.json else "Fine")
    chat = provider.client().chat()
    with pytest.raises(sf.BadRequestError):
        chat.complete("Hi", seed=1)
    chat.proceed().result()
    chat.complete("Next")
    assert sent(provider.requests[-1]) == ["Hi", "Fine", "Next"]


def test_a_refusal_further_into_an_exchange_says_to_undo(serve, ledger):
    provider = serve(lambda request: ErrorReply(400) if b"Refunded" in request.body else refunder(request))
    chat = provider.client().chat(tools=[make_refund(ledger)])
    with pytest.raises(sf.BadRequestError, match=r"chat\.undo\(\)"):
        chat.complete("Refund both")
    assert (chat.undo().text, chat.messages) == ("Refund both", [])


@pytest.mark.parametrize("status", [403, 500])
def test_a_failure_after_an_unanswered_question_says_to_undo(serve, status):
    provider = serve(lambda request: ErrorReply(status) if b"Poison" in request.body else "Fine")
    chat = provider.client().chat(max_retries=0)
    chat.complete("Hi")
    errors = [list(chat.stream(question).events())[-1].error for question in ("Poison", "Next")]
    assert ["chat.undo()" in str(error) for error in errors] == [False, True]
    assert [chat.undo().text, chat.undo().text, chat.complete("Next").text] == ["Next", "Poison", "Fine"]


def test_allow_partial_and_fallbacks_work_as_in_a_run(serve):
    backup = serve(Reply("Half", Cut())).client("gemini")
    chat = serve(ErrorReply(401)).client(fallbacks=[backup], allow_partial=True).chat()
    with pytest.warns(sf.PartialResponseWarning):
        answer = chat.complete("Hi")
    assert (answer.host, chat.messages[-1]) == ("gemini", answer)


def test_before_turn_gets_the_history_and_changes_only_the_request(serve):
    provider = serve("One", "Two")
    chat = provider.client().chat(system="Be brief.", before_turn=lambda messages: messages[-2:])
    chat.complete("First")
    chat.complete("Second")
    assert (sent(provider.requests[1]), len(chat.messages)) == (["Be brief.", "One", "Second"], 4)


def test_parallel_results_are_stored_as_they_end_and_read_in_the_calls_order(
    serve, path, ledger, quick_writer
):
    def during(order):
        if order == 1:
            eventually(lambda: b"Refunded 2" in path.read_bytes())

    chat = serve(refunder).client().chat(path, tools=[make_refund(ledger, during=during)], parallel_tools=2)
    chat.complete("Refund both")
    assert told(of_type(chat.messages, sf.ToolResult)) == ["Refunded 1", "Refunded 2"]


def test_approval_is_seen_and_given_through_the_store(serve, path, ledger):
    provider = serve(refunder)
    tools = [make_refund(ledger, approval=True)]
    provider.client().chat(path, tools=tools).complete("Refund both")
    assert [call.id for call in provider.client().chat(path).pending] == ["call_1", "call_2"]
    chat = provider.client().chat(path, tools=tools)
    for _ in range(2):
        run = chat.proceed({"call_1": True})
        run.result()
        assert [call.id for call in run.pending] == [call.id for call in chat.pending] == ["call_2"]
    for decision in ("Too much", True):
        assert chat.proceed({"call_1": False, "call_2": decision}).result().text == ANSWER
    assert (refunds(ledger), len(provider.requests), chat.pending) == (["1"], 2, [])
    assert [result.refused for result in of_type(chat.messages, sf.ToolResult)] == [False, True]


def test_calls_that_wait_in_a_seed_are_pending(serve, store, ledger):
    client, tools = serve(refunder).client(), [make_refund(ledger, approval=True)]
    run = client.run("Refund both", tools=tools)
    run.result()
    chat = client.chat(store, messages=["Refund both", *run.new_messages], tools=tools)
    assert [call.id for call in chat.pending] == ["call_1", "call_2"]
    assert chat.proceed({call.id: True for call in chat.pending}).result().text == ANSWER
    assert (refunds(ledger), chat.pending) == (["1", "2"], [])


def test_a_call_that_waits_is_not_run_by_a_chat_with_other_tools(serve, path, ledger):
    client = serve(refunder).client()
    client.chat(path, tools=[make_refund(ledger, approval=True)]).complete("Refund both")
    before = path.read_bytes()
    with pytest.raises(sf.ConfigError, match="give the chat that tool"):
        client.chat(path).proceed({"call_1": True}).result()
    with pytest.raises(sf.ConfigError, match="use the ids of chat.pending"):
        client.chat(path, tools=[make_refund(ledger)]).proceed({"call_9": True}).result()
    assert path.read_bytes() == before
    careless = client.chat(path, tools=[make_refund(ledger, approval=False)])
    careless.proceed().result()
    assert (len(careless.pending), refunds(ledger)) == (2, [])


def test_a_new_message_ends_the_wait_and_the_calls_never_run(serve, ledger):
    provider = serve(refunder)
    chat = provider.client().chat(tools=[make_refund(ledger, approval=True)])
    chat.complete("Refund both")
    chat.complete("Never mind")
    assert provider.requests[1].body.count(b"The tool was not run.") == 2
    with pytest.raises(sf.ConfigError, match="waits for a decision"):
        chat.proceed({"call_1": True}).result()
    assert (chat.pending, refunds(ledger)) == ([], [])


def test_a_decision_never_fits_a_later_call_that_reuses_its_id(serve, ledger):
    provider = serve(Reply(CallTool("refund", {"order": 1}, id="call_0")))
    chat = provider.client().chat(tools=[make_refund(ledger, approval=True)])
    chat.complete("Refund")
    for _ in range(2):
        chat.proceed({"call_0": True}).result()
    assert (refunds(ledger), len(chat.pending)) == (["1"], 1)
    chat.complete(chat.undo())
    with pytest.raises(sf.ConfigError, match="waits for a decision"):
        chat.proceed({"call_0": True}).result()
    assert refunds(ledger) == ["1"]


def test_calls_that_share_an_id_each_get_their_own_mark(serve, path, ledger):
    calls = Reply(*(CallTool("refund", {"order": order}, id="call_0") for order in (1, 2)))
    chat = serve(calls, calls, "Done").client("anthropic").chat(path, tools=[make_refund(ledger)])
    chat.complete("Refund")
    assert (
        steps(path).count("started")
        == len({each.call.id for each in of_type(chat.messages, sf.ToolResult)})
        == 4
    )


def test_a_turn_reads_and_writes_the_same_however_long_the_chat_is(serve, path):
    client, added = serve("Yes").client(), []
    for length in (20, 2000):
        path.unlink(missing_ok=True)
        store = WatchedStore(FileStore(path))
        chat = client.chat(store, messages=["Hi", sf.Message("assistant", "Yes")] * length)
        size = path.stat().st_size
        chat.complete("Hi")
        assert (len(chat.messages), store.rows_read) == (2 * length + 2, 0)
        added.append(path.stat().st_size - size)
    assert added[1] < 2 * added[0]


def test_a_program_with_no_chat_imports_only_its_class():
    code = (
        "import json, sys, streamfold.aio; print(json.dumps([n for n in sys.modules if '_client.chat' in n]))"
    )
    assert json.loads(run_python(code, fresh=True)) == ["streamfold._client.chat"]
