"""What goes out for each option, in each format."""

import pytest

import streamfold as sf
from streamfold.testing import Reply

PNG = b"\x89PNG\r\n\x1a\n"
PNG_64, PDF_64 = "iVBORw0KGgo=", "JVBERg=="
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Look it up", "parameters": PARAMETERS}


@pytest.fixture
def sent(serve):
    def send(host, messages="Hi", client=None, **options):
        provider = serve(Reply("Ok"))
        provider.client(host, **(client or {})).complete(messages, **options)
        return provider.requests[0]

    return send


def test_a_bare_request_holds_nothing_that_was_not_given(sent, wire):
    request, user = sent(wire), {"role": "user", "content": "Hi"}
    head = {"model": "scripted", "stream": True}
    assert (request.path, request.json) == {
        "bedrock-converse": (
            "/model/scripted/converse-stream",
            {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]},
        ),
        "openai-chat": (
            "/chat/completions",
            {**head, "messages": [user], "stream_options": {"include_usage": True}},
        ),
        "openai-responses": ("/responses", {**head, "input": [user], "store": False}),
        "anthropic": (
            "/v1/messages",
            {
                **head,
                "messages": [{**user, "content": [{"type": "text", "text": "Hi"}]}],
                "max_tokens": 32000,
            },
        ),
        "gemini": (
            "/v1beta/models/scripted:streamGenerateContent?alt=sse",
            {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
        ),
        "gemini-interactions": (
            "/v1/interactions",
            {
                **head,
                "input": [{"type": "user_input", "content": [{"type": "text", "text": "Hi"}]}],
                "store": False,
            },
        ),
    }[wire]
    header = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(wire.split("-")[0], "authorization")
    assert request.headers[header].removeprefix("Bearer ") == "scripted-key"


FULL = {
    "openai-chat": {
        "messages": [
            {"role": "system", "content": "Be brief"},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Look"},
                    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG_64}"}},
                    {
                        "type": "file",
                        "file": {
                            "filename": "document.pdf",
                            "file_data": f"data:application/pdf;base64,{PDF_64}",
                        },
                    },
                ],
            },
        ],
        "tools": [{"type": "function", "function": WEATHER}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "max_tokens": 99,
        "temperature": 0,
        "top_p": 0.5,
        "reasoning_effort": "high",
    },
    "openai-responses": {
        "input": [
            {"role": "system", "content": "Be brief"},
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Look"},
                    {"type": "input_image", "image_url": f"data:image/png;base64,{PNG_64}", "detail": "auto"},
                    {
                        "type": "input_file",
                        "filename": "document.pdf",
                        "file_data": f"data:application/pdf;base64,{PDF_64}",
                    },
                ],
            },
        ],
        "tools": [{"type": "function", **WEATHER, "strict": False}],
        "tool_choice": {"type": "function", "name": "weather"},
        "max_output_tokens": 99,
        "temperature": 0,
        "top_p": 0.5,
        "reasoning": {"effort": "high", "summary": "auto"},
    },
    "anthropic": {
        "system": "Be brief",
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Look"},
                    {
                        "type": "image",
                        "source": {"type": "base64", "media_type": "image/png", "data": PNG_64},
                    },
                    {
                        "type": "document",
                        "source": {"type": "base64", "media_type": "application/pdf", "data": PDF_64},
                    },
                ],
            }
        ],
        "tools": [{"name": "weather", "description": "Look it up", "input_schema": PARAMETERS}],
        "tool_choice": {"type": "tool", "name": "weather"},
        "max_tokens": 99,
        "temperature": 0,
        "top_p": 0.5,
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "high"},
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be brief"}]},
        "contents": [
            {
                "role": "user",
                "parts": [
                    {"text": "Look"},
                    {"inlineData": {"mimeType": "image/png", "data": PNG_64}},
                    {"inlineData": {"mimeType": "application/pdf", "data": PDF_64}},
                ],
            }
        ],
        "tools": [
            {
                "functionDeclarations": [
                    {"name": "weather", "description": "Look it up", "parametersJsonSchema": PARAMETERS}
                ]
            }
        ],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["weather"]}},
        "generationConfig": {
            "maxOutputTokens": 99,
            "temperature": 0,
            "topP": 0.5,
            "thinkingConfig": {"includeThoughts": True, "thinkingLevel": "HIGH"},
        },
    },
    "gemini-interactions": {
        "system_instruction": "Be brief",
        "input": [
            {
                "type": "user_input",
                "content": [
                    {"type": "text", "text": "Look"},
                    {"type": "image", "mime_type": "image/png", "data": PNG_64},
                    {"type": "document", "mime_type": "application/pdf", "data": PDF_64},
                ],
            }
        ],
        "tools": [{"type": "function", **WEATHER}],
        "generation_config": {
            "max_output_tokens": 99,
            "temperature": 0,
            "top_p": 0.5,
            "thinking_level": "high",
            "thinking_summaries": "auto",
            "tool_choice": {"allowed_tools": {"mode": "any", "tools": ["weather"]}},
        },
    },
    "bedrock-converse": {
        "system": [{"text": "Be brief"}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"text": "Look"},
                    {"image": {"format": "png", "source": {"bytes": PNG_64}}},
                    {"document": {"format": "pdf", "name": "document", "source": {"bytes": PDF_64}}},
                ],
            }
        ],
        "toolConfig": {
            "tools": [
                {
                    "toolSpec": {
                        "name": "weather",
                        "description": "Look it up",
                        "inputSchema": {"json": PARAMETERS},
                    }
                }
            ],
            "toolChoice": {"tool": {"name": "weather"}},
        },
        "inferenceConfig": {"maxTokens": 99, "temperature": 0, "topP": 0.5},
        "outputConfig": {"effort": "high"},
    },
}


