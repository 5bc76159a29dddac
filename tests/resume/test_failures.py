"""An answer that cannot be finished keeps its text and its first cause, and leaves no job running."""

import pytest
from support import RESET_ERROR, eventually, in_thread, of_type, run_python, sse, strings_under

import streamfold as sf
from streamfold.testing import CallTool, Cut, ErrorReply, Fail, HttpReply, Refuse, Reply, Stall, Think

HALF = Reply("One two", Cut())


def outcome(stream):
    chunks = list(stream.events())
    response = stream.snapshot()
    assert sf.fold(chunks).text == response.text and of_type(chunks, sf.Finish) == chunks[-1:]
    return response.finish_reason, response.text, type(response.error)


def paths(provider):
    return [f"{request.method} {request.path.partition('?')[0]}" for request in provider.requests]


@pytest.mark.parametrize("host", ["openai", "anthropic", "openai-chat"])
@pytest.mark.parametrize("status", [400, 401, 404, 503])
def test_a_refused_resume_is_interrupted_with_the_first_cause(serve, host, status):
    provider = serve(HALF, ErrorReply(status))
    stream = provider.client(host, resume=True).stream("Hi", max_retries=3)
    assert outcome(stream) == ("interrupted", "One two", RESET_ERROR)
    assert stream.snapshot().resumes == () and (
        host != "openai" or paths(provider)[-1].endswith("/r1/cancel")
    )
    with pytest.raises(sf.PartialResponseError):
        stream.result()


@pytest.mark.parametrize("host", ["openai", "anthropic"])
@pytest.mark.parametrize("limit", [{"resume": sf.Resume(2)}, {"resume": True, "max_retries": 2}])
def test_a_spent_allowance_keeps_every_piece(serve, host, limit):
    provider = serve(Reply("One", Cut(clean=True)), Reply(" two", Cut()), Reply(" three", Cut()), " four")
    stream = provider.client(host).stream("Hi", **limit)
    assert outcome(stream) == ("interrupted", "One two three", sf.TruncatedStreamError)
    assert len(stream.snapshot().resumes) == 2
    assert paths(provider)[3:] == (["POST /responses/r1/cancel"] if host == "openai" else [])


def test_no_time_left_to_wait(serve):
    provider = serve(HALF)
    client = provider.client("openai", resume=True, retry=sf.Retry(delay=30), timeouts=sf.Timeouts(total=20))
    assert outcome(client.stream("Hi")) == ("interrupted", "One two", RESET_ERROR)
    assert paths(provider) == ["POST /responses", "POST /responses/r1/cancel"]


@pytest.mark.parametrize("host", ["openai", "anthropic"])
def test_a_cancel_between_pieces(serve, host):
    provider, statuses = serve(HALF, " three"), []
    stream = provider.client(host, resume=True, retry=sf.Retry(delay=30), on_status=statuses.append).stream(
        "Hi"
    )
    reading = in_thread(outcome, stream)
    eventually(lambda: statuses)
    stream.cancel()
    assert reading.result(20) == ("cancelled", "One two", sf.StreamCancelledError)
    eventually(lambda: paths(provider)[1:] == (["POST /responses/r1/cancel"] if host == "openai" else []))


def cited_but_not_carried(text, *then):
    """A citation waits for the next text, and the usage after it shows that it has been read."""
    citation = {"type": "web_search_result_location", "url": "https://a.example", "cited_text": "x"}
    events = [
        {"type": "message_start", "message": {"id": "m"}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": text}},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "citations_delta", "citation": citation},
        },
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 77}},
    ]
    return HttpReply([sse(*events), *then])


def passages(response):
    return [response.text[each.start : each.end] for each in response.citations]


@pytest.mark.parametrize("before", [[], [HALF]], ids=["first piece", "second piece"])
def test_a_cancel_keeps_a_citation_that_no_chunk_has_carried(serve, before):
    provider = serve(*before, cited_but_not_carried(" three", Stall()))
    stream = provider.client("anthropic", resume=True).stream("Hi")
    for chunk in stream:
        if isinstance(chunk, sf.UsageUpdate) and chunk.usage.output_tokens == 77:
            stream.cancel()
    assert passages(stream.snapshot()) == [" three"]


