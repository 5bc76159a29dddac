"""Each contender takes a format and a base URL, and returns a function that streams one answer's text.

The function returns the whole text, or an iterator over it if the contender's name ends in `_texts`.
"""

import json
import os
import warnings

MESSAGES = [{"role": "user", "content": "Why is the sky blue?"}]
KEY = "benchmark-key"

BARE_TEXT = {
    "openai-chat": lambda event: event["choices"] and event["choices"][0]["delta"].get("content"),
    "openai-responses": lambda event: event["type"] == "response.output_text.delta" and event["delta"],
    "anthropic": lambda event: event["type"] == "content_block_delta" and event["delta"]["text"],
    "gemini": lambda event: event["candidates"][0]["content"]["parts"][0]["text"],
}


def bare_loop(wire, url):
    """The least that works: no timeouts, no retries, no checks and no typed chunks.

    Of the public calls that return text as it arrives, `read_chunked` is the fastest, ahead of `read1` and
    `iter_content`. `raw_decode` on text is faster than `json.loads`.
    """
    import requests

    session, text_of = requests.Session(), BARE_TEXT[wire]
    decode = json.JSONDecoder().raw_decode

    def read():
        texts, rest = [], b""
        with session.post(url, json={"messages": MESSAGES}, stream=True) as response:
            for piece in response.raw.read_chunked():
                *lines, rest = (rest + piece).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {") and (text := text_of(decode(line.decode(), 6)[0])):
                        texts.append(text)
        return "".join(texts)

    return read


def streamfold_client(wire, url):
    import streamfold

    client = streamfold.Client(f"{wire}:m", base_url=url, api_key=KEY)

    def read():
        stream = client.stream(MESSAGES)
        for _ in stream.iter_text():
            pass
        return stream.result().text

    return read


def streamfold_texts(wire, url):
    import streamfold

    client = streamfold.Client(f"{wire}:m", base_url=url, api_key=KEY)
    return lambda: client.stream(MESSAGES).iter_text()


def official_client(wire, url):
    if wire == "gemini":
        from google import genai

        return genai.Client(api_key=KEY, vertexai=False, http_options={"base_url": url})
    if wire == "anthropic":
        from anthropic import Anthropic

        return Anthropic(api_key=KEY, base_url=url)
    from openai import OpenAI

    return OpenAI(api_key=KEY, base_url=url)


def official_texts(wire, url):
    client = official_client(wire, url)

    def chat():
        chunks = client.chat.completions.create(model="m", messages=MESSAGES, stream=True)
        return (chunk.choices[0].delta.content for chunk in chunks if chunk.choices)

    def responses():
        events = client.responses.create(model="m", input=MESSAGES, stream=True)
        return (event.delta for event in events if event.type == "response.output_text.delta")

    def anthropic():
        events = client.messages.create(model="m", messages=MESSAGES, max_tokens=1000, stream=True)
        return (event.delta.text for event in events if event.type == "content_block_delta")

    def gemini():
        chunks = client.models.generate_content_stream(model="m", contents="Why is the sky blue?")
        return (chunk.text for chunk in chunks)

    texts = {"openai-chat": chat, "openai-responses": responses, "anthropic": anthropic, "gemini": gemini}
    return lambda: filter(None, texts[wire]())


def official_raw(wire, url):
    texts = official_texts(wire, url)
    return lambda: "".join(texts())


def official_accumulating(wire, url):
    client = official_client(wire, url)

    def chat():
        with client.chat.completions.stream(model="m", messages=MESSAGES) as stream:
            return stream.get_final_completion().choices[0].message.content

    def responses():
        with client.responses.stream(model="m", input=MESSAGES) as stream:
            return stream.get_final_response().output_text

    def anthropic():
        with client.messages.stream(model="m", messages=MESSAGES, max_tokens=1000) as stream:
            return stream.get_final_text()

    def gemini():
        chunks = client.chats.create(model="m").send_message_stream("Why is the sky blue?")
        return "".join(chunk.text or "" for chunk in chunks)

    return {"openai-chat": chat, "openai-responses": responses, "anthropic": anthropic, "gemini": gemini}[
        wire
    ]


def boto3_client(wire, url):
    import boto3

    client = boto3.client(
        "bedrock-runtime", "us-east-1", endpoint_url=url, aws_access_key_id=KEY, aws_secret_access_key=KEY
    )
    messages = [{"role": "user", "content": [{"text": "Why is the sky blue?"}]}]

    def read():
        events = client.converse_stream(modelId="m", messages=messages)["stream"]
        deltas = (event["contentBlockDelta"] for event in events if "contentBlockDelta" in event)
        return "".join(delta["delta"]["text"] for delta in deltas)

    return read


def litellm_client(wire, url):
    # Without these, importing litellm goes online.
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")
    import litellm

    litellm.suppress_debug_info = True
    warnings.filterwarnings("ignore", "Pydantic serializer warnings")
    prefix = {"openai-chat": "openai", "openai-responses": "openai/responses"}.get(wire, wire)
    # For a model that it does not know, litellm fakes a Responses stream from a whole answer.
    name = "gpt-4o" if wire == "openai-responses" else "m"

    def read():
        chunks = litellm.completion(f"{prefix}/{name}", MESSAGES, stream=True, api_base=url, api_key=KEY)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    return read


def streamfold_async(url):
    from streamfold.aio import AsyncClient

    client = AsyncClient("openai-chat:m", base_url=url, api_key=KEY)
    return lambda: client.stream(MESSAGES).iter_text()


def official_async(url):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(api_key=KEY, base_url=url)

    async def texts():
        async for chunk in await client.chat.completions.create(model="m", messages=MESSAGES, stream=True):
            if chunk.choices and chunk.choices[0].delta.content:
                yield chunk.choices[0].delta.content

    return texts
