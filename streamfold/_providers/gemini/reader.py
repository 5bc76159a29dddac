"""Reads generateContent chunks."""

from __future__ import annotations

import re
from itertools import zip_longest
from typing import Any

from ..._vocabulary.jsontext import Json, compact_json
from ..._vocabulary.usage import Usage
from ..response.builder import OpenBlock, ResponseBuilder, string
from ..response.errors import error_beside, is_error
from ..response.metadata import objects, read_cost, read_logprob
from ..response.reader import EventReader
from .grounding import GroundingReader

_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\['([^']*)'\]|\["([^"]*)"\]""")
_PROMPT, _TOOL_PROMPT = "promptTokenCount", "toolUsePromptTokenCount"
_ANSWER, _THOUGHTS, _CACHED = "candidatesTokenCount", "thoughtsTokenCount", "cachedContentTokenCount"
_PARTS_OF_TOTAL = (_PROMPT, _ANSWER, _THOUGHTS, _TOOL_PROMPT)
_ROUTINE_FIELDS = frozenset({"candidates", "usageMetadata", "modelVersion", "responseId"})
_READ_FIELDS = _ROUTINE_FIELDS | {"error"}
_ROUTINE_CANDIDATE_FIELDS = frozenset({"content", "index"})
_READ_CANDIDATE_FIELDS = _ROUTINE_CANDIDATE_FIELDS | {
    "finishReason",
    "continuationToken",
    "citationMetadata",
    "logprobsResult",
}
_PART_LABELS = ("thought", "thoughtSignature", "partMetadata")
#: Usage comes with every delta. Until the finish, it is passed on when the output has grown by this share.
_USAGE_STEP = 1 / 32