def test_a_citation_that_only_a_cut_carried_does_not_grow_with_the_rest(serve):
    provider = serve(cited_but_not_carried("One", Cut()), " two")
    assert passages(provider.client("anthropic", resume=True).complete("Hi")) == ["One"]


def test_a_fallback_that_wrote_nothing_is_not_the_host_of_the_text(serve):
    provider, spare = serve(HALF, ErrorReply(503)), serve(ErrorReply(401))
    client = provider.client("anthropic", resume=True, fallbacks=[spare.client("gemini")])
    response = sf.fold(client.stream("Hi").events())
    assert (response.host, response.error.host, len(spare.requests)) == ("anthropic", "anthropic", 1)


def test_a_job_that_fails_after_a_reconnection_is_asked_for_again(serve):
    failure = {"type": "error", "code": "server_error", "message": "Try again"}
    provider = serve(Reply(Cut()), HttpReply(sse(failure)), "Whole")
    assert provider.client("openai", resume=True).complete("Hi").text == "Whole"
    assert [path for path in paths(provider) if "cancel" not in path] == [
        "POST /responses",
        "GET /responses/r1",
        "POST /responses",
    ]


def test_stopping_cancels_the_job_while_the_reader_is_away(serve):
    provider = serve(Reply("One", Stall()))
    stream = provider.client("openai", resume=True).stream("Hi")
    texts = stream.iter_text()
    next(texts)
    stream.cancel()
    eventually(lambda: paths(provider) == ["POST /responses", "POST /responses/r1/cancel"])
    assert provider.requests[1].headers["authorization"] == "Bearer scripted-key"


@pytest.mark.parametrize("ending", ["break", "raise SystemExit"])
def test_a_program_that_ends_still_cancels_its_job(serve, ending):
    provider = serve(Reply("One", Stall()))
    program = f"""
        import sys, streamfold
        for text in streamfold.stream("openai:m", "Hi", base_url=sys.argv[1], resume=True).iter_text():
            {ending}
    """
    run_python(program, provider.url)
    assert paths(provider) == ["POST /responses", "POST /responses/r1/cancel"]


def test_a_job_that_ended_is_not_cancelled(serve):
    provider = serve(Reply("One", Cut(), " two"))
    with provider.client("openai", resume=True).stream("Hi") as stream:
        assert stream.result().text == "One two"
    assert paths(provider) == ["POST /responses", "GET /responses/r1"]


def test_an_expired_job_that_had_shown_nothing_is_asked_for_again(serve):
    provider = serve(Reply(Think("Hm"), Cut()), ErrorReply(400), ErrorReply(404), "Whole")
    stream = provider.client("openai", resume=True).stream("Hi")
    assert len(of_type(stream, sf.Restart)) == 1 and stream.result().blocks[0].text == "Whole"
    eventually(lambda: "POST /responses/r1/cancel" in paths(provider))


@pytest.mark.parametrize(
    "reply",
    [
        Reply("One two", CallTool("f"), CallTool("g", "{", closed=False), Cut()),
        Reply("One two", Fail("No", status=400)),
        Reply("One two", " again" * 400, Stall()),
    ],
    ids=["a whole call", "a failure that is not retried", "repetition"],
)
def test_what_is_never_written_past(serve, reply):
    provider, spare = serve(reply), serve()
    limits = sf.Limits(repetition_chars=500)
    client = provider.client("anthropic", resume=True, limits=limits, fallbacks=[spare.client()])
    assert outcome(client.stream("Hi"))[0] in ("interrupted", "repetition")
    assert (len(provider.requests), spare.requests) == (1, [])


def test_an_error_that_names_a_cure_after_new_text_does_not_send_the_old_text(serve):
    provider = serve(HALF, Reply(" three", Fail("The prefill worker is overloaded")), " four")
    response = provider.client("anthropic", resume=True).complete("Hi")
    sent = [request.json["messages"][1]["content"] for request in provider.requests[1:]]
    assert [list(strings_under(each, ["text"])) or [each] for each in sent] == [
        ["One two"],
        ["One two three"],
    ]
    assert (response.text, response.resumes) == ("One two three four", ("prefill", "prefill"))


