"""A batch that goes on where it stopped."""

import asyncio
import codecs
import json
import random
import re
import shutil
import sys
from collections import Counter
from dataclasses import dataclass

import pytest
from support import DATA, eventually, in_thread, start_python

import streamfold as sf
from streamfold.testing import Cut, ErrorReply, HttpReply, Reply, Stall, Think

PROMPTS = [f"prompt {number}" for number in range(6)]
ANSWERS = [f"answer {number}" for number in range(6)]


def number_of(request):
    return int(re.search(rb"prompt (\d+)", request.body)[1])


def answer(request):
    return f"answer {number_of(request)}"


def sent(provider):
    """The prompts that arrived since the last look."""
    numbers = sorted(map(number_of, provider.requests))
    provider.requests.clear()
    return numbers


def texts(responses):
    return [response.text for response in responses]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.jsonl"


def test_a_second_run_sends_only_what_is_missing_or_failed(serve, wire, path):
    faults = {1: ErrorReply(400), 2: Reply("Half", Cut())}
    provider = serve(lambda request: faults.pop(number_of(request), Reply(Think("Hm"), answer(request))))
    first = provider.client(wire).map(PROMPTS[:4], checkpoint=path)
    assert sent(provider) == [0, 1, 2, 3] and len(path.read_bytes().splitlines()) == 4
    heard, counts = {}, []
    options = {"on_result": heard.__setitem__, "progress": lambda done, total: counts.append(done)}
    second = asyncio.run(provider.async_client(wire).map(PROMPTS[::-1], checkpoint=str(path), **options))
    assert (sent(provider), texts(second), second[-1]) == ([1, 2, 4, 5], ANSWERS[::-1], first[0])
    assert heard == dict(enumerate(second)) and counts == [1, 2, 3, 4, 5, 6]
    assert provider.client(wire).map(PROMPTS, checkpoint=path) == second[::-1] and sent(provider) == []


def test_a_row_is_known_by_its_request_and_not_by_its_credentials(serve, path):
    provider = serve(answer)
    client = provider.client(headers={"x-token": "first-token"})
    client.map(PROMPTS[:1], checkpoint=path)
    for other, options in [
        (client, {"temperature": 0}),
        (client, {"system": "Be brief"}),
        (client, {"extra_body": {"top_k": 1}}),
        (client, {"extra_headers": {"x-beta": "on"}}),
        (client.with_options(model="openai-chat:other"), {}),
        (provider.client("gemini"), {}),
    ]:
        sent(provider)
        other.map(PROMPTS[:1], checkpoint=path, **options)
        assert sent(provider) == [0], options
    moved = serve(answer)
    same = moved.client(api_key="second-key", headers={"x-token": "second"}, base_url=f"{moved.url}?key=k")
    assert texts(same.map(PROMPTS[:1], checkpoint=path, max_retries=1)) == ANSWERS[:1] and sent(moved) == []
    serve(ErrorReply(401, "Bad key scripted-key")).client().map(PROMPTS, checkpoint=path)
    assert "Bad key" in path.read_text() and not re.search(
        "scripted-key|first-token|prompt 0", path.read_text()
    )


def test_a_row_that_was_resumed_is_saved_whole(serve, path):
    provider = serve(Reply("The first half", Cut()), " and the second")
    rows = [provider.client(resume=True).map(PROMPTS[:1], checkpoint=path)[0] for _ in range(2)]
    assert texts(rows) == ["The first half and the second"] * 2 and len(provider.requests) == 2
    assert rows[0].resumes and rows[1].resumes == rows[0].resumes


def test_a_repeated_prompt_keeps_each_of_its_answers(serve, path):
    client = serve("One", "Two", "Three").client()
    first = texts(client.map(["Again"] * 2, checkpoint=path))
    assert sorted(first) == ["One", "Two"] and texts(client.map(["Again"] * 3, checkpoint=path)) == [
        *first,
        "Three",
    ]


@dataclass
class Count:
    count: int


def test_a_row_that_does_not_fit_is_asked_again_and_saved_rows_keep_their_type(serve, path):
    provider = serve('{"count": 1}', '{"count": "many"}', '{"count": 2}')
    options = {"schema": Count, "checkpoint": path, "concurrency": 1}
    assert "should be integer" in str(provider.client().map(PROMPTS[:2], **options)[1].parse_error)
    assert [row.parse() for row in provider.client().map(PROMPTS[:2], **options)] == [Count(1), Count(2)]
    assert sent(provider) == [0, 1, 1]


