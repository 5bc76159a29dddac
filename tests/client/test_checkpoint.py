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
import requests
from support import DATA, eventually, in_thread, run_python, start_python, windows_lacks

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


def session_with(**settings):
    session = requests.Session()
    for name, values in settings.items():
        getattr(session, name).update(values)
    return session


def client_at(provider, model="openai-chat:scripted", url="{}", **options):
    return sf.Client(model, **{"api_key": "first-key", "base_url": url.format(provider.url), **options})


def asks_again(provider, path, client, prompt="Hi", **options):
    provider.requests.clear()
    [row] = client.map([prompt], checkpoint=path, **options)
    assert not row.error
    return bool(provider.requests)


ROUTING_HEADERS = [
    *("x-portkey-provider", "x-portkey-config", "x-portkey-virtual-key", "helicone-target-url"),
    *("x-author", "x-design", "x-max-tokens", "x-monkey", "x-api-key-alias"),
]
CREDENTIAL_HEADERS = [
    *("Authorization", "X-Api-Key", "x-portkey-api-key", "Helicone-Auth", "Cookie", "x-token", "apiKey"),
    *("cf-aig-authorization", "Ocp-Apim-Subscription-Key", "CF-Access-Client-Secret", "x-accessToken"),
]


@pytest.mark.parametrize("name", ROUTING_HEADERS + CREDENTIAL_HEADERS)
def test_a_changed_header_or_parameter_asks_again_unless_it_is_a_credential(serve, path, name):
    provider = serve("Whole")
    assert asks_again(provider, path, client_at(provider, headers={name: "first"}))
    for client, options in [
        (client_at(provider, headers={name: "a"}), {}),
        (client_at(provider), {"extra_headers": {name: "b"}}),
        (client_at(provider, session=session_with(headers={name: b"c"})), {}),
        (client_at(provider, session=session_with(params={name: "d"})), {}),
        (client_at(provider, url=f"{{}}?{name}=e"), {}),
    ]:
        assert asks_again(provider, path, client, **options) == (name in ROUTING_HEADERS)


def test_a_changed_model_host_or_address_asks_again(serve, path):
    class Own(type(sf.Host.named("openai-chat").adapter)):
        pass

    provider = serve("Whole")
    changes = [
        {},
        {"model": "openai-chat:other"},
        {"model": "vllm:scripted"},
        {"model": "gemini:scripted"},
        {"think_tags": True},
        {"think_tags": "open"},
        {"base_url": provider.url.replace("127.0.0.1", "localhost")},
        {"url": "{}/deployments/a"},
        {"url": "{}?api-version=1"},
        {"url": "{}?api-version=2"},
        {"host": sf.Host("own")},
        {"host": sf.Host("own", "anthropic")},
        {"host": sf.Host("own", Own())},
        {"host": sf.Host("own", "gemini")},
        {"host": sf.Host("own", "gemini", cumulative_text=True)},
        {"host": sf.Host.named("openai-chat", cap_field="max_tokens")},
        {"host": sf.Host.named("openai-chat", rules={"developer_role": False})},
        *({"model": "vertex:m", "region": region, "project": name} for region, name in ("ab", "ac", "dc")),
    ]
    for is_new in (True, False):
        for change in changes:
            assert asks_again(provider, path, client_at(provider, **change)) == is_new, change


def test_a_changed_prompt_or_option_asks_again(serve, path):
    provider, tool = serve("{}"), sf.Tool("look")
    turn = sf.Response([sf.Text("Yes")], finish_reason="stop")
    changes = [
        *({name: 1} for name in ("temperature", "top_p", "max_tokens", "seed", "logprobs")),
        *({name: 0} for name in ("temperature", "seed", "logprobs")),
        *({name: "Hi"} for name in ("system", "stop", "prompt")),
        {"reasoning": "low"},
        {"cache": True},
        {"extra_body": {"top_k": 1}},
        *(
            {"schema": {"type": "object", "properties": {name: {} for name in names}}}
            for names in ("ab", "ba")
        ),
        *({"tools": [each]} for each in (tool, sf.Tool("look", "Up"), sf.Tool("look", strict=False))),
        {"tools": [tool], "tool_choice": "look"},
        *({"prompt": sf.Message("user", [sf.Document(text, filename="a.txt")])} for text in (b"a", b"b")),
        {"prompt": sf.Message("user", "Hi", name="Ann")},
        {"prompt": ["Hi", turn, "Go on"]},
        {"prompt": ["Hi", sf.Response([sf.Text("No")], finish_reason="stop"), "Go on"]},
    ]
    for is_new in (True, False):
        for change in changes:
            assert asks_again(provider, path, provider.client(), **change) == is_new, change