NO_TEXT = [("openai-chat", Reply()), ("openai-chat", Reply("\n")), ("openai-chat", Reply(Think("Hm")))]


@pytest.mark.parametrize(("host", "reply"), [*NO_TEXT, ("anthropic", Reply(Think("Hm")))])
def test_a_resume_that_brings_no_text_does_not_make_the_answer_whole(serve, host, reply):
    provider = serve(HALF, reply)
    assert outcome(provider.client(host, resume=sf.Resume(2)).stream("Hi")) == (
        "interrupted",
        "One two",
        RESET_ERROR,
    )
    assert len(provider.requests) == 3
    response = serve(HALF, reply, " three").client(host, resume=True).complete("Hi")
    assert (response.text, response.finish_reason, len(response.resumes)) == ("One two three", "stop", 2)


def test_continue_from_is_not_retried_for_a_reply_with_no_text(serve):
    provider = serve(HALF, Reply())
    earlier = sf.fold(provider.client().stream("Hi").events())
    with pytest.raises(sf.PartialResponseError, match="wrote none"):
        provider.client().complete("Hi", continue_from=earlier)
    assert len(provider.requests) == 2


def test_a_prefill_that_the_model_ends_at_once_was_whole(serve):
    assert serve(HALF, Reply()).client("anthropic", resume=True).complete("Hi").finish_reason == "stop"


def test_a_refusal_is_not_continued(serve):
    provider = serve(Reply(Refuse("I cannot"), Cut()))
    assert outcome(provider.client(resume=True).stream("Hi"))[0] == "interrupted"
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("host", "requests"), [("openai-chat", 1), ("anthropic", 2)])
def test_with_no_prompt_nothing_is_asked(serve, host, requests):
    provider = serve(HALF, ErrorReply(400, "no prefill"))
    stream = provider.client(host, resume=sf.Resume(prompt=None)).stream("Hi")
    assert outcome(stream) == ("interrupted", "One two", RESET_ERROR)
    assert len(provider.requests) == requests


def test_an_effect_that_only_the_reader_knows_of_is_not_asked_for_again(serve):
    class Reader(sf.EventReader):
        def read(self, event, payload):
            self.recognised = self.draft.has_output = True

    class Adapter(sf.Adapter):
        format = "charges"

        def build_request(self, endpoint, prompt):
            return sf.HttpRequest.from_json(endpoint.url("/charge"), {}, {}, prompt)

        def make_reader(self, draft, host):
            return Reader(draft)

    provider = serve(HttpReply(sse({"charged": 1})))
    client = sf.Client(
        "m", host=sf.Host("mine", Adapter(), provider.url), resume=True, retry=sf.Retry(delay=0)
    )
    assert (outcome(client.stream("Hi"))[0], len(provider.requests)) == ("interrupted", 1)


def test_a_fallback_that_is_cut_before_its_first_event_is_still_named_as_the_writer(serve):
    first, second = serve(HALF, ErrorReply(401)), serve(Reply(Cut(clean=True)), " three")
    stream = first.client("anthropic", resume=True, fallbacks=[second.client("gemini")]).stream("Hi")
    assert [start.host for start in of_type(stream, sf.ResponseStart)] == ["anthropic", "gemini"]
    response = stream.result()
    assert (response.text, response.host, response.id) == ("One two three", "gemini", "r2")


def test_a_cancelled_run_keeps_only_the_text_that_was_shown(serve):
    def look_up() -> str:
        return "found"

    provider = serve(HttpReply(Reply("One two three").body("openai-chat")))
    run = provider.client(resume=True).run("Hi", tools=[look_up])
    for chunk in run.events():
        if isinstance(chunk, sf.TextDelta):
            run.cancel()
    assert [message.text for message in run.new_messages] == [run.snapshot().text] == ["One"]