def reply_with(value):
    """An answer that has this JSON text in its `extra` and in its `usage.raw`."""
    choice = '{"index":0,"delta":{"content":"Hi"},"finish_reason":"stop"}'
    event = f'{{"choices":[{choice}],"odd":{value},"usage":{{"prompt_tokens":1,"odd":{value}}}}}'
    return HttpReply(
        f"data: {event}\n\ndata: [DONE]\n\n".encode(), headers={"content-type": "text/event-stream"}
    )


@pytest.mark.parametrize(
    "value",
    ["NaN", "-Infinity", "1e999", r'"\ud83d"', "9" * 4300, "[" * 254 + "]" * 254],
    ids=lambda value: value[:9],
)
def test_a_checkpoint_reads_any_value_that_it_wrote(serve, path, value):
    provider = serve(reply_with(value))
    for _ in range(2):
        [row] = provider.client().map(PROMPTS[:1], checkpoint=path)
        assert repr(row.extra["odd"]) == repr(row.usage.raw["odd"]) == repr(json.loads(value))
    assert sent(provider) == [0]


def test_a_checkpoint_reads_an_integer_from_a_process_with_a_higher_limit_on_digits(serve, path):
    provider, limit = serve(reply_with("1" + "0" * 5000)), sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        provider.client().map(PROMPTS[:1], checkpoint=path)
    finally:
        sys.set_int_max_str_digits(limit)
    [row] = provider.client().map(PROMPTS[:1], checkpoint=path)
    assert row.extra["odd"] == 10**5000 and sent(provider) == [0]


def test_a_checkpoint_cut_anywhere_loses_only_the_cut_row(serve, path):
    provider = serve(answer)
    client = provider.client()
    client.map(PROMPTS[:2], checkpoint=path, concurrency=1)
    whole = path.read_bytes()
    ends = [whole.index(b"\n"), len(whole) - 1]
    for size in {*range(0, len(whole), 37), 1, *(end + step for end in ends for step in (-1, 0, 1))}:
        path.write_bytes(whole[:size])
        sent(provider)
        assert texts(client.map(PROMPTS[:2], checkpoint=path)) == ANSWERS[:2]
        assert sent(provider) == [number for number, end in enumerate(ends) if size < end]
        assert len([json.loads(line) for line in path.read_bytes().splitlines()]) == 2


def test_a_row_torn_inside_any_kind_of_value_is_cut_off(serve, path):
    client = serve(reply_with(r'[true,false,null,NaN,-Infinity,-1.5e-7,"\"\ud83d\ude00",{}]')).client()
    client.map(PROMPTS[:1], checkpoint=path)
    row = path.read_bytes()
    for size in range(1, len(row)):
        path.write_bytes(row + row[:size])
        assert texts(client.map(PROMPTS[:1], checkpoint=path, progress=False)) == ["Hi"]


@pytest.mark.parametrize("last_end", [True, False])
@pytest.mark.parametrize("line_end", [b"\n", b"\r", b"\r\n\r\n"])
def test_a_checkpoint_that_an_editor_has_saved_opens_and_grows(serve, path, line_end, last_end):
    provider = serve(answer)
    provider.client().map(PROMPTS[:3], checkpoint=path)
    edited = codecs.BOM_UTF8 + line_end.join(path.read_bytes().splitlines()) + line_end * last_end
    path.write_bytes(edited)
    for _ in range(2):
        assert texts(provider.client().map(PROMPTS, checkpoint=path)) == ANSWERS
    assert sent(provider) == list(range(6)) and path.read_bytes().startswith(edited)


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda data: data[:40] + b"\n" + data, "line 1 .* not JSON"),
        (lambda data: data[:-9] + b"\n", "line 2 .* not JSON"),
        (lambda data: data.replace(b"answer", b"\xff", 1), "line 1 .* not JSON"),
        (lambda data: data.replace(b'"blocks"', b'"b"'), "line 1 .* 'blocks' is missing"),
        (lambda data: data.replace(b'"version":1', b'"version":99', 1), "upgrade streamfold"),
        (lambda data: data + b"[" * 100_000 + b"\n", "line 3 .* not JSON"),
        (lambda data: data[:-3] + b',"extra":{"a":%b}}}\n' % (b"[" * 700 + b"]" * 700), "line 2 .* deeply"),
        (lambda data: data.replace(b"\n", b""), "line 1 .* not JSON"),
        (lambda data: data.replace(b"\n", b" ")[:-9], "line 1 .* not JSON"),
        (lambda data: data[: data.index(b"\n")] + b"{", "line 1 .* not JSON"),
        (lambda data: data + data[: data.index(b'{"type":"response"')] + data.split(b"\n")[0], "line 3"),
        (lambda data: data[:-30] + b"\0" + data[-29:-1], "line 2 .* not JSON"),
        (lambda data: data[:-9].replace(b"\n", b"\r") + b"\r", "line 2 .* not JSON"),
        (lambda data: data + b"a note of mine", "line 3 .* not JSON"),
        (lambda data: data.decode().encode("utf-16"), "line 1 .* not JSON"),
        (lambda data: b"id,text", "line 1"),
        (lambda data: b'{"text": "my only copy"}', "line 1"),
    ],
)
def test_a_damaged_checkpoint_is_an_error_and_is_left_as_it_is(serve, path, damage, problem):
    provider = serve(answer)
    provider.client().map(PROMPTS[:2], checkpoint=path)
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(sf.SavedDataError, match=problem):
        provider.client().map(PROMPTS, checkpoint=path)
    assert path.read_bytes() == damaged and sent(provider) == [0, 1]