class GeminiReader(EventReader):
    finish_may_come_early = True

    def __init__(self, builder: ResponseBuilder, *, cumulative_text: bool = False) -> None:
        super().__init__(builder)
        self._prose: OpenBlock | None = None
        #: `_prose`, if a part that has only text can be written straight to it.
        self._plain_text: OpenBlock | None = None
        self._streamed_call: tuple[OpenBlock, PartialArguments] | None = None
        self._grounding = GroundingReader(builder)
        self._usage = UsageCounts()
        self._skipped_usage: Json | None = None
        #: A report whose total is between these two is skipped.
        self._reported_total = self._next_total = 0
        self._text_so_far = {"text": "", "reasoning": ""} if cumulative_text else None
        #: A chunk that has only these fields needs no look at any but its candidates and usage.
        self._routine: frozenset[str] = frozenset()

    @property
    def may_go_on(self) -> bool:
        """Google's last chunk counts the output, so a STOP with no such count may be a gateway's own."""
        return super().may_go_on or (self._stop_may_be_early and not self._has_output_count)

    def read(self, event: str, payload: Json) -> None:
        # Nearly every chunk is one candidate with more of the same text, so that is tried first.
        try:
            [candidate] = payload["candidates"]
            [part] = candidate["content"]["parts"]
            is_plain = len(part) == 1 and "text" in part and _ROUTINE_CANDIDATE_FIELDS.issuperset(candidate)
        except (LookupError, TypeError, ValueError):
            is_plain = False
        if is_plain and self._plain_text and self._routine.issuperset(payload) and not candidate.get("index"):
            self.builder.write(self._plain_text, part["text"])
        else:
            self._read_candidates(payload)
        if usage := payload.get("usageMetadata"):
            total = usage.get("totalTokenCount")
            if type(total) is int and self._reported_total < total < self._next_total and not self.terminal:
                self._skipped_usage = usage
            else:
                self._read_usage(usage)

    def _read_candidates(self, payload: Json) -> None:
        candidates = payload.get("candidates") or ()
        if not (candidates and self._routine.issuperset(payload)):
            self._read_envelope(payload)
        for candidate in candidates:
            if candidate.get("index") and not self._asked_for_one_choice:
                continue
            self._read_logprobs(candidate.get("logprobsResult"))
            content = candidate.get("content")
            for part in (content.get("parts") or ()) if content else ():
                self._read_part(part)
            self._read_candidate_fields(candidate)

    def _read_envelope(self, payload: Json) -> None:
        if not self.builder.started and payload.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
            self.recognised = True
            self.builder.request_id = self.builder.request_id or string(payload.get("responseId")) or None
            self.builder.identify(payload.get("responseId"), payload.get("modelVersion"))
        if error_beside(payload) if payload.get("candidates") else is_error(payload):
            self.fail(payload)
        elif self.recognised:
            self.keep_extra(payload, _READ_FIELDS)
        if self.builder.started:  # Vertex repeats createTime on every chunk
            self._routine = _ROUTINE_FIELDS | ({"createTime"} & self.builder.extra.keys())
        if (feedback := payload.get("promptFeedback")) and feedback.get("blockReason"):
            self.finish(feedback["blockReason"], reason="content_filter")

    def _read_logprobs(self, result: Any) -> None:
        for wire in objects(result):
            pairs = zip_longest(objects(wire.get("chosenCandidates")), objects(wire.get("topCandidates")))
            self.builder.add_logprobs(
                [
                    read_logprob(token, top and top.get("candidates"))
                    for token, top in pairs
                    if token is not None
                ]
            )

    def _read_candidate_fields(self, candidate: Json) -> None:
        self.keep_extra(candidate, _READ_CANDIDATE_FIELDS)
        for metadata in objects(candidate.get("groundingMetadata")):
            self._grounding.read_grounding(metadata)
        for metadata in objects(candidate.get("citationMetadata")):
            self._grounding.read_recitations(metadata)
        if candidate.get("continuationToken"):
            self._close_prose()
            state = {"continuationToken": candidate["continuationToken"]}
            self.builder.close(self.builder.open_opaque("continuation", state))
        if candidate.get("finishReason"):
            self.finish(candidate["finishReason"], candidate.get("finishMessage"))

    def _read_part(self, part: Json) -> None:
        kind = next((name for name in part if name not in _PART_LABELS and part[name] is not None), "text")
        signature = string(part.get("thoughtSignature"))
        block_type, text = "reasoning" if part.get("thought") else "text", part.get("text") or ""
        if part.get("functionCall") is not None:
            self._read_prose(block_type, text, "")  # gateways fill in every field of a part
            self._close_prose()
            self._read_call(part["functionCall"], signature)
        elif kind == "text" or text:
            self._read_prose(block_type, text, signature)
        else:
            self._close_prose()
            self.builder.close(self.builder.open_opaque(kind, dict(part)))

    def _read_prose(self, block_type: str, text: str, signature: str) -> None:
        if self._text_so_far and text:
            before = self._text_so_far[block_type]
            text = text.removeprefix(before)
            self._text_so_far[block_type] = before + text
        if not text and not signature:
            return
        if self._prose is None or self._prose.type != block_type:
            self._close_prose()
            self._prose = self.builder.open(block_type)
            self._plain_text = self._prose if block_type == "text" and not self._text_so_far else None
        signed_from = self._prose.buffer.length
        self.builder.write(self._prose, text)
        if signature:
            # The signature covers only this part, which must go back unmerged.
            self._prose.state = {"thoughtSignature": signature, "signed_from": signed_from}
            self._close_prose()

    def _close_prose(self) -> None:
        if self._prose:
            self.builder.close(self._prose)
            self._prose = self._plain_text = None

    def _read_call(self, function: Json, signature: str) -> None:
        if function.get("name") or self._streamed_call is None:
            call_id = function.get("id") or self.builder.make_up_id(len(self.builder.blocks))
            self._streamed_call = self.builder.open_call(call_id, function.get("name")), PartialArguments()
        call, arguments = self._streamed_call
        if signature:
            call.state["thoughtSignature"] = signature
        for argument in function.get("partialArgs") or ():
            arguments.add(argument)
            self.builder.progress += 1
        call.cut = bool(function.get("willContinue"))
        if not call.cut:
            self._streamed_call = None
            self.builder.write(
                call, compact_json(function["args"]) if function.get("args") else arguments.to_json()
            )
            self.builder.close(call)

    def _read_usage(self, report: Json) -> None:
        skipped, self._skipped_usage = self._skipped_usage, None
        if skipped and None in map(report.get, skipped):  # it holds a count that this report leaves out
            self._usage.merge(skipped)
        if usage := self._usage.merge(report):
            self.builder.report(usage)
            self._reported_total = usage.total_tokens
            self._next_total = usage.total_tokens + int(usage.output_tokens * _USAGE_STEP)

    def flush(self) -> None:
        self._grounding.flush()
        if self._skipped_usage:
            self._read_usage(self._skipped_usage)


