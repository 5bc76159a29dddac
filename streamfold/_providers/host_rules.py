"""The ways in which hosts of one format differ from each other."""

from __future__ import annotations

from typing import Literal

import attrs

from .._vocabulary.pickling import with_pickle_defaults


@with_pickle_defaults
@attrs.frozen(kw_only=True)
class HostRules:
    """The `rules` of a row in `host_table.py`. The defaults suit an unknown server."""

    # These are fields of `Host` too, and are described there.
    cap_field: str = "max_tokens"
    include_usage: bool = True
    call_id_pattern: str = r"[\w-]{1,40}"
    required_reasoning_field: str | None = None
    openrouter_extensions: bool = False
    accepts_schema: bool = True
    accepts_pdf: bool = True
    cumulative_text: bool = False

    #: The path that the vendor's SDK adds to the value of `base_url_env`.
    env_base_path: str = ""
    #: Pairs of a header and the variable that holds its value.
    header_env: tuple[tuple[str, str], ...] = ()
    #: The variable that holds further headers, one `Name: value` a line.
    custom_headers_env: str | None = None
    #: Chat and Responses: the keys that a content part may carry beside its own.
    marks: tuple[str, ...] = ()
    #: Chat and Anthropic: a system message may come after other turns.
    later_system: bool = True
    #: Responses: it refuses an output cap under 16.
    minimum_cap: bool = False
    #: Gemini: built-in tools beside functions need `includeServerSideToolInvocations`.
    mixed_tools_flag: bool = True
    #: It takes a schema and tools in one request.
    schema_with_tools: bool = True
    #: It may hold the model to a schema from the first token, as vLLM and Ollama do, so that it cannot call.
    schema_silences_tools: bool = True

    #: It has Responses' background mode, so a cut stream can be reconnected.
    background: bool = False
    #: That mode works only if the caller lets it store the answer.
    background_needs_store: bool = False
    #: How it is told to go on from a last assistant message: by that alone, or by one of these two keys.
    prefill: Literal["plain", "prefix", "continue_final_message"] | None = None
    #: Its answer begins with the prefill.
    prefill_echo: bool = False
    #: What a Chat prefill needs in place of the base URL's "/v1".
    prefill_path: str = ""

    # The rest is for the Chat format.

    #: It has the role "system". Elsewhere such a message goes as the user's.
    system_role: bool = True
    #: It has the role "developer". Elsewhere such a message goes as "system".
    developer_role: bool = False
    #: A message may have a `name`.
    message_names: bool = True
    #: The fields that may hold an earlier turn's reasoning. "content" stands for a `thinking` part.
    reasoning_fields: tuple[str, ...] = ("reasoning_content", "reasoning")
    #: A user message may come straight after a tool message.
    user_after_tool: bool = True
    #: Two user messages, or two assistant messages, may be neighbours, and the assistant may speak first.
    repeated_roles: bool = True
    #: An assistant message may be last as it is. Otherwise it goes as a `prefix` to go on from.
    assistant_last: bool = True
    #: The type of the content part that holds a PDF.
    pdf_part: Literal["file", "document_url"] = "file"
    #: It streams an answer that has a schema. Otherwise that answer is asked for whole.
    streams_schema: bool = True
    #: It has the `response_format` "json_object", for when it takes no schema.
    json_mode: bool = True
    #: The key that turns reasoning off.
    reasoning_switch: Literal["reasoning_effort", "thinking"] = "reasoning_effort"
    #: The key that takes the number of alternatives for a token, or `None` if it has no logprobs.
    logprobs_field: Literal["top_logprobs", "logprobs"] | None = "top_logprobs"
    seed_field: str = "seed"
    #: It caches only the requests that have a `prompt_cache_key`.
    needs_cache_key: bool = False