def test_a_checkpoint_in_use_or_at_a_wrong_path_is_refused(serve, path):
    stalled, provider = serve(Stall()), serve(answer)
    first = in_thread(lambda: stalled.client().map(PROMPTS[:1], checkpoint=path, max_retries=0))
    eventually(lambda: stalled.requests)
    for wrong, problem in (
        (path, "in use"),
        (path.parent, "cannot open"),
        (path / "a", "cannot open"),
        (3, "path"),
    ):
        with pytest.raises(sf.ConfigError, match=problem):
            provider.client().map(PROMPTS, checkpoint=wrong)
    assert path.read_bytes() == b"" and sent(provider) == []
    stalled.drop_connections()
    first.result()
    assert texts(provider.client().map(PROMPTS, checkpoint=path)) == ANSWERS


def test_the_committed_sample_of_version_1_opens(serve, path):
    """Never edit the sample. If this fails because requests changed, every user's rows are asked anew."""
    shutil.copy(DATA / "saved" / "checkpoint-1.jsonl", path)
    provider = serve("Asked anew")
    responses = provider.client().map(PROMPTS[:3], checkpoint=path)
    assert (texts(responses), sent(provider)) == (["answer 0", "Asked anew", "Svar 2 ✓"], [1])
    assert responses[0].usage.output_tokens and responses[0].reasoning == "Hm"


BATCH = """
    import resource, sys, streamfold as sf
    url, path, count, *room = sys.argv[1:]
    sys.dont_write_bytecode = True  # the limit below would cut the cached modules too
    for size in map(int, room):  # the write that passes it is cut short and the next fails, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    client = sf.Client("openai-chat:m", base_url=url)
    try:
        responses = client.map([f"prompt {n}" for n in range(int(count))], concurrency=4, checkpoint=path)
    except sf.SavedDataError as error:
        assert error.responses is client.last_batch and isinstance(error.__cause__, OSError)
        responses = error.responses
        print(error, file=sys.stderr)
    print(*(response.text for response in responses if not response.partial), sep="\\n")
"""


def saved_positions(path):
    return {json.loads(line)["position"] for line in path.read_bytes().split(b"\n")[:-1]}


def test_killing_the_process_at_random_moments_loses_only_the_rows_in_flight(serve, path):
    count, kills, providers = 300, 5, []
    moments = random.Random(14)

    def run_batch(kill_after):
        """Each process has its own provider, so that a request is never counted for the next."""
        providers.append(provider := serve(lambda request: Reply(answer(request), pace=0.001)))
        saved = saved_positions(path)
        with start_python(BATCH, provider.url, path, str(count)) as process:
            if kill_after:
                eventually(lambda: len(provider.requests) >= kill_after)
                process.kill()
            out, _ = process.communicate()
        assert not saved & set(map(number_of, provider.requests))
        return out.splitlines()

    path.touch()
    for _ in range(kills):
        assert run_batch(kill_after=moments.randint(1, 20)) == []
    assert run_batch(kill_after=None) == [f"answer {number}" for number in range(count)]
    assert count < sum(len(provider.requests) for provider in providers) <= count + kills * 4


def test_a_full_disk_stops_the_batch_and_loses_no_response(serve, path):
    provider = serve(answer)
    out, err = start_python(BATCH, provider.url, path, "100", "5000").communicate()
    assert re.match(f"cannot write to the checkpoint {re.escape(str(path))}: .*client.last_batch", err)
    saved = saved_positions(path)
    assert {f"answer {number}" for number in saved} < set(out.splitlines())
    assert len(provider.requests) <= len(saved) + 5
    out, err = start_python(BATCH, provider.url, path, "100").communicate()
    assert (len(out.splitlines()), err) == (100, "")
    assert all(Counter(map(number_of, provider.requests))[number] == 1 for number in saved)