@pytest.mark.parametrize("as_dicts", [False, True])
def test_every_option_is_sent_in_the_formats_own_field(sent, wire, as_dicts):
    message = sf.Message("user", ["Look", sf.Image(PNG), sf.Document(b"%PDF")])
    chat = FULL["openai-chat"]
    given = {"messages": [message], "system": "Be brief", "tools": [WEATHER], "tool_choice": "weather"}
    if as_dicts:
        given = {name: chat[name] for name in ("messages", "tools", "tool_choice")}
    body = sent(wire, **given, max_tokens=99, temperature=0, top_p=0.5, reasoning="high").json
    assert {name: body[name] for name in FULL[wire]} == FULL[wire]


@pytest.mark.parametrize(
    ("host", "options", "part"),
    [
        ("openai-chat", {"stop": "END"}, {"stop": ["END"]}),
        ("anthropic", {"stop": ["a", "b"]}, {"stop_sequences": ["a", "b"]}),
        (
            "gemini",
            {"stop": "END", "reasoning": 0},
            {"generationConfig": {"stopSequences": ["END"], "thinkingConfig": {"thinkingBudget": 0}}},
        ),
        ("anthropic", {"reasoning": 2048}, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic", {"tools": [WEATHER], "tool_choice": "required"}, {"tool_choice": {"type": "any"}}),
        ("openrouter", {"reasoning": 2000}, {"reasoning": {"max_tokens": 2000}}),
        ("cerebras", {"max_tokens": 5}, {"max_completion_tokens": 5, "max_tokens": None}),
        ("deepseek", {"max_tokens": 5}, {"max_completion_tokens": None, "max_tokens": 5}),
        ("mistral", {}, {"stream_options": None}),
        ("openai", {"tools": [{"type": "web_search"}]}, {"tools": [{"type": "web_search"}]}),
        ("gemini", {"tools": [{"googleSearch": {}}]}, {"tools": [{"googleSearch": {}}]}),
        (
            "gemini",
            {"max_tokens": 5, "extra_body": {"generationConfig": {"seed": 1}}},
            {"generationConfig": {"maxOutputTokens": 5, "seed": 1}},
        ),
        ("openai-chat", {"extra_body": {"stream_options": None}}, {"stream_options": None}),
    ],
)
def test_a_host_gets_an_option_in_its_own_way(sent, host, options, part):
    body = sent(host, **options).json
    assert {name: body.get(name) for name in part} == part


def test_anthropics_version_follows_the_sampling_keys(sent):
    assert sent("anthropic").headers["anthropic-version"] == "2026-10-21"
    assert sent("anthropic", temperature=1).headers["anthropic-version"] == "2023-06-01"
    assert (
        sent("anthropic", extra_headers={"Anthropic-Version": "mine"}).headers["anthropic-version"] == "mine"
    )


@pytest.mark.parametrize(
    ("host", "options", "said"),
    [
        ("openai", {"stop": "x"}, "no stop sequences"),
        ("openai", {"reasoning": 2000}, "effort word"),
        ("groq", {"reasoning": 2000}, "effort word"),
        ("anthropic", {"reasoning": 2000, "max_tokens": 2000}, "below max_tokens"),
        ("anthropic", {"reasoning": "minimal"}, "lowest effort"),
        ("azure", {"messages": sf.Message("user", sf.Document(b"%PDF"))}, "a PDF"),
        ("openai-chat", {"messages": sf.Message("user", sf.Document("https://files.test/a.pdf"))}, "by URL"),
        ("gemini", {"messages": sf.Message("user", sf.Image("https://files.test/picture"))}, "media_type"),
    ],
)
def test_what_a_format_cannot_express_is_refused_at_once(serve, host, options, said):
    with pytest.raises(sf.ConfigError, match=said):
        serve().client(host).stream(**{"messages": "Hi", **options})