class UsageCounts:
    """A report leaves out a count that is unchanged, but also one that is now zero."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys((*_PARTS_OF_TOTAL, _CACHED), 0)

    def merge(self, report: Json) -> Usage | None:
        """The usage after this report. Vertex starts with one that counts nothing."""
        counts, total = self._counts, int(report.get("totalTokenCount") or 0)
        given = {name: int(report[name]) for name in counts if report.get(name) is not None}
        if not (given or total):
            return None
        counts.update(given)
        if total and (left_out := [name for name in _PARTS_OF_TOTAL if counts[name] and name not in given]):
            self._drop_stale(left_out, total)
        inputs, outputs = counts[_PROMPT] + counts[_TOOL_PROMPT], counts[_ANSWER] + counts[_THOUGHTS]
        # The total wins: some gateways count thoughts twice, and others not at all.
        if total >= inputs > 0:
            outputs = total - inputs
        elif total >= outputs and not inputs:
            inputs = total - outputs
        return Usage(
            inputs, outputs, counts[_CACHED], 0, counts[_THOUGHTS], cost=read_cost(report), raw=report
        )

    def _drop_stale(self, left_out: list[str], total: int) -> None:
        """An earlier count is kept only if it fits within the total."""
        counts = self._counts
        room = total - sum(counts[name] for name in _PARTS_OF_TOTAL if name not in left_out)
        for name in sorted(left_out, key=lambda name: counts[name] != room):
            counts[name] = counts[name] if counts[name] <= room else 0
            room -= counts[name]


class PartialArguments:
    """Vertex's streamed arguments: values addressed by JSON path."""

    def __init__(self) -> None:
        self._root: Json = {}
        self._open_path = ""
        self._fragments: list[str] = []

    def add(self, argument: Json) -> None:
        path = argument["jsonPath"]
        if path != self._open_path:
            self._end_string()
        if "stringValue" in argument:
            self._open_path = path
            self._fragments.append(argument["stringValue"])
        else:
            self._set(path, argument.get("numberValue", argument.get("boolValue")))

    def to_json(self) -> str:
        self._end_string()
        return compact_json(self._root)

    def _end_string(self) -> None:
        if self._open_path:
            self._set(self._open_path, "".join(self._fragments))
            self._open_path, self._fragments = "", []

    def _set(self, path: str, value: Any) -> None:
        steps = [
            int(index) if index else dotted + single + double
            for dotted, index, single, double in _PATH_STEP.findall(path)
        ]
        parent: Any = self._root
        for position, step in enumerate(steps, 1):
            if isinstance(step, int) and step == len(parent):
                parent.append(None)
            child = parent[step] if isinstance(step, int) else parent.get(step)
            if position == len(steps):
                child = child + value if isinstance(child, str) and isinstance(value, str) else value
            elif child is None:
                child = [] if isinstance(steps[position], int) else {}
            parent[step] = child
            parent = child