def test_how_a_row_is_sent_does_not_ask_again_and_the_file_holds_no_secret(serve, path):
    provider, moved = serve("Whole"), serve("Whole")

    def ask(server, seconds, tool, **settings):
        turn = sf.Response([sf.Text("Yes")], finish_reason="stop", duration=seconds)
        options = {"tools": [tool], "max_retries": seconds, "on_event": lambda event: None}
        return asks_again(server, path, client_at(server, **settings), ["my prompt", turn, "Go"], **options)

    assert ask(provider, 1, sf.Tool("look"))
    for settings in [
        {"api_key": lambda: "second-key"},
        {"url": "{}?key=second-key"},
        {"base_url": moved.url.replace("//", "//user:second-key@")},
        {"session": session_with(cookies={"id": "a"}, headers={"user-agent": "a", "x-removed": None})},
        {"timeouts": sf.Timeouts(total=9), "retry": sf.Retry(1), "resume": True, "on_status": print},
        {"host": sf.Host.named("openai-chat", key_env="OTHER_KEY"), "think_tags": False},
    ]:
        assert not ask(moved, 2, sf.Tool("look", function=print, timeout=3), **settings), settings
    serve(ErrorReply(401, "Bad key scripted-key")).client().map(PROMPTS, checkpoint=path)
    saved = path.read_text()
    assert "Bad key" in saved and not re.search("scripted-key|first-key|my prompt|prompt 0", saved)


def test_a_release_that_changes_a_built_in_host_does_not_ask_again(serve, path):
    code = """
        import sys, streamfold as sf
        from streamfold._providers.host_table import HOST_TABLE

        path, url, seed_field = sys.argv[1:]
        HOST_TABLE["vllm"].update(base_url=url, rules={"seed_field": seed_field})
        print(sf.Client("vllm:m").map(["Hi"], seed=1, checkpoint=path)[0].text)
    """
    provider = serve("Paid for", "Asked anew")
    assert run_python(code, path, provider.url, "seed").strip() == "Paid for"
    moved = provider.url.replace("127.0.0.1", "localhost") + "/v2"
    assert run_python(code, path, moved, "random_seed", fresh=True).strip() == "Paid for"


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


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({"headers": {"authorization": "Bearer new", "x-portkey-api-key": "new"}, "url": "{}?key=new"}, True),
        ({"session": session_with(headers={"helicone-auth": "new"})}, True),
        ({"headers": {"x-portkey-provider": "groq"}}, False),
        ({"session": session_with(headers={"x-route": "groq"})}, False),
        ({"session": session_with(params={"api-version": "2"})}, False),
        ({"url": "{}?api-version=2"}, False),
        ({"think_tags": True}, False),
    ],
)
def test_a_row_of_version_1_counts_unless_its_key_ignored_something_in_use(serve, path, settings, counts):
    shutil.copy(DATA / "saved" / "checkpoint-1.jsonl", path)
    provider = serve("Asked anew")
    for _ in range(2):
        rows = client_at(provider, **settings).map(PROMPTS[:1] * 2, checkpoint=path)
        assert texts(rows) == ["answer 0" if counts else "Asked anew", "Asked anew"]
    assert len(provider.requests) == (1 if counts else 2)


def map_the_sample_of_version_2(provider, path):
    call = sf.ToolCall("call_1", "look", "{}")
    earlier = sf.Response([sf.Reasoning("Hm"), call], finish_reason="tool_calls", host="vllm")
    files = [sf.Document(b"a,b", filename="a.csv"), sf.Image(b"\x89PNG\r\n\x1a\n")]
    prompts = [
        "Blåbær ✓",
        "Blåbær ✓",
        [sf.Message("user", ["Read", *files]), earlier, sf.ToolResult(call, "5")],
    ]
    host = sf.Host.named("vllm", include_usage=False, rules={"developer_role": True})
    client = client_at(
        provider, "m", "{}?api-version=1", host=host, think_tags=True, headers={"X-Route": "a"}
    )
    options = {"system": "Be brief", "tools": [sf.Tool("look", "Up")], "temperature": 0.5, "stop": "END"}
    return client.map(prompts, checkpoint=path, concurrency=1, **options)


def test_the_committed_sample_of_version_2_opens(serve, path):
    """Never edit the sample. If this fails because keys changed, every user's rows are asked anew."""
    shutil.copy(DATA / "saved" / "checkpoint-2.jsonl", path)
    provider = serve("Asked anew")
    assert texts(map_the_sample_of_version_2(provider, path)) == ["One", "Two", "Svar ✓"]
    assert provider.requests == []


def test_a_new_row_has_version_2_and_the_same_key_in_every_process(serve, path):
    serve("Whole").client().map(["Hi"], checkpoint=path)
    row = json.loads(path.read_bytes())
    assert (row["version"], row["key"]) == (2, "27ec1f066fe1793e264dec4d385f7b80-1")


BATCH = """
    import sys, streamfold as sf
    url, path, count, *room = sys.argv[1:]
    sys.dont_write_bytecode = True  # the limit below would cut the cached modules too
    for size in map(int, room):  # the write that passes it is cut short and the next fails, as on a full disk
        import resource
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


def test_killing_the_process_at_random_moments_loses_only_the_rows_in_flight(serve, path, soak):
    count, kills, providers = (300, 5, []) if soak else (200, 3, [])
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


@windows_lacks("limit on a file's size")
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
