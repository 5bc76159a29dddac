"""Unknown keywords, and what to use in their place."""

from __future__ import annotations

from difflib import get_close_matches

#: The keywords of `Client` that no call takes.
CLIENT_OPTIONS = (
    "model api_key base_url region project host headers retry timeouts limits on_status allow_partial "
    "session fallbacks failover rate think_tags"
)
#: Advice, and the names that get it. Most are those of the official SDKs and litellm.
_ADVICE = {
    "it is an option of the client, so use client.with_options({name}=...)": CLIENT_OPTIONS,
    "pass it with each call, as in client.stream(...)": "messages continue_from",
    "only client.run(...) and a chat take it": "max_turns parallel_tools before_turn on_tool_error",
    "only client.run(...) and chat.proceed(...) take it": "decisions",
    "only client.map(...) takes it": "concurrency progress on_result checkpoint",
    "only client.chat(...) takes it": "when_full max_input_tokens",
    "leave it out: client.stream(...) streams, and client.complete(...) waits": "stream",
    "leave it out: the usage is always asked for": "stream_options",
    "an answer has one choice, so use client.map([prompt] * n)": "n candidate_count",
    "give the conversation as the first argument": "input contents prompt",
    "give client.chat(...) the history as messages=": "history",
    "pass its fields as keywords, such as system= and max_tokens=": "config generation_config",
    "use system=": "instructions system_instruction system_prompt",
    "use max_tokens=": "max_output_tokens max_completion_tokens max_new_tokens num_predict",
    "use stop=": "stop_sequences",
    "use seed=": "random_seed",
    "give client.run(...) max_turns=": "max_iterations max_steps",
    "nothing is stored at the host, so use client.chat(), or append the Response to the messages": (
        "previous_response_id previous_interaction_id conversation"
    ),
    "pass extra_body={{'text': {{'verbosity': ...}}}}, or for Chat {{'verbosity': ...}}": "verbosity",
    "use reasoning= with a word such as 'high', or a token budget": "reasoning_effort thinking "
    "thinking_config thinking_budget think effort",
    "use schema=": "response_format text_format output_format response_schema response_json_schema "
    "response_model response_mime_type json_schema format",
    "use schema= for its format, and reasoning= for its effort": "output_config",
    "use tools=": "functions",
    "use tool_choice=": "function_call tool_config",
    "give the count as logprobs=": "top_logprobs response_logprobs",
    "use cache=True": "cache_control",
    "use extra_headers={{'anthropic-beta': ...}}": "betas",
    "give the client timeouts=Timeouts(total=...)": "timeout request_timeout",
    "give the client retry=Retry(max_retries=...)": "num_retries retries",
    "give the client rate=Rate(requests=..., tokens=...)": "rpm tpm rate_limiter",
    "use spend_limit=SpendLimit(cost=...)": "max_budget budget usage_limits",
    "give the client base_url=": "api_base azure_endpoint",
    "put it in the query of the client's base_url=": "api_version default_query extra_query",
    "give the client headers=": "default_headers organization",
    "give the client api_key=": "auth_token azure_ad_token_provider",
    "give the client region=": "location aws_region aws_region_name",
    "give the client a requests.Session as session=": "http_client http_options proxies",
    "it is a host's own field, so pass extra_body={{{name!r}: ...}}": "top_k top_a min_p typical_p "
    "frequency_penalty presence_penalty repetition_penalty logit_bias parallel_tool_calls user metadata "
    "store service_tier safety_settings include text modalities prediction "
    "min_tokens max_tool_calls prompt_cache_key",
}
_BY_NAME = {name: advice for advice, names in _ADVICE.items() for name in names.split()}
#: Above the 0.8 of two samplers such as top_n and top_p.
_LIKE_A_TYPO = 0.82


def advice_for(name: str, known: tuple[str, ...]) -> str:
    if name in _BY_NAME:
        return _BY_NAME[name].format(name=name)
    for close in get_close_matches(name, [*known, *_BY_NAME], n=1, cutoff=_LIKE_A_TYPO):
        return f"did you mean {close}?" + ("" if close in known else f" If so, {advice_for(close, known)}")
    return f"pass a host's own field as extra_body={{{name!r}: ...}}, or use one of {', '.join(known)}"
