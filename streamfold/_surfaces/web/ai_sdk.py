"""Browser events as the AI SDK's UI message stream."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, get_args

from ..._vocabulary.jsontext import Json, parse_json
from ..._vocabulary.status import Status
from .encoders import Encoder, data_line, describe_early_end

#: From the ids of the calls that wait, and all the calls of their turn: an approval id for each that waits.
ApprovalIds = Callable[[list[str], list[Json]], dict[str, str]]

_PART_KINDS = {"text_delta": "text", "refusal_delta": "text", "reasoning_delta": "reasoning"}
_STATUSES = frozenset(status.type for status in get_args(Status))
_FINISH_REASONS = {
    "stop": "stop",
    "length": "length",
    "tool_calls": "tool-calls",
    "content_filter": "content-filter",
    "refusal": "content-filter",
}


def plain_approval_ids(waiting: list[str], calls: list[Json]) -> dict[str, str]:
    """For a server that keeps the history, and so needs to be told only which call was decided."""
    return {call_id: call_id for call_id in waiting}


class UiMessageEncoder(Encoder):
    """Writes an answer as one assistant message, with a step for each turn.

    Only version 7 of the protocol can take parts back (`can_reset`). For the others, what a restart
    could void is held until the turn has output. Calls are sent whole, when their turn ends.
    """

    headers: ClassVar[Mapping[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}

    def __init__(self, approval_ids: ApprovalIds, *, tool_results: bool, can_reset: bool) -> None:
        super().__init__(tool_results=tool_results)
        self._approval_ids = approval_ids
        self._can_reset = can_reset
        self._held: list[Json] | None = None if can_reset else []
        self._is_draft = False
        self._step_is_open = False
        self._turn_is_over = False
        #: The ids of the open parts, by kind.
        self._open_parts: dict[str, str] = {}
        self._is_resumed = False
        self._part_count = 0
        #: The complete calls of the turn under way, by block index.
        self._calls: dict[int, Json] = {}
        #: The ids of the calls that the browser has, and that have no result yet.
        self._open_calls: list[str] = []
        self._sources: set[str] = set()
        self._sources_before_turn: set[str] = set()

    def _format(self, event: Json, event_id: str | None) -> str:
        lines = [data_line(chunk) for chunk in self._chunks(event)]
        return "".join(lines) + ("data: [DONE]\n\n" if event["type"] == "end" else "")

    def _chunks(self, event: Json) -> Iterator[Json]:
        match event["type"]:
            case "begin":
                yield {"type": "start"}
            case kind if kind in _STATUSES:
                self._is_resumed = self._is_resumed or kind == "resuming"
                yield {"type": "data-status", "data": event, "transient": True}
            case "draft":
                self._is_draft = True
            case "restart":
                self._is_draft = False
                yield from self._restart()
            case "tool_result":
                yield from self._tool_result(event)
            case "end":
                yield from self._end(event)
            case _:
                if self._turn_is_over:
                    yield from self._finish_step()
                if self._held is not None and not _ends_restarts(event, self._is_draft):
                    self._held.append(event)
                else:
                    yield from self._release()
                    yield from self._content(event)

    def _release(self) -> Iterator[Json]:
        held, self._held = self._held or [], None
        for event in held:
            yield from self._content(event)

    def _restart(self) -> Iterator[Json]:
        if self._held is not None:
            self._held.clear()
        elif self._can_reset and self._step_is_open and not self._turn_is_over:
            self._open_parts, self._sources = {}, set(self._sources_before_turn)
            yield {"type": "reset-step"}

    def _content(self, event: Json) -> Iterator[Json]:
        if kind := _PART_KINDS.get(event["type"]):
            yield from self._delta(kind, event["text"])
        elif event["type"] == "block_end":
            block = event["block"]
            if block["type"] == "tool_call" and block["complete"]:
                self._calls[event["index"]] = block
            # Text stays open: hosts begin a block at each citation, which would split the Markdown.
            if block["type"] == "reasoning":
                yield from self._end_parts(keep="text")
        for source in event.get("sources", ()):
            yield from self._source(source["label"], source["link"])
        if event["type"] == "finish":
            yield from self._end_turn([call["id"] for call in event.get("pending", ())])

    def _start_step(self) -> Iterator[Json]:
        if not self._step_is_open:
            self._step_is_open = True
            yield {"type": "start-step"}

    def _finish_step(self) -> Iterator[Json]:
        if self._step_is_open:
            yield {"type": "finish-step"}
        self._step_is_open = self._turn_is_over = False
        self._held = None if self._can_reset else []
        self._sources_before_turn = set(self._sources)

    def _delta(self, kind: str, text: str) -> Iterator[Json]:
        if kind not in self._open_parts:
            # A model that resumes may reason first, and then goes on with the same text, even inside a word.
            yield from self._end_parts(keep="text" if self._is_resumed else None)
            yield from self._start_step()
            self._part_count += 1
            self._open_parts[kind] = f"{kind}-{self._part_count}"
            yield {"type": f"{kind}-start", "id": self._open_parts[kind]}
        yield {"type": f"{kind}-delta", "id": self._open_parts[kind], "delta": text}

    def _end_parts(self, *, keep: str | None = None) -> Iterator[Json]:
        for kind in [kind for kind in self._open_parts if kind != keep]:
            yield {"type": f"{kind}-end", "id": self._open_parts.pop(kind)}

    def _source(self, label: str, link: str | None) -> Iterator[Json]:
        if (link or label) in self._sources:
            return
        self._sources.add(link or label)
        yield from self._start_step()
        fields = {"sourceId": f"source-{len(self._sources)}", "title": label}
        if link:
            yield {"type": "source-url", **fields, "url": link}
        else:
            yield {"type": "source-document", **fields, "mediaType": "application/octet-stream"}

    def _end_turn(self, pending_ids: list[str]) -> Iterator[Json]:
        yield from self._end_parts()
        calls = [self._calls[index] for index in sorted(self._calls)]
        self._calls, self._turn_is_over, self._is_resumed = {}, True, False
        self._is_draft = False
        approval_ids = self._approval_ids(pending_ids, calls)
        for call in calls:
            # The client posts its decisions only once no other call of the step lacks a result.
            # So the calls that need no approval are sent later, with their results.
            if pending_ids and call["id"] not in approval_ids:
                continue
            yield from self._start_step()
            yield _tool_input(call)
            if pending_ids:
                approval_id = approval_ids[call["id"]]
                yield {"type": "tool-approval-request", "toolCallId": call["id"], "approvalId": approval_id}
            else:
                self._open_calls.append(call["id"])

    def _tool_result(self, event: Json) -> Iterator[Json]:
        if not self._turn_is_over:  # the last turn that a run allows has its finish after its results
            yield from self._release()
            yield from self._end_turn([])
        if event["id"] in self._open_calls:
            self._open_calls.remove(event["id"])
        else:  # a call of the run before a decision, which a client that reconnects does not have
            yield _tool_input(event)
        call = {"toolCallId": event["id"]}
        if event.get("refused"):
            yield {"type": "tool-output-denied", **call}
        elif event["is_error"]:
            yield {"type": "tool-output-error", **call, "errorText": "The tool failed."}
        else:
            output = _json_or_text(event["content"]) if "content" in event else None
            yield {"type": "tool-output-available", **call, "output": output}

    def _end(self, event: Json) -> Iterator[Json]:
        yield from self._release()
        yield from self._end_turn([])
        if event["finish_reason"] != "tool_calls" or event["error"]:  # else the browser may run them
            for call_id in self._open_calls:
                yield {
                    "type": "tool-output-error",
                    "toolCallId": call_id,
                    "errorText": "The tool did not finish.",
                }
        yield from self._finish_step()
        reason, notice = event["finish_reason"], describe_early_end(event)
        # Before the error, because the client reads nothing after one.
        metadata = {"finishReason": reason, "partial": event["partial"], "notice": notice}
        yield {"type": "message-metadata", "messageMetadata": metadata}
        if reason == "cancelled":
            yield {"type": "abort"}
        elif event["error"] or event["partial"]:
            yield {"type": "error", "errorText": notice}
            yield {"type": "finish", "finishReason": "error"}
        else:
            yield {"type": "finish", "finishReason": _FINISH_REASONS.get(reason, "other")}


def _ends_restarts(event: Json, is_draft: bool) -> bool:
    """True only for events after which no restart can follow."""
    if event["type"] == "text_delta":
        return bool(event["text"].strip()) and not is_draft
    return event["type"] in ("refusal_delta", "finish")


def _tool_input(call: Json) -> Json:
    arguments = _json_or_text(call["arguments"].strip() or "{}")
    return {
        "type": "tool-input-available",
        "toolCallId": call["id"],
        "toolName": call["name"],
        "input": arguments,
    }


def _json_or_text(text: str) -> Any:
    """An object or an array as a value, and anything else as it is."""
    try:
        value = parse_json(text)
        json.dumps(value, allow_nan=False)  # 1e999 is read as infinity, which JSON cannot hold
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, dict | list) else text
