"""A Responses job in background mode, whose stream, reconnections and polls all go to one reader."""

import json

import attrs
import pytest
from support import of_type, pieces, sse

import streamfold as sf
from streamfold._providers.response.parser import BodyParser

HOST = sf.Host.named("openai")
POST = sf.HttpRequest("http://127.0.0.1/v1/responses?api-version=1", {"x-team": "a"}, b"{}")
SUMMARY, TEXT, ARGUMENTS = ["First é.", "Then more."], "Otters float. 🦦 Yes.", '{"city": "Oslo"}'
LINKS = [
    {"type": "url_citation", "url": "https://a", "start_index": 0, "end_index": 6},
    {"type": "url_citation", "url": "https://b", "start_index": 16, "end_index": 20},
]
TOKENS = [{"token": token, "logprob": -1.0} for token in (TEXT[:6], TEXT[6:14], TEXT[14:])]
PART = {"type": "output_text", "text": TEXT, "annotations": LINKS, "logprobs": TOKENS}
OUTPUT = [
    {"type": "reasoning", "id": "rs", "summary": [{"text": text} for text in SUMMARY]},
    {"type": "message", "id": "msg", "content": [PART]},
    {"type": "web_search_call", "id": "ws", "status": "completed"},
    {"type": "function_call", "id": "fc", "call_id": "call", "name": "weather", "arguments": ARGUMENTS},
]
ENDINGS = {
    "completed": {},
    "incomplete": {"incomplete_details": {"reason": "max_output_tokens"}},
    "failed": {"error": {"code": "server_error", "message": "It broke."}},
    "cancelled": {},
}


def document(status, output=OUTPUT):
    fields = {"id": "resp/1", "object": "response", "model": "m", "background": True, "error": None}
    return {**fields, "status": status, "output": output, **ENDINGS.get(status, {})}


def event(kind, index=None, **fields):
    return {"type": f"response.{kind}", "output_index": index, **fields}


def item_events(index, *between):
    item = OUTPUT[index]
    begun = {name: item[name] for name in ("type", "id", "call_id", "name") if name in item}
    return [
        event("output_item.added", index, item=begun),
        *(event(kind, index, **fields) for kind, fields in between),
        event("output_item.done", index, item=item),
    ]


def numbered(*events):
    return [{**each, "sequence_number": number} for number, each in enumerate(events)]


CREATED = event("created", response=document("queued", []))
EVENTS = numbered(
    CREATED,
    *item_events(
        0,
        *(
            ("reasoning_summary_text.delta", {"summary_index": part, "delta": half})
            for part, text in enumerate(SUMMARY)
            for half in (text[:4], text[4:])
        ),
    ),
    *item_events(
        1,
        ("output_text.delta", {"delta": TEXT[:6], "logprobs": TOKENS[:1]}),
        ("output_text.annotation.added", {"annotation": LINKS[0]}),
        *(("output_text.delta", {"delta": each["token"], "logprobs": [each]}) for each in TOKENS[1:]),
        ("output_text.annotation.added", {"annotation": LINKS[1]}),
    ),
    *item_events(2),
    *item_events(
        3, *(("function_call_arguments.delta", {"delta": half}) for half in (ARGUMENTS[:5], ARGUMENTS[5:]))
    ),
)
EVERY_CUT = range(1, len(EVENTS) + 1)
LAYOUTS = pytest.mark.parametrize("indent", [None, 0, 2])


def as_json(value, indent=2):
    return json.dumps(value, indent=indent, ensure_ascii=False).encode()


class Followed:
    """A job, read as the engine reads it."""

    def __init__(self, *events, host=HOST, in_background=True):
        self.builder = sf.ResponseBuilder(HOST.origin)
        self.builder.in_background = in_background
        self.parser = BodyParser(host, self.builder, sf.Limits())
        self.reader = self.parser.reader
        self.job = HOST.adapter.follow_job(POST, self.reader)
        self.chunks, self.last_citations = [], ()
        self.read(sse(*events))

    def read(self, body, fault=None):
        self.parser.reopen()
        chunks = [chunk for piece in pieces(body, 50) for chunk in self.parser.feed(piece)]
        last, self.finish = self.parser.end(fault)
        self.chunks += chunks + last
        self.last_citations += self.finish.citations
        return chunks + last

    def is_waiting(self):
        return not (self.reader.terminal or self.reader.over or self.reader.error)

    def shown(self):
        kinds = (sf.ReasoningDelta, sf.TextDelta)
        prose = ["".join(delta.text for delta in of_type(self.chunks, kind)) for kind in kinds]
        return *prose, "".join(delta.arguments_delta for delta in of_type(self.chunks, sf.ToolCallDelta))

    def answer(self):
        answer = sf.fold([*self.chunks, attrs.evolve(self.finish, citations=self.last_citations)])
        citations = sorted(answer.citations, key=lambda citation: citation.start)
        return answer.blocks, citations, answer.logprobs, answer.finish_reason, repr(answer.error)


