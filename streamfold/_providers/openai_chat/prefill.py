"""How the Chat hosts are told that the last message is to be continued."""

from __future__ import annotations

import json
from urllib.parse import urlsplit

import attrs

from ..adapter import Endpoint, HttpRequest


def mark_prefill(endpoint: Endpoint, request: HttpRequest) -> HttpRequest:
    rules, body = endpoint.host.rules, json.loads(request.body)
    if rules.prefill == "prefix":
        body["messages"][-1]["prefix"] = True
    elif rules.prefill == "continue_final_message":
        body.update(continue_final_message=True, add_generation_prompt=False)
    url = urlsplit(request.url)
    if rules.prefill_path:
        root = url.path.removesuffix("/chat/completions").removesuffix("/v1").removesuffix(rules.prefill_path)
        url = url._replace(path=f"{root}{rules.prefill_path}/chat/completions")
    return attrs.evolve(request, url=url.geturl(), body=json.dumps(body, separators=(",", ":")).encode())
