"""A prompt as a Responses request."""

from __future__ import annotations

import attrs

from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Cure, Endpoint, HttpRequest
from ..host_table import HOST_TABLE
from ..request.changes import may_add, note_no_seed
from ..request.dialects import function_for, schema_format_for
from ..request.history import prepare
from ..request.makers import cap_for
from ..request.refusals import NO_STREAMING, REFUSES_STREAMING
from ..request.tools import with_fitting_tools
from .items import ItemWriter

_RAISE_CAP = Cure("raise_cap", "raising the output cap to the host's minimum", remember=True)
#: By a pattern of the host's error message.
CURES = {r"integer below minimum value": _RAISE_CAP, REFUSES_STREAMING: NO_STREAMING}
_SMALLEST_CAP = 16


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    if prompt.stop:
        raise endpoint.cannot("stop", "Responses has no stop sequences; the openai-chat host has")
    if prompt.reasoning_budget:
        raise endpoint.cannot("a reasoning budget", 'use an effort word, such as reasoning="high"')
    note_no_seed(prompt)
    prompt = with_fitting_tools(endpoint, prompt)
    writer = ItemWriter(endpoint, prompt)
    items = writer.write(prepare(prompt.messages, endpoint, r"[\w-]{1,64}", marks=endpoint.host.rules.marks))
    reasons = prompt.reasoning not in (None, "none")
    # OpenAI sends encrypted reasoning unasked, but xAI and Bedrock do not.
    encrypts = (reasons or writer.met_bare_reasoning) and may_add(prompt, "include", "encrypted_content")
    include = ["reasoning.encrypted_content"] if encrypts else []
    include += [] if prompt.logprobs is None else ["message.output_text.logprobs"]
    prompt = _with_our_includes(prompt, include)
    choice, schema = prompt.tool_choice, schema_format_for(endpoint, prompt)
    summary = "auto" if reasons and may_add(prompt, "reasoning.summary") else None
    # These are known to keep an answer unless they are told not to, whatever a refusal says.
    stores = endpoint.host.cloud or endpoint.base_url == HOST_TABLE["openai"]["base_url"]
    body = without_none(
        model=endpoint.model,
        input=items,
        stream=NO_STREAMING.name not in prompt.cures or bool(prompt.extra_body.get("background")),
        store=False if stores or may_add(prompt, "store") else None,
        tools=[_tool(endpoint, prompt, tool) for tool in prompt.tools] or None,
        tool_choice={"type": "function", "name": choice.name} if isinstance(choice, Tool) else choice,
        text=None if schema is None else {"format": {"type": "json_schema", **schema}},
        max_output_tokens=_cap(endpoint, prompt),
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        reasoning=without_none(effort=prompt.reasoning, summary=summary) or None,
        include=include or None,
        top_logprobs=prompt.logprobs or None,
    )
    url = endpoint.url("/responses")
    return HttpRequest.from_json(url, endpoint.key_header(), body, prompt, ("max_output_tokens",))


def _tool(endpoint: Endpoint, prompt: Prompt, tool: Tool | Json) -> Json:
    if not isinstance(tool, Tool):
        return tool
    # Left out, `strict` may mean true.
    strict = {"strict": bool(tool.strict)} if tool.strict is not None or may_add(prompt, "strict") else {}
    return {"type": "function", **function_for(endpoint, tool), **strict, **tool.extra}


def _cap(endpoint: Endpoint, prompt: Prompt) -> int | None:
    has_minimum = endpoint.host.rules.minimum_cap and not endpoint.is_compatible_server
    if prompt.max_tokens and (has_minimum or _RAISE_CAP.name in prompt.cures):
        return max(prompt.max_tokens, _SMALLEST_CAP)
    return cap_for(endpoint, prompt)


def _with_our_includes(prompt: Prompt, ours: list[str]) -> Prompt:
    """A list in `extra_body` replaces ours. This one must add to it, or reasoning is lost."""
    theirs = prompt.extra_body.get("include")
    if not isinstance(theirs, list):
        return prompt
    both = [*(entry for entry in ours if entry not in theirs), *theirs]
    return attrs.evolve(prompt, extra_body={**prompt.extra_body, "include": both})