def test_a_job_has_no_requests_until_the_host_names_it():
    job = Followed().job
    assert (job.reconnect_request(), job.poll_request(), job.cancel_request()) == (None, None, None)


def test_a_poll_asks_for_the_job_without_stream_parameters():
    request = Followed(*EVENTS[:3]).job.poll_request()
    assert (request.method, request.url) == ("GET", "http://127.0.0.1/v1/responses/resp%2F1?api-version=1")
    assert (request.headers, request.body) == ({"accept": "application/json", "x-team": "a"}, b"")


@LAYOUTS
@pytest.mark.parametrize("status", ["queued", "in_progress"])
def test_a_poll_of_a_running_job_adds_nothing(status, indent):
    for cut in EVERY_CUT:
        followed = Followed(*EVENTS[:cut])
        progress = followed.builder.progress
        assert followed.read(as_json(document(status, OUTPUT[:2]), indent)) == []
        assert followed.is_waiting() and followed.builder.progress == progress


@LAYOUTS
@pytest.mark.parametrize(("status", "reason"), [("completed", "tool_calls"), ("incomplete", "length")])
def test_a_poll_of_a_finished_job_adds_exactly_what_the_stream_lacked(status, reason, indent):
    uncut = Followed(*EVENTS, event(status, response=document(status)))
    _, citations, logprobs, *ending = uncut.answer()
    assert (len(citations), len(logprobs), ending) == (2, 3, [reason, "None"])
    for cut in EVERY_CUT:
        followed = Followed(*EVENTS[:cut])
        followed.read(as_json(document("in_progress"), indent))
        followed.read(as_json(document(status), indent))
        assert followed.shown() == ("".join(SUMMARY), TEXT, ARGUMENTS)
        assert followed.answer() == uncut.answer() and followed.reader.terminal
        assert [end.index for end in of_type(followed.chunks, sf.BlockEnd)] == [0, 1, 2, 3, 4]
        carried = [each for chunk in followed.chunks for each in getattr(chunk, "citations", ())]
        assert len([*carried, *followed.last_citations]) == 2


def test_raw_reasoning_beside_a_summary_is_not_shown_twice_after_a_poll():
    raw = event("reasoning_text.delta", 0, delta="Raw")
    followed = Followed(*numbered(*EVENTS[:3], raw))
    followed.read(as_json(document("completed", [{**OUTPUT[0], "content": [{"text": "Raw words."}]}])))
    assert followed.shown()[0] == "".join(SUMMARY) + "Raw words."


@pytest.mark.parametrize(("status", "error"), [("failed", sf.ServerError), ("cancelled", sf.GenerationError)])
def test_a_poll_of_a_failed_job_ends_it_as_the_stream_would(status, error):
    for cut in EVERY_CUT:
        followed = Followed(*EVENTS[:cut])
        followed.read(as_json(document(status)))
        assert followed.answer() == Followed(*EVENTS[:cut], event(status, response=document(status))).answer()
        assert followed.reader.over and isinstance(followed.finish.error, error)


@LAYOUTS
@pytest.mark.parametrize("fault", [None, sf.ProviderConnectionError("reset")], ids=["closed", "reset"])
def test_a_poll_that_is_cut_at_any_byte_leaves_the_reader_ready_for_the_next(indent, fault):
    followed, body = Followed(*EVENTS[:9]), as_json(document("completed"), indent)
    for cut in range(len(body)):
        assert followed.read(body[:cut], fault) == [] and followed.is_waiting()
    followed.read(body)
    assert (followed.shown(), followed.finish.reason) == (("".join(SUMMARY), TEXT, ARGUMENTS), "tool_calls")


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class WrappingAdapter(type(HOST.adapter)):
    def make_reader(self, draft, host):
        return Wrapper(super().make_reader(draft, host))


@pytest.mark.parametrize("in_background", [True, False])
@pytest.mark.parametrize("host", [HOST, sf.Host("mine", WrappingAdapter())], ids=["ours", "wrapped"])
def test_a_job_follows_any_reader_and_skips_events_that_come_again(host, in_background):
    followed = Followed(*EVENTS[:9], host=host, in_background=in_background)
    assert followed.job.reconnect_request().url.endswith("?api-version=1&stream=true&starting_after=8")
    followed.read(sse(*EVENTS[5:]))
    assert followed.shown() == ("".join(SUMMARY), TEXT, ARGUMENTS)
